"""The process's one pool of threads, and the lists of launches that it runs."""

import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from session.backends.cpu.host import LANES
from session.backends.cpu.native.compilation import Kernel, load_kernels
from session.backends.cpu.native.dispatch import COUNTER_STRIDE, dispatch
from session.backends.cpu.native.structs import Struct


def aligned_zeros(size: int) -> NDArray[np.float32]:
    """A buffer that starts on a cache line, and has a spare vector after its end."""
    raw = np.zeros(size + 2 * LANES, np.float32)
    start = -raw.ctypes.data // raw.itemsize % LANES
    return raw[start : start + size]


@dataclass(frozen=True)
class Launch:
    """Runs `kernel(job, task, scratch)` for each task, in any order. `scratch` counts floats."""

    kernel: Kernel
    job: Struct
    tasks: int = 1
    scratch: int = 0


class Batch:
    """Launches to run one after another, with their jobs packed for the given buffers."""

    def __init__(self, launches: Sequence[Launch], buffers: Mapping[str, int]) -> None:
        load_kernels([dispatch, *(launch.kernel for launch in launches)])
        self._launches = launches  # They own the tables that the jobs point to.
        self._jobs = [np.frombuffer(bytearray(each.job.packed(buffers))) for each in launches]
        self.table = np.array(
            [
                (launch.kernel.address, job.ctypes.data, launch.tasks)
                for launch, job in zip(launches, self._jobs, strict=True)
            ],
            np.int64,
        )
        self.scratch = max(launch.scratch for launch in launches)
        self.most_tasks = max(launch.tasks for launch in launches)

    def run(self, threads: int) -> None:
        _pool.run(self, min(threads, self.most_tasks))


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch: list[NDArray[np.float32]] = []
        self._inboxes: list[queue.SimpleQueue[Callable[[], None]]] = []

    def run(self, batch: Batch, threads: int) -> None:
        """The calling thread works too, and returns once every task is done.

        It does not wait for a worker that is late: that one finds every task claimed in the
        counters of its own run, and touches nothing else.
        """
        counters = np.zeros(len(batch.table) * COUNTER_STRIDE, np.int64)
        with self._lock:
            self._grow(threads, batch.scratch)
            try:
                for inbox, scratch in zip(self._inboxes, self._scratch[1:threads], strict=False):
                    inbox.put(functools.partial(_work, batch, counters, scratch))
                _work(batch, counters, self._scratch[0])
            except BaseException:
                # Ctrl-C must not leave workers writing to buffers that the caller may then free.
                _work(batch, counters, self._scratch[0])
                raise

    def _grow(self, threads: int, scratch: int) -> None:
        while len(self._inboxes) < threads - 1:
            inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
            threading.Thread(target=_serve, args=(inbox,), name="fei-kernels", daemon=True).start()
            self._inboxes.append(inbox)
        held = self._scratch[0].size if self._scratch else 0
        if len(self._scratch) < threads or held < scratch:
            self._scratch = [aligned_zeros(max(held, scratch)) for _ in range(threads)]


def _serve(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()


def _work(batch: Batch, counters: NDArray[np.int64], scratch: NDArray[np.float32]) -> None:
    table = batch.table
    _entry()(table.ctypes.data, len(table), counters.ctypes.data, scratch.ctypes.data, _give_way())


@functools.cache
def _entry() -> Callable[..., None]:
    # A call through ctypes releases the interpreter's lock, and signals wait until it returns.
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(dispatch.address)


@functools.cache
def _give_way() -> int | None:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


def _start_afresh() -> None:
    """A forked child has none of its parent's threads."""
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
