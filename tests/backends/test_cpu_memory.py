"""What steps allocate, as Python's own tracer sees it."""

import gc
import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest

from session import Config, Session, layers, optim
from session.backends.cpu.backend import CpuBackend
from session.backends.cpu.native import threads
from session.runtime import replica

SGD = optim.SGD(0.01, momentum=0.9)


def session_and_batch(channels):
    shape = (16, channels, 8, 8)
    maps = layers.batch_norm(layers.conv2d(layers.variable("x"), channels, 3, padding=1))
    logits = layers.dense(layers.flatten(layers.global_avg_pool(maps)), 2)
    net = layers.softmax_output(logits, layers.variable("y"))
    batch = {"x": np.ones(shape, np.float32), "y": np.arange(16) % 2}
    return Session(net, Config(data={"x": shape}, labels=["y"], context="cpu")), batch


@pytest.fixture
def allocated():
    """Gives the bytes taken since the kernels were loaded, and not given back."""
    session, batch = session_and_batch(1)
    session.fit_and_eval(SGD, batch)

    def count():
        gc.collect()
        sys._clear_type_cache()  # It keeps up to 4,096 attribute names alive.
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    yield count
    tracemalloc.stop()


@pytest.mark.parametrize("thread_count", [1, 8])
def test_the_plan_counts_every_threads_scratch(allocated, monkeypatch, thread_count):
    monkeypatch.setenv("FEI_NUM_THREADS", str(thread_count))
    threads._pool._scratch = []
    session, batch = session_and_batch(256)
    planned = session.plan(SGD).peak_bytes - CpuBackend.overhead_bytes
    session.fit_and_eval(SGD, batch)
    assert planned == pytest.approx(allocated() - batch["x"].nbytes, rel=0.05)


def test_a_thousand_steps_keep_nothing(allocated):
    session, batch = session_and_batch(1)
    after = []
    for steps in (50, 1000):
        for _ in range(steps):
            session.fit_and_eval(SGD, batch)
        after.append(allocated())
    assert after[1] - after[0] < 8 * 1000  # one pointer a step


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_a_first_step_leaves_the_collector_as_it_was(switch):
    session, batch = session_and_batch(1)
    switch()
    try:
        session.fit_and_eval(SGD, batch)
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()


def test_many_batch_sizes_in_turn_keep_their_programs(monkeypatch):
    compiling = Mock(wraps=replica.compile_program)
    monkeypatch.setattr(replica, "compile_program", compiling)
    session, batch = session_and_batch(1)
    for size in [*range(16, 0, -1)] * 2:
        session.forward_only({"x": batch["x"][:size]})
    assert compiling.call_count == 16
