"""The timing loop that every program shares, and the files through which a worker is reached."""

from __future__ import annotations

import ctypes
import json
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# In the working folder.
BATCH, WEIGHTS, SYMBOL, ONNX = "batch.npz", "weights.npz", "symbol.json", "model.onnx"
TIMM, RESULT = "timm.json", "result.json"

LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 1e-3, 0.9, 1e-4
#: The second step still touches new memory. The median of three leaves it out.
FEWEST_STEPS = 3
#: How many of the first steps have their outputs compared between programs.
KEPT_STEPS = 2


@dataclass(frozen=True)
class Job:
    network: str
    batch: int
    size: int
    training: bool
    variant: str
    context: str
    dtype: str
    cuda_graph: bool
    threads: int
    seconds: float
    launched_at: float
    gpu: int | None = None
    frozen_dtype: str = "float32"

    @classmethod
    def given(cls) -> Job:
        return cls(**json.loads(sys.argv[1]))


def read_batch() -> tuple[Any, Any]:
    """Images in NCHW, and their labels."""
    with np.load(BATCH) as arrays:
        return arrays["x"], arrays["y"]


def time_steps(
    job: Job, step: Callable[[], Any], to_host: Callable[[Any], Any] = np.asarray
) -> dict[str, Any]:
    """Times all steps but the first, and keeps the outputs of the first two.

    `step` starts from host arrays and returns when the device is idle. `to_host` is not timed.
    """
    outputs = [to_host(step()).tolist()]
    first_step_seconds = time.time() - job.launched_at
    seconds: list[float] = []
    deadline = time.perf_counter() + job.seconds
    while len(seconds) < FEWEST_STEPS or time.perf_counter() < deadline:
        start = time.perf_counter()
        output = step()
        seconds.append(time.perf_counter() - start)
        if len(outputs) < KEPT_STEPS:
            outputs.append(to_host(output).tolist())
    return {
        "step_seconds": seconds,
        "first_step_seconds": first_step_seconds,
        "peak_bytes": peak_bytes(),
        "outputs": outputs,
    }


def hand_in(result: dict[str, Any], version: str) -> None:
    Path(RESULT).write_text(json.dumps({**result, "version": version}), encoding="utf-8")


def peak_bytes() -> int | None:
    """The process's largest resident size, where the system keeps one."""
    status = Path("/proc/self/status")
    # On Linux, ru_maxrss starts from the parent's.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(found[1]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def keep_freed_memory() -> None:
    """Stops glibc from returning memory between steps, whose page faults would slow a peer."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)
