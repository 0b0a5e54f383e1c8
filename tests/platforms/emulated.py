"""What `.ci/platforms` runs on each system after the kernel comparisons, in the same process.

The file's name keeps it out of other runs.
"""

import csv
import subprocess
import sys
import time
from pathlib import Path

import pytest

from session.backends.cpu.native.compilation import Kernel
from session.formats.container import read_file
from tests.experiments.helpers import changed, metrics_of, succeeds, write_pictures
from tests.zoo.test_transformers import write

#: Those that no network's step calls, and the comparisons therefore leave out.
MEASURING_KERNELS = {"repeat_product"}


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_pictures(Path("my pictures"))


def test_the_comparisons_have_met_every_kernel():
    assert {kernel.name for kernel in Kernel.defined if not kernel.address} <= MEASURING_KERNELS


def resnet():
    return "-m", "resnet20", "--image-size", 8, "--lr", 0.05, "--epochs", 8


def transformer():
    Path("start").mkdir()
    start = write(Path("start"), "transformers_dinov2_headless")
    return "-p", start, "--image-size", 8, "--freeze", "none", "--lr", 0.003, "--epochs", 8


def steps_kept(folder):
    return read_file(f"{folder}/checkpoint.params").metadata["training"]["step"]


@pytest.mark.parametrize("network", [resnet, transformer])
def test_a_network_trains_is_killed_resumes_and_predicts(pictures, network):
    flags = [*map(str, network()), "--data", str(pictures), "--batch-size", "6"]
    succeeds("finetune", *flags, "--out", "straight")
    rows = metrics_of(Path("straight"))
    assert rows[-1]["train_ce"] < rows[0]["train_ce"] / 2

    flags += ["--out", "broken", "--checkpoint-seconds", "0"]
    with subprocess.Popen([sys.executable, "-m", "experiments.finetune", *flags]) as job:
        while job.poll() is None and not Path("broken/metrics.jsonl").exists():
            time.sleep(0.02)
        job.kill()
    assert 0 < steps_kept("broken") < steps_kept("straight")
    succeeds("finetune", "--resume", "--out", "broken")
    assert not changed("straight/last.params", "broken/last.params")

    succeeds("predict", "broken", pictures, "--out", "found.csv")
    with Path("found.csv").open(newline="") as stream:
        _, *found = csv.reader(stream)
    assert len(found) == 30
    assert [name for _, name, *_ in found] == [Path(path).parent.name for path, *_ in found]
