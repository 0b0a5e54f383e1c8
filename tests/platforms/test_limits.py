"""Cgroups, signals, and Pythons that are not the one wanted."""

import os
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest
from llvmlite import binding, ir
from packaging.requirements import Requirement

from session import data
from session.backends.cpu.native import dispatch
from session.base import machine
from session.base.signals import catching_stops
from session.data.loader import _default_threads
from tests.experiments.helpers import write_pictures

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(os.name != "posix", reason="needs make and SIGHUP")


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def arrange(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(machine, "MEMBERSHIPS", tmp_path / "memberships")
        monkeypatch.setattr(machine, "CGROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    return arrange


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "500000 100000"}, 3),
        ("0::/a/b\n", {"a/b/cpu.max": "500000 100000", "other/cpu.max": "100000 100000"}, 5),
        ("3:cpu,cpuacct:/docker/not-mounted\n", version_1("cpu", 400_000), 4),
        ("4:cpuset:/\n3:cpu,cpuacct:/a\n", version_1("cpu", -1) | version_1("cpu/a", 600_000), 6),
    ],
)
def test_the_tightest_quota_around_the_process_limits_the_cores(cgroups, memberships, files, cores):
    cgroups(memberships, files)
    assert machine.usable_cores() == cores


def test_every_memory_limit_around_the_process_is_found(cgroups):
    cgroups("0::/job/step\n", {"job/memory.max": "2000\n", "job/step/memory.max": "max\n"})
    assert machine.cgroup_memory() == [2000]
    cgroups("5:memory:/slurm/1\n", {"memory/slurm/1/memory.limit_in_bytes": "3000\n"})
    assert machine.cgroup_memory() == [3000]


def test_the_loader_keeps_to_the_quota(cgroups, tmp_path):
    cgroups("0::/\n", {"cpu.max": "600000 100000"})
    assert _default_threads(data.load(write_pictures(tmp_path / "pictures", count=1))) == 3


@posix
@pytest.mark.parametrize(("at_first", "count"), [(signal.SIG_DFL, 1), (signal.SIG_IGN, 0)])
def test_a_hang_up_asks_for_a_stop_except_under_nohup(at_first, count):
    caught, earlier = [], signal.signal(signal.SIGHUP, at_first)
    with catching_stops(caught.append):
        signal.raise_signal(signal.SIGHUP)
    assert signal.signal(signal.SIGHUP, earlier) == at_first
    assert caught == [signal.SIGHUP] * count


@posix
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('[ "$1" = -c ] && exit 1', "is not Python 3.11 or later"),
        ('[ "$1" = -c ] && exit 0', "ensurepip is not available"),
    ],
)
def test_make_leaves_no_python_behind_that_cannot_install(tmp_path, script, message):
    failing_venv = 'mkdir -p "$3/bin"; touch "$3/bin/python"; echo ensurepip is not available >&2'
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n{failing_venv}; exit 1\n")
    python.chmod(0o755)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    command = ["make", "test", f"PYTHON={python}", "VENV=.venv"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode != 0 and message in ran.stderr
    assert not (tmp_path / ".venv/bin/python").exists()


def required(system, processor):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["mpi"]]
    place = {"sys_platform": system, "platform_machine": processor}
    return [r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(place)]


@pytest.mark.parametrize(
    ("system", "processor", "takes_later_numba", "mpi"),
    [
        ("darwin", "x86_64", False, "mpich"),
        ("darwin", "arm64", True, "mpich"),
        ("linux", "x86_64", True, "mpich"),
        ("win32", "AMD64", True, "impi-rt"),
    ],
)
def test_each_system_is_asked_for_what_it_has_wheels_of(system, processor, takes_later_numba, mpi):
    wanted = required(system, processor)
    numba = [each.specifier for each in wanted if each.name == "numba"]
    assert all("0.62.1" in versions for versions in numba)
    assert all("0.63.0" in versions for versions in numba) == takes_later_numba
    assert {each.name for each in wanted} & {"mpich", "impi-rt"} == {mpi}


@pytest.mark.parametrize(
    ("triple", "instruction"),
    [
        ("x86_64-pc-windows-msvc", "sse2.pause"),
        ("aarch64-unknown-linux-gnu", "aarch64.isb"),
        ("arm64-apple-darwin23", "aarch64.isb"),
    ],
)
def test_a_spinning_thread_pauses(monkeypatch, triple, instruction):
    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "spin")
    dispatch._pause(ir.IRBuilder(function.append_basic_block()))
    assert instruction in str(function)
