"""The command that checks a GPU."""

import sys
from contextlib import suppress
from typing import get_args

import psutil
import pytest

from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workloads import select_workloads
from experiments.cli import gpu_check
from experiments.cli.gpu_check import Step, steps_of
from experiments.settings.flags import read_flags
from experiments.settings.gpu_check import GpuCheck, Part
from tests.experiments.helpers import command, refusal

HANGING = """
import subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid, flush=True)
time.sleep(60)
"""


def run(monkeypatch, steps, *flags):
    monkeypatch.setattr(gpu_check, "steps_of", lambda part, settings: steps)
    ran = command("gpu", "driver", *flags)
    return ran.status, " ".join(ran.out.split())


def python(name, program):
    return Step(name, [sys.executable, "-c", program])


def test_a_step_fails_alone(monkeypatch, tmp_path):
    steps = [
        python("wrong", "raise ValueError('bad numbers')"),
        Step("absent", [str(tmp_path / "no-such-program")]),
        Step("idle", [], lacks="a tool"),
        python("sound", "print('all well')"),
    ]
    status, shown = run(monkeypatch, steps, "--out", tmp_path)
    assert status == 1 and (tmp_path / "sound.log").read_text() == "all well\n"
    for part in ("Failed wrong", "ValueError: bad numbers", "Failed absent", "Passed sound"):
        assert part in shown
    assert "Skipped idle, for lack of a tool" in shown
    assert run(monkeypatch, steps[2:], "--out", tmp_path)[0] == 0


@pytest.mark.slow
def test_a_step_that_hangs_is_ended_with_its_workers(monkeypatch, tmp_path):
    status, shown = run(monkeypatch, [python("hung", HANGING)], "--out", tmp_path, "--timeout", 2)
    assert status == 1 and "It ran past --timeout, 2 s." in shown
    worker = int((tmp_path / "hung.log").read_text())
    with suppress(psutil.NoSuchProcess), suppress(psutil.TimeoutExpired):
        (process := psutil.Process(worker)).wait(0.5)
    assert not psutil.pid_exists(worker) or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("is_clone", [True, False])
def test_only_a_clone_is_put_on_the_path_of_other_pythons(monkeypatch, tmp_path, is_clone):
    monkeypatch.setattr(gpu_check, "_IS_CLONE", is_clone)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert all(bool(step.lacks) != is_clone for step in steps_of("tests", GpuCheck()))
    step = python("path", "import os; print('PYTHONPATH' in os.environ)")
    run(monkeypatch, [step], "--out", tmp_path)
    assert (tmp_path / "path.log").read_text().strip() == str(is_clone)


def test_a_pytorch_that_cannot_take_part_is_a_failure(monkeypatch, tmp_path):
    (tmp_path / "timm.py").write_text("raise ImportError('no peer')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    first, *_ = steps_of("benchmark", GpuCheck())
    status, shown = run(monkeypatch, [first], "--out", tmp_path)
    assert status == 1 and "Failed pytorch" in shown and "ImportError: no peer" in shown


def test_the_benchmark_takes_the_flags_that_it_is_given(tmp_path):
    settings = GpuCheck(out=tmp_path, torch_python=sys.executable)
    steps = [step for part in get_args(Part) for step in steps_of(part, settings)]
    assert len({step.name for step in steps}) == len(steps)
    found = {}
    for step in steps:
        if "experiments.benchmark" in step.command:
            given = read_flags(Benchmark, "benchmark", None, step.command[3:])
            found[step.name] = benchmark = Benchmark.from_flags("benchmark", given)
            assert select_workloads(benchmark.workloads, benchmark.mode)
    captured = found["benchmark-captured"]
    assert (captured.dtype, captured.cuda_graph, captured.peers) == ("auto", True, ("pytorch",))
    assert (found["threads-1"].context, found["threads-1"].threads) == ("cpu", 1)


def test_the_kernels_steps_open_the_device_in_each_precision(standin, capsys):
    for step in steps_of("kernels", GpuCheck()):
        exec(step.command[-1], {})
    shown = [line.partition(" in ")[2].split()[0] for line in capsys.readouterr().out.splitlines()]
    assert shown == ["float32", "float32", "float16", "bfloat16", "bfloat16"]


def test_an_unknown_part_is_refused():
    assert "'kernels'" in refusal("gpu", "kernal")
