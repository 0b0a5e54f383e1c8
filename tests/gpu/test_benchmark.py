"""The benchmark's own part in measuring a device."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

from experiments.benchmark.programs import find_peers
from experiments.benchmark.settings import Benchmark
from experiments.benchmark.workers import harness, ours
from experiments.benchmark.workloads import Workload
from tests.gpu import nets


def test_a_device_gets_a_short_run_unless_flags_ask_for_more():
    short, longer = Benchmark(context="gpu"), Benchmark(context="gpu:1", rounds=3, mode="both")
    assert (short.mode, short.rounds, short.peers) == ("training", 1, ("pytorch",))
    assert (longer.mode, longer.rounds, Benchmark().rounds) == ("both", 3, 3)


@pytest.mark.parametrize(
    "dtype, reason", [("float32", "cannot use a GPU"), ("bfloat16", "float32 only")]
)
def test_a_peer_that_cannot_take_part_is_absent_and_no_fault(dtype, reason):
    settings = Benchmark(context="gpu", dtype=dtype, peers=("onnxruntime",))
    found, (absent,) = find_peers(settings, [Workload("lenet", 1, 28, training=False)])
    assert found == [] and reason in absent


def test_a_timed_step_waits_for_the_device_only_at_its_end(standin):
    step = ours.training_step(nets.session_on("gpu"), *nets.batches(8))
    for _ in range(harness.KEPT_STEPS):
        assert step().shape[0] == 8
    standin.syncs = 0
    step()
    assert standin.syncs == 1


def test_our_worker_gives_the_cpus_outputs_in_captured_halves(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = np.random.default_rng(0).standard_normal((2, 1, 16, 16), np.float32)
    np.savez(harness.BATCH, x=images, y=[3, 7])
    on_cpu = harness.Job(
        "lenet", 2, 16, True, "default", "cpu", "float32", False, 1, 0, time.time()
    )
    outputs = []
    for job in (on_cpu, replace(on_cpu, context="gpu", dtype="auto", cuda_graph=True)):
        ours.main(job)
        outputs.append(json.loads((tmp_path / harness.RESULT).read_text())["outputs"])
    np.testing.assert_allclose(*outputs, atol=2**-6)
    assert outputs[0] != outputs[1]
