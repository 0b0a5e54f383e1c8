"""Measures the automatic recipe's table in docs/performance.md. It is no test.

    python -m tests.automatic.table SET... [--peer "PYTHON SCRIPT"]

Each SET is a folder that `finetune --data` takes. Each run is a process of its own, with the
kernels compiled and no features in the cache. The peer gets the SET as its last argument, and runs
in turn. "Again" is the first model after ten altered pictures have been added, in the median of
five such runs.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from PIL import Image

from session import data
from session.base.cache_folder import cache_folder

SCORES = ("acc", "map", "r2")
ADDED, REPEATS = 10, 5


def finetune(source, out, cache, *, until_first=False):
    """The seconds until the first model and until the end, and the peak of memory."""
    words = [sys.executable, "-m", "experiments.finetune", "--data", source, "--out", out]
    variables = os.environ | {"FEI_CACHE_DIR": str(cache)}
    began, first, peak = time.monotonic(), None, 0
    with psutil.Popen(words, env=variables, stdout=sys.stderr) as job:
        while job.poll() is None:
            if first is None and (out / "best.params").exists():
                first = time.monotonic() - began
                if until_first:
                    job.kill()
            with suppress(psutil.Error):
                peak = max(peak, job.memory_info().rss)
            time.sleep(0.02)
    if first is None or not (until_first or job.returncode == 0):
        sys.exit(f"The run on {source} failed.")
    return first, time.monotonic() - began, peak


def add_pictures(source, degrees):
    """Turned copies of training pictures, in their folders or their list."""
    train, listed = data.load(source), source / "train.csv"
    lines = listed.read_text().splitlines() if listed.exists() else []
    for index in range(0, len(train), len(train) // ADDED)[:ADDED]:
        old = Path(train.name_of(index))
        new = old.with_stem(f"turned{degrees}-{old.stem}")
        Image.open(old).rotate(degrees).save(new)
        lines += [line.replace(old.name, new.name) for line in lines if f"/{old.name}," in line]
    if lines:
        listed.write_text("\n".join(lines))


def measure(source, peer, scratch):
    cache, copy = scratch / "cache", shutil.copytree(source, scratch / source.name)
    cache.mkdir()
    (cache / "kernels").symlink_to(cache_folder() / "kernels")
    first, whole, peak = finetune(copy, scratch / "run", cache)
    rows = [json.loads(line) for line in (scratch / "run/metrics.jsonl").read_text().splitlines()]
    kept = tomllib.loads((scratch / "run/experiment.toml").read_text())["backbones"]
    name = next(name for name in SCORES if f"val_{name}" in rows[0])
    again = []
    for number in range(1, REPEATS + 1):
        add_pictures(copy, degrees=number)
        again.append(finetune(copy, scratch / f"again{number}", cache, until_first=True)[0])
    cells = [
        f"`{source.name}`",
        *(f"{rows[-1][f'{kind}_{name}']:.3f}" for kind in ("val", "estimated")),
        f"{len(kept)}",
        f"{whole:.0f}",
        f"{peak / 1e6:,.0f}",
        f"{rows[0][f'val_{name}']:.3f}",
        f"{first:.0f}",
        f"{statistics.median(again):.1f}",
    ]
    if peer:
        began = time.monotonic()
        ran = subprocess.run([*shlex.split(peer), source], check=True, capture_output=True)
        result = json.loads(ran.stdout.splitlines()[-1])
        score = next(result[key] for key in ("accuracy", "map", "r2") if key in result)
        cells += [f"{score:.3f}", f"{time.monotonic() - began:.0f}"]
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--peer", help="prints a line of JSON with accuracy, map or r2")
    arguments = parser.parse_args()
    headings = ["Set", "Score", "Estimate", "Backbones", "Seconds", "Peak MB"]
    headings += [
        "First model",
        "Seconds",
        "Again",
        *(["Peer", "Seconds"] if arguments.peer else []),
    ]
    print(f"| {' | '.join(headings)} |\n|---|{'---:|' * (len(headings) - 1)}", flush=True)
    for folder in arguments.sets:
        with TemporaryDirectory() as temporary:
            print(f"| {' | '.join(measure(folder, arguments.peer, Path(temporary)))} |", flush=True)
