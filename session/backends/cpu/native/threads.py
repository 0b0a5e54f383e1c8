"""The process's one pool of threads, and the lists of launches that it runs."""

import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.cpu.host import LANES, MOST_THREADS
from session.backends.cpu.native.compilation import Kernel, load_kernels
from session.backends.cpu.native.dispatch import (
    FROM_END,
    HAS_TAKEN,
    ROW,
    SCRATCH,
    SEQUELS,
    TASKS,
    dispatch,
    offer,
)
from session.backends.cpu.native.structs import Struct, layout_of
from session.base.records import record

POOL_KERNELS = dispatch, offer
#: The spins for which a worker listens for another run: a few tenths of a millisecond.
_PATIENCE = 1000
_Run = NDArray[np.int64]


def aligned_zeros(size: int) -> NDArray[np.float32]:
    """A buffer that starts on a cache line, and has a spare vector after its end."""
    raw = np.zeros(size + 2 * LANES, np.float32)
    start = -raw.ctypes.data // raw.itemsize % LANES
    return raw[start : start + size]


@record
class Launch:
    """Runs `kernel(job, task, scratch)` for each task, in any order. `scratch` counts floats."""

    kernel: Kernel
    job: Struct
    tasks: int = 1
    scratch: int = 0


class Batch:
    """Launches to run one after another, with their jobs packed for the given buffers."""

    def __init__(self, launches: Sequence[Launch], buffers: Mapping[str, int]) -> None:
        load_kernels([*POOL_KERNELS, *(launch.kernel for launch in launches)])
        self._launches = launches  # They own the tables that the jobs point to.
        self._jobs = [np.frombuffer(bytearray(each.job.packed(buffers))) for each in launches]
        self.table = np.zeros((len(launches) + 1, ROW), np.int64)
        self.table[:-1, : TASKS + 1] = [
            (launch.kernel.address, job.ctypes.data, launch.tasks)
            for launch, job in zip(launches, self._jobs, strict=True)
        ]
        for row in reversed(range(1, len(launches))):
            if launches[row].tasks == 1 and launches[row - 1].tasks:
                self.table[row - 1, SEQUELS] = self.table[row, SEQUELS] + 1
        self.scratch = max(launch.scratch for launch in launches)
        self.most_tasks = max(launch.tasks for launch in launches)

    def run(self, threads: int) -> None:
        _pool.run(self, min(threads, self.most_tasks))


class Call(Batch):
    """One launch, whose job is given other arrays and floats for each run.

    After a step's kernels Python has left the caches, and packing takes longer than a brief launch.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__([launch], {})
        self._words = {name: offset // 8 for name, _, offset in layout_of(type(launch.job))[0]}
        self._floats, self._addresses = self._jobs[0], self._jobs[0].view(np.int64)

    def __call__(self, threads: int, **fields: NDArray[Any] | float) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._addresses[self._words[name]] = value.ctypes.data
            else:
                self._floats[self._words[name]] = value
        self.run(threads)


class _Worker:
    """A thread, which must be woken if it has not taken a run at its mailbox."""

    def __init__(self, mailbox: NDArray[np.int64]) -> None:
        #: The runs that it may have taken and not yet left, whose memory must last.
        self.offered: list[_Run] = []
        self.inbox: queue.SimpleQueue[_Run] = queue.SimpleQueue()
        threading.Thread(
            target=self._serve, args=[mailbox], name="fei-kernels", daemon=True
        ).start()

    def _serve(self, mailbox: NDArray[np.int64]) -> None:
        while True:
            # While this holds the run, no later one can have its address.
            run = self.inbox.get()
            _work(run, mailbox.ctypes.data, _PATIENCE)


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch: list[NDArray[np.float32]] = []
        self._workers: list[_Worker] = []
        self._mailboxes = np.zeros((MOST_THREADS, ROW), np.int64)
        self._mailboxes[1::2, FROM_END] = 1
        self._own_mailbox = self._mailboxes.ctypes.data

    def run(self, batch: Batch, threads: int) -> None:
        """The calling thread works too, and returns once every task is done.

        It does not wait for a worker that is late: that one finds every task claimed in the
        counters of its own run, and touches nothing else.
        """
        run = batch.table.copy()
        with self._lock:
            self._grow(threads, batch.scratch)
            try:
                if threads > 1:
                    self._share(run, threads)
                _work(run, self._own_mailbox, 0)
            except BaseException:
                # Ctrl-C must not leave workers writing to buffers that the caller may then free.
                _work(run, self._own_mailbox, 0)
                raise

    def _share(self, run: _Run, threads: int) -> None:
        workers = self._workers[: threads - 1]
        for worker in workers:
            worker.offered.append(run)
        _offering()(_address(run), self._own_mailbox, threads)
        for number, worker in enumerate(workers, 1):
            if self._mailboxes[number, HAS_TAKEN]:
                del worker.offered[:-1]
            else:
                worker.inbox.put(worker.offered.pop())

    def _grow(self, threads: int, scratch: int) -> None:
        while len(self._workers) < threads - 1:
            self._workers.append(_Worker(self._mailboxes[len(self._workers) + 1]))
        held = self._scratch[0].size if self._scratch else 0
        if len(self._scratch) < threads or held < scratch:
            fresh = [aligned_zeros(max(held, scratch)) for _ in range(threads)]
            self._scratch = []  # until the mailboxes agree, in case of Ctrl-C
            self._mailboxes[:threads, SCRATCH] = [each.ctypes.data for each in fresh]
            self._scratch = fresh


def _address(run: _Run) -> int:
    """In a third of the time of `run.ctypes.data`, which shows in a small network's latency."""
    return ctypes.addressof(ctypes.c_char.from_buffer(run.data))


def _work(run: _Run, mailbox: int, patience: int) -> None:
    _dispatching()(_address(run), mailbox, patience, _give_way())


@functools.cache
def _dispatching() -> Callable[..., None]:
    # A call through ctypes releases the interpreter's lock, and signals wait until it returns.
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(dispatch.address)


@functools.cache
def _offering() -> Callable[..., None]:
    # This kind keeps the lock, or another thread could hold up the waking of the workers.
    return ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 3)(offer.address)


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
