import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from session import Config, Session, layers, optim
from session.backends.host_memory import allocate, memory_limit
from session.errors import DeviceError

GB = 10**9
ROOT = Path(__file__).parents[2]


@pytest.fixture
def machine(monkeypatch):
    def arrange(total, available, swap=0):
        memory = SimpleNamespace(total=total, available=available)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=swap))

    return arrange


@pytest.mark.parametrize(
    ("file", "text", "limit"),
    [
        ("memory.max", "max\n", 9 * GB),
        ("memory.max", "2000000000\n", 3 * GB),
        ("memory/memory.limit_in_bytes", "4000000000\n", 5 * GB),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n", 9 * GB),
    ],
)
def test_the_limit_is_the_machines_or_its_containers(
    machine, tmp_path, monkeypatch, file, text, limit
):
    machine(8 * GB, 8 * GB, swap=GB)
    monkeypatch.setattr("session.base.machine.CGROUPS", tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    assert memory_limit() == limit


@pytest.mark.parametrize("fault", [RuntimeError("PdhAddEnglishCounterW failed"), OSError()])
def test_swap_that_cannot_be_measured_counts_as_none(machine, monkeypatch, fault):
    machine(GB // 10, GB // 10)
    monkeypatch.setattr(psutil, "swap_memory", Mock(side_effect=fault))
    assert memory_limit() == GB // 10


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v binds on Linux")
@pytest.mark.parametrize("before", ["", "import session.backends.cpu.backend"])
def test_too_little_address_space_is_refused_before_llvm_can_crash(tmp_path, before):
    program = f"""
import psutil
from tests.library import nets
{before}
process = psutil.Process()
process.rlimit(psutil.RLIMIT_AS, [process.memory_info().vms + (20 << 20)] * 2)
nets.conv_session().forward_only(nets.batch())
"""
    settings = os.environ | {"FEI_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    ran = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True)
    assert re.search(r"DeviceError: .* ulimit -v allows [\d,]+ MB. Raise", ran.stderr)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_step_larger_than_memory_is_refused_and_the_session_goes_on(machine, backend):
    wide = layers.conv2d(layers.variable("x"), 1024, 1, name="wide")
    pooled = layers.flatten(layers.global_avg_pool(wide))
    net = layers.softmax_output(pooled, layers.variable("y"))
    session = Session(net, Config(data={"x": (1, 1, 32, 32)}, labels=["y"], backend=backend))
    machine(2 * GB, 2 * GB)

    def step(samples):
        batch = {"x": np.ones((samples, 1, 32, 32)), "y": np.zeros(samples)}
        session.fit_and_eval(optim.SGD(0.1), batch)

    with pytest.raises(DeviceError, match=r"needs [\d.]+ GB .* room for [\d.]+ GB.* smaller batch"):
        step(1000)  # 4 MB of activations each
    assert session.step == 0
    step(1)
    assert session.step == 1


def test_a_plan_larger_than_memory_gives_a_warning(machine, caplog):
    net = layers.conv2d(layers.variable("x"), 1024, 1)
    machine(2 * GB, 2 * GB)
    for samples, warns in ((10, False), (1000, True)):
        Session(net, Config(data={"x": (samples, 1, 32, 32)}, context="cpu")).plan()
        assert ("this machine has 2.0 GB" in caplog.text) == warns


def test_buffers_that_fit_one_by_one_are_held_against_the_machine_together(machine):
    def untouched():
        return allocate(GB, lambda: np.zeros(GB, np.uint8))

    machine(5.9 * GB, 5.9 * GB)
    held = []
    with pytest.raises(DeviceError, match=r"needs 6.\d GB .* room for 5.9 GB.* smaller network"):
        for _ in range(6):
            held.append(untouched())
    held.pop()
    assert untouched().size == GB


def test_memory_that_other_programs_hold_gives_a_warning(machine, caplog):
    machine(1000 * GB, GB // 10)
    allocate(3 * GB // 10, lambda: np.zeros(1))
    assert "needs 0.3 GB of memory at once, or more, and 0.1 GB is free" in caplog.text


def test_the_systems_own_refusal_gets_the_remedy_too():
    with pytest.raises(DeviceError, match="the system refused.*smaller batch"):
        allocate(1, lambda: np.zeros(1 << 60, np.uint8))
