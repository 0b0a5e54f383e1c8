"""The weights that come with the zoo."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.experiments.helpers import metrics_of, refusal, succeeds
from zoo.weights.sources import check_source

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
NAME = "zoo:resnext164"
# What MXNet 1.9.1 gives with the same file on the sample's 500 test images.
CORRECT, CROSS_ENTROPY = 461, 0.19248


def make_weights():
    if not shutil.which("make"):
        pytest.skip("needs make")
    Path("zoo").symlink_to(ROOT / "zoo")
    without_installing = ["VENV=unused", "--assume-old", "unused/installed"]
    command = ["make", "-f", ROOT / "Makefile", *without_installing, "weights.params"]
    subprocess.run(command, check=True)


def test_make_writes_weights_that_score_as_in_mxnet():
    make_weights()
    flags = ("--data", "sample", "--epochs", 0, "--out", "run")
    succeeds("cifar10", "-m", "resnext", "-p", "weights.params", *flags)
    (row,) = metrics_of(Path("run"))
    assert row["val_acc"] == pytest.approx(CORRECT / 500)
    assert row["val_ce"] == pytest.approx(CROSS_ENTROPY, rel=1e-3)


def test_make_leaves_a_users_own_weights_alone():
    Path("weights.params").write_text("mine")
    make_weights()
    assert Path("weights.params").read_text() == "mine"


def test_a_run_stores_their_name_and_not_where_the_package_lies():
    flags = ("-p", NAME, "--data", "sample", "--limit", 10, "--out", "run")
    assert f"{NAME}: " in succeeds("cifar10", *flags, "--epochs", 1).out
    assert tomllib.loads(Path("run/experiment.toml").read_text())["pretrained"] == NAME
    succeeds("cifar10", *flags, "--epochs", 2, "--resume")
    assert metrics_of(Path("run"))[-1]["epoch"] == 2


def test_an_unknown_name_gets_the_known_ones():
    assert f"no such weights. It has {NAME}" in refusal("cifar10", "-p", "zoo:resnet20")


def test_a_file_with_such_a_name_comes_first():
    Path(NAME).touch()
    assert check_source(NAME) == Path(NAME)
