"""Estimates a training step's speed on more cores than this machine has. It is no test.

    python -m tests.experiments.thread_model resnet20 resnet50

The step is planned for that many threads, and each of its tasks is timed alone, on one. They are
then dealt out as the threads would claim them. Memory's bandwidth and the traffic between caches
are left out, so the figures are upper bounds. The whole step adds Python's part, on one thread.
"""

import ctypes
import functools
import heapq
import os
import sys
import time
from collections import Counter
from unittest.mock import patch

import numpy as np

from experiments.benchmark.workloads import CLASSES, select_workloads
from session import optim
from session.backends.cpu.kernels.vectors import moving_average
from session.backends.cpu.native.compilation import load_kernels
from session.backends.cpu.native.threads import Batch, aligned_zeros

THREADS = (1, 16, 64)
STEPS = 40
BARRIER_SECONDS, CLAIM_SECONDS = 1e-6, 1e-7
TASK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)
SCRATCH = aligned_zeros(1 << 24)
OPTIMIZER = optim.SGD(1e-4, momentum=0.9)
PYTHON = "outside the kernels"
LAUNCHES = []


def task_seconds(address, job, tasks):
    kernel, room, marks = TASK(address), SCRATCH.ctypes.data, [time.perf_counter()]
    for task in range(tasks):
        kernel(job, task, room)
        marks.append(time.perf_counter())
    return np.diff(marks)


@functools.cache
def stopwatch_seconds():
    """What a task seems to take that does nothing. It is more than many real ones take."""
    load_kernels([moving_average])
    no_channels = np.zeros(64, np.int64)
    return task_seconds(moving_average.address, no_channels.ctypes.data, 10_000).min()


def note_launches(batch):
    """Each one's kernel, its tasks' seconds and any barrier."""
    rows = batch.table[:-1].tolist()
    for launch, (address, job, tasks, sequels, *_) in zip(batch._launches, rows, strict=True):
        seconds = task_seconds(address, job, tasks) - stopwatch_seconds() + CLAIM_SECONDS
        LAUNCHES.append((launch.kernel.name, seconds, not sequels))


def run_alone(batch, _):
    """In place of `Batch.run`."""
    began = time.perf_counter()
    note_launches(batch)
    LAUNCHES[0][1][0] -= time.perf_counter() - began


def timed_step(session, batch):
    LAUNCHES[:] = [(PYTHON, outside := [0.0], True)]
    outside[0] -= time.perf_counter()
    session.fit_and_eval(OPTIMIZER, batch, None)
    outside[0] += time.perf_counter()
    return [*LAUNCHES]


def seconds_by_kernel(steps, threads):
    """A task counts with its least time, as the machine's noise only ever adds to it."""
    seconds = Counter()
    for same in zip(*steps, strict=True):
        (name, _, ends_in_barrier), free_at = same[0], [0.0] * threads
        for task in np.min([tasks for _, tasks, _ in same], axis=0):
            heapq.heapreplace(free_at, free_at[0] + task)
        seconds[name] += max(free_at) + BARRIER_SECONDS * (threads > 1) * ends_in_barrier
    return seconds


def estimate(workload):
    rng = np.random.default_rng(0)
    batch = {
        "x": rng.standard_normal(workload.shape, np.float32),
        "y": rng.integers(CLASSES, size=workload.batch),
    }
    sessions, steps = {}, {threads: [] for threads in THREADS}
    for threads in THREADS:
        with patch.dict(os.environ, FEI_NUM_THREADS=str(threads)):
            sessions[threads] = workload.session()
    for _ in range(STEPS):  # in turns, which cancels a shared machine's drift
        for threads, session in sessions.items():
            steps[threads].append(timed_step(session, batch))
    return {threads: seconds_by_kernel(steps[threads], threads) for threads in THREADS}


if __name__ == "__main__":
    Batch.run = run_alone
    for workload in select_workloads(sys.argv[1:], "training"):
        (_, alone), *others = estimate(workload).items()
        for threads, seconds in others:
            tasks = (alone.total() - alone[PYTHON]) / (seconds.total() - seconds[PYTHON])
            step = alone.total() / seconds.total()
            print(f"{workload} on {threads} threads: tasks {tasks:.1f} times, the step {step:.1f}")
            for name, spent in seconds.most_common(6):
                print(f"  {spent * 1e3:7.2f} ms, {alone[name] / spent:4.1f} times: {name}")
