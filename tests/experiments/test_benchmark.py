"""The command, with real processes."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.experiments.helpers import command, refusal, succeeds

pytestmark = pytest.mark.slow
BENCHMARK = "benchmark.__main__"
BRIEFLY = ("--seconds", 0, "--threads", 1, "--rounds", 1)
# LeNet's multiply-accumulates for one image: two convolutions and two dense layers.
LENET = (24 * 24 * 20 * 25, 8 * 8 * 50 * 500, 800 * 500, 500 * 10)


def without_torch():
    """A Python with no packages."""
    venv.create("bare", symlinks=sys.platform != "win32")
    return Path("bare", "Scripts" if sys.platform == "win32" else "bin", "python")


def test_inference_is_timed_beside_onnx_runtime_and_a_missing_peer_is_named():
    ran = succeeds(
        *(BENCHMARK, "lenet:2:28", "--mode", "inference", *BRIEFLY),
        *("--torch-python", without_torch(), "--json", "all.json", "--markdown", "all.md"),
    )
    (workload,) = json.loads(Path("all.json").read_text())["workloads"]
    assert workload["flops"] == 2 * 2 * sum(LENET)
    assert list(workload["programs"]) == ["fei-session", "ONNX Runtime"]
    assert workload["programs"]["ONNX Runtime"]["output_error"] < 1e-4
    for figures in workload["programs"].values():
        assert [len(turn["step_seconds"]) for turn in figures["turns"]] == [3]
        assert sys.platform == "win32" or figures["peak_bytes"] > 4 * 431_080
    peak = workload["programs"]["fei-session"]["peak_bytes"]
    assert sys.platform != "linux" or abs(peak - workload["planned_bytes"]) < 100e6
    markdown = Path("all.md").read_text(encoding="utf-8")
    assert "| Workload | plan() | fei-session | ONNX Runtime |" in markdown
    for text in (ran.out, markdown):
        assert "Inference at batch 2: images a second" in text
        assert "PyTorch is not measured." in text
        assert "lacks the package torch. Install it, or give --torch-python." in text


def test_beside_our_narrow_numbers_a_peer_runs_in_float32_and_in_its_own():
    flags = ("--mode", "inference", "--frozen-dtype", "int16", "--peers", "onnxruntime")
    ran = succeeds(BENCHMARK, "resnet20:2:32", *flags, *BRIEFLY, "--json", "all.json")
    programs = json.loads(Path("all.json").read_text())["workloads"][0]["programs"]
    assert list(programs) == ["fei-session", "ONNX Runtime", "ONNX Runtime, narrow"]
    exact, narrow = (programs[title]["output_error"] for title in list(programs)[1:])
    assert exact < 1e-3 < narrow
    assert "ours in int16" in ran.out


def test_a_peer_that_fails_is_reported_with_its_error_and_the_others_go_on(tmp_path, monkeypatch):
    (tmp_path / "mxnet.py").write_text("raise ImportError('libquadmath is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ran = command(BENCHMARK, "lenet:2:28", "--mode", "training", *BRIEFLY, "--peers", "mxnet")
    assert ran.status == 1
    assert "MXNet failed at lenet:2:28 training. ImportError: libquadmath is missing" in ran.out
    row = next(line for line in ran.out.splitlines() if line.startswith("lenet:2:28"))
    assert "±" in row
    assert row.endswith("failed")


def test_a_profile_accounts_for_all_the_arithmetic_of_a_step():
    flags = ("--mode", "training", "--profile", "--json", "profile.json")
    ran = succeeds(BENCHMARK, "lenet:2:28", *BRIEFLY, *flags)
    (profile,) = json.loads(Path("profile.json").read_text())["profiles"]
    # Each layer has a forward pass and two gradients, but the images need no gradient.
    assert sum(call["flops"] for call in profile["kernels"]) == 4 * (3 * sum(LENET) - LENET[0])
    for text in ("GFLOP/s", "GB/s", "Update", "Whole step", "features.3", "50x8x8"):
        assert text in ran.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("clifs", "'clifs' is not a workload"),
        ("lenet:0:28", "NAME:BATCH:SIZE"),
        ("resnet19:1:32", "The zoo has no network 'resnet19'"),
        ("lenet:1:4", "lenet:1:4 cannot run. features.0"),
        ("--rounds 0", "--rounds is '0': should be greater than 0"),
        ("--peers jax", "--peers is 'jax'"),
        ("--context cpu:0,cpu:1", "should be cpu, gpu or gpu:N"),
        ("--dtype float16", "need --context gpu"),
        ("--frozen-dtype auto", "--frozen-dtype needs --mode inference"),
        ("--cuda-graph", "need --context gpu"),
        ("lenet --torch-python absent", "--torch-python is 'absent', which is not a program"),
        ("lenet --peers none --json .", "--json . is a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_timed(flags, message):
    assert message in refusal(BENCHMARK, *flags.split())


def test_a_run_that_measures_nothing_leaves_earlier_results_alone():
    Path("all.json").write_text("earlier")
    error = command(BENCHMARK, "resnet18:999999:9999", "--peers", "none", "--json", "all.json").err
    assert "resnet18:999999:9999: one batch does not fit in memory" in error
    assert Path("all.json").read_text() == "earlier"


def test_help_imports_neither_the_library_nor_numpy():
    flags = [sys.executable, "-X", "importtime", "-m", "experiments.benchmark", "--help"]
    ran = subprocess.run(flags, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "NAME:BATCH:SIZE" in ran.stdout
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"session", "zoo", "numpy", "rich"}
