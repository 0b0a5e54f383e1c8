"""Runs that are killed outright. FEI_TEST_KILLS says how often."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from session.formats.container import read_file
from tests.experiments.helpers import changed, metrics_of, succeeds

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("FEI_TEST_KILLS", "3"))
ROOT = Path(__file__).parents[2]
CHECKPOINT = Path("broken/checkpoint.params")


def wait_for(condition, job):
    while job.poll() is None and not condition():
        time.sleep(0.0002)


def written():
    return CHECKPOINT.stat().st_mtime_ns if CHECKPOINT.exists() else 0


def is_saving():
    return any(name.endswith(".tmp") for name in os.listdir("broken"))  # noqa: PTH208 (faster)


def test_a_run_that_is_killed_and_resumed_ends_with_the_bits_of_an_unbroken_one(tiny):
    """The run shuffles and augments, and has dropout and momentum."""
    flags = [*tiny, "--epochs", 5 * KILLS + 10, "--augment", "crop", "--momentum", 0.9]
    succeeds("finetune", *flags, "--out", "straight")
    flags += ["--out", "broken", "--checkpoint-seconds", 0]
    rng, stops = random.Random(0), []
    for kill in range(KILLS):
        words = [*map(str, flags), *(["--resume"] if kill else [])]
        with subprocess.Popen(
            [sys.executable, "-m", "experiments.finetune", *words],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.DEVNULL,
        ) as job:
            if kill % 5 == 4:  # while it starts
                time.sleep(rng.uniform(0, 1.5))
            else:
                for _ in range(rng.randint(1, 6)):
                    wait_for(lambda last=written(): written() != last, job)  # noqa: B008
                time.sleep(rng.uniform(0, 0.01))
            if kill % 5 in (0, 2):
                wait_for(is_saving, job)
            job.kill()
        assert job.returncode not in (1, 2), "the run failed by itself"
        stops.append((read_file(CHECKPOINT).metadata["training"]["step"], is_saving()))
    print("(updates kept, killed in a save):", stops)
    assert stops[0][0] < read_file("straight/checkpoint.params").metadata["training"]["step"]

    succeeds("finetune", *flags, "--resume")
    for name in ("last", "best"):
        assert not changed(f"straight/{name}.params", f"broken/{name}.params")
    straight, broken = (metrics_of(Path(name)) for name in ("straight", "broken"))
    assert [row | {"seconds": 0} for row in broken] == [row | {"seconds": 0} for row in straight]
    assert not is_saving()
