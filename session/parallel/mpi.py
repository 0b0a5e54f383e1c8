"""The processes of an MPI job.

MPI ends a job when a rank is killed, but waits for ever for one that raises, exits or calls
something else. So every exchange opens with a meeting, at which each rank names its purpose.
Leaving and failing are purposes too, and ranks that disagree end the job.
"""

import atexit
import logging
import math
import os
import pickle
import struct
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import NoReturn

from session.backends.cpu.host import thread_count
from session.base.arrays import Array
from session.errors import DeviceError
from session.parallel.base import Ranks, T
from session.parallel.launcher import INSTALL_MPI, follow_launcher, rank_timeout

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as cause:
    raise DeviceError(f"mpi4py finds no MPI library that it can load. {INSTALL_MPI}") from cause

_LEAVING, _FAILING = "exiting", "failing"
#: What a rank brings to a meeting: its purpose, and the length and bytes of a small value. Most
#: values fit, which saves them an exchange of their own.
_SMALL_BYTES = 2000
_HEADER = struct.Struct(f"<46pH{_SMALL_BYTES}s")
_USUAL_TIMEOUT_SECONDS = 1800.0
#: How long a failing rank waits to see whether all fail, and the others wait for it to say why.
_GRACE_SECONDS = 3.0
#: A wait that lasts longer sleeps between its looks, for the sake of ranks that share the core.
_SPIN_SECONDS = 0.0002


class MpiRanks(Ranks):
    def __init__(self, expected_size: int) -> None:
        self._timeout = rank_timeout(_USUAL_TIMEOUT_SECONDS)
        self._world = MPI.COMM_WORLD.Dup()  # a user's own messages can never meet ours
        self.rank, self.size = self._world.rank, self._world.size
        if self.size != expected_size:
            raise DeviceError(
                f"mpiexec started {expected_size} processes, but MPI sees {self.size}. Use the "
                "mpiexec of the library that mpi4py loads; for a cluster's own, uninstall mpich."
            )
        self._pid = os.getpid()
        self._is_busy = self._has_left = False
        sys.excepthook = self._report_uncaught
        atexit.register(self._leave)
        self.local_rank = _share_machine(self, MPI.Get_processor_name())
        follow_launcher()
        if self.rank > 0:
            logging.getLogger("session").setLevel(logging.ERROR)

    def gather(self, value: T, purpose: str) -> list[T]:
        packed = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._exchange(purpose, packed if len(packed) <= _SMALL_BYTES else b"") as small:
            everyones = small if all(small) else self._world.allgather(packed)
        return [pickle.loads(theirs) for theirs in everyones]

    def broadcast(self, value: T, purpose: str) -> T:
        with self._exchange(purpose):
            received: T = self._world.bcast(value)
        return value if self.rank == 0 else received

    def add_up(self, array: Array, purpose: str) -> None:
        with self._exchange(purpose):
            self._world.Allreduce(MPI.IN_PLACE, array)

    def fail(self, message: str, status: int) -> None:
        # A rank that was interrupted inside an exchange is out of step, and can meet nobody.
        purposes = [] if self._is_busy else self._meet(_FAILING, _GRACE_SECONDS)[0]
        if set(purposes) != {_FAILING}:
            speaker = purposes.index(_FAILING) if purposes else self.rank
            report = f"{message}\nRank {self.rank} of {self.size} failed."
            self._abort(report.lstrip(), status, speaker)
        self._has_left = True
        if self.rank == 0 and message:
            sys.stderr.write(f"{message}\n")

    @contextmanager
    def _exchange(self, purpose: str, small: bytes = b"") -> Iterator[list[bytes]]:
        self._is_busy = True
        yield self._agree(purpose, self._timeout, small)
        self._is_busy = False

    def _agree(self, purpose: str, timeout: float, small: bytes = b"") -> list[bytes]:
        purposes, values = self._meet(purpose, timeout, small)
        if not purposes:
            self._abort(
                f"error: rank {self.rank} is {purpose}, and has waited {timeout:g} s for the "
                "others. If they are only slow, set FEI_RANK_TIMEOUT to more seconds.",
                speaker=self.rank,
            )
        if _FAILING in purposes:
            self._abort("", speaker=purposes.index(_FAILING))
        if others := [rank for rank, theirs in enumerate(purposes) if theirs != purposes[0]]:
            self._abort(
                f"error: rank {others[0]} is {purposes[others[0]]} while rank 0 is {purposes[0]}. "
                "Every rank must make the same calls."
            )
        return values

    def _meet(
        self, purpose: str, timeout: float, small: bytes = b""
    ) -> tuple[list[str], list[bytes]]:
        """Every rank's purpose and small value, or none if some rank has not come in time."""
        own = _HEADER.pack(purpose.encode(), len(small), small)
        everyones = bytearray(_HEADER.size * self.size)
        # MPI writes to the buffers for as long as the request is open, so they must outlive it.
        self._meeting = own, everyones
        request, began = self._world.Iallgather(own, everyones), time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - began) > timeout:
                return [], []
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 50, 0.02))
        headers = list(_HEADER.iter_unpack(everyones))
        purposes = [theirs.decode() for theirs, _, _ in headers]
        return purposes, [data[:size] for _, size, data in headers]

    def _abort(self, message: str, status: int = 1, speaker: int = 0) -> NoReturn:
        if self.rank == speaker:
            with suppress(OSError, ValueError):
                sys.stderr.write(f"{message} The job ends.\n")
                sys.stderr.flush()
                sys.stdout.flush()
        # mpiexec drops what it has not passed on when the job ends.
        time.sleep(0.2 if self.rank == speaker else _GRACE_SECONDS)
        MPI.COMM_WORLD.Abort(status)

    def _report_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self.fail("".join(traceback.format_exception(kind, error, trace)).rstrip(), 1)

    def _leave(self) -> None:
        if self._has_left or os.getpid() != self._pid or MPI.Is_finalized():
            return
        if self._is_busy:
            self.fail(f"error: rank {self.rank} exited in the middle of an exchange.", 1)
        self._agree(_LEAVING, math.inf)  # another may still have long work of its own


def _share_machine(ranks: Ranks, machine: str) -> int:
    """Gives this rank its part of the cores, unless it was told a number, and its local rank."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    places = ranks.gather((machine, cores), "starting")
    neighbours = {rank: theirs for rank, (name, theirs) in enumerate(places) if name == machine}
    # A cluster may have bound each rank to cores of its own, which it then need not share.
    rivals = sum(not cores.isdisjoint(theirs) for theirs in neighbours.values())
    if not os.environ.get("FEI_NUM_THREADS"):
        os.environ["FEI_NUM_THREADS"] = str(max(thread_count() // rivals, 1))
    return list(neighbours).index(ranks.rank)
