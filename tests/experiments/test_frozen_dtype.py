"""--frozen-dtype in training and in prediction."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from session import layers, save_symbol
from session.backends.cpu import backend as cpu
from session.backends.cpu.host import DotInstructions
from tests.experiments.helpers import refusal, succeeds
from zoo import Predictor


@pytest.fixture
def wide(pictures):
    """The flags of a run with a layer that is wide enough to be narrowed."""
    x = layers.relu(layers.conv2d(layers.variable("x"), 64, 3, stride=2, name="stem"))
    x = layers.flatten(layers.global_avg_pool(layers.conv2d(x, 64, 1, name="wide")))
    save_symbol(layers.dense(x, 3, name="output"), "wide.json")
    return ("--data", pictures, "-m", "wide.json", "--context", "cpu", "--out", "run")


def test_a_run_records_what_auto_came_to_and_resumes_with_that(wide, monkeypatch):
    monkeypatch.setattr(cpu, "dot_instructions", lambda: DotInstructions(256))
    succeeds("finetune", *wide, "--epochs", 1, "--frozen-dtype", "auto")
    monkeypatch.setattr(cpu, "dot_instructions", DotInstructions)
    succeeds("finetune", *wide, "--epochs", 2, "--frozen-dtype", "auto", "--resume")
    stored = tomllib.loads(Path("run/experiment.toml").read_text(encoding="utf-8"))
    assert (stored["epochs"], stored["frozen_dtype"]) == (2, "int16")
    assert "the run has int16" in refusal("finetune", *wide, "--frozen-dtype", "int8", "--resume")


def test_predictions_in_narrow_numbers_are_near_those_in_float32(wide, pictures):
    succeeds("finetune", *wide, "--epochs", 1)
    assert "frozen_dtype" not in Path("run/experiment.toml").read_text(encoding="utf-8")
    exact, narrow = (
        Predictor("run", context="cpu", frozen_dtype=dtype).embed(pictures)
        for dtype in ("float32", "int16")
    )
    assert 0 < np.abs(narrow - exact).max() < 1e-3 * np.abs(exact).max()
    flags = ("--embeddings", "--frozen-dtype", "int16", "--out", "rows.csv")
    succeeds("predict", "run", pictures, *flags)
    rows = np.loadtxt("rows.csv", delimiter=",", skiprows=1, usecols=range(1, 65))
    assert np.abs(rows - narrow).max() < np.abs(rows - exact).max()
