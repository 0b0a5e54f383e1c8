"""Measures how much faster two threads train than one. It is no test.

    python -m tests.experiments.thread_scaling main

Two sessions in one process take turns, a step each, which cancels a shared machine's drift.
"""

import os
import statistics
import sys
import time
from unittest.mock import patch

import numpy as np

from experiments.benchmark.workloads import CLASSES, select_workloads
from session import optim

SECONDS, FEWEST_TURNS = 20, 10
OPTIMIZER = optim.SGD(1e-4, momentum=0.9)


def step_seconds(session, batch):
    start = time.perf_counter()
    session.fit_and_eval(OPTIMIZER, batch, None)
    return time.perf_counter() - start


def speed_ups(workload):
    rng = np.random.default_rng(0)
    batch = {
        "x": rng.standard_normal(workload.shape, np.float32),
        "y": rng.integers(CLASSES, size=workload.batch),
    }
    sessions = []
    for threads in "12":
        with patch.dict(os.environ, FEI_NUM_THREADS=threads):
            sessions.append(workload.session())
            step_seconds(sessions[-1], batch)
    ratios, deadline = [], time.monotonic() + SECONDS
    while time.monotonic() < deadline or len(ratios) < FEWEST_TURNS:
        one, two = (step_seconds(session, batch) for session in sessions)
        ratios.append(one / two)
    return ratios


if __name__ == "__main__":
    for workload in select_workloads(sys.argv[1:], "training"):
        low, median, high = statistics.quantiles(speed_ups(workload))
        print(f"{workload}: {median:.2f} times (quartiles {low:.2f} and {high:.2f})", flush=True)
