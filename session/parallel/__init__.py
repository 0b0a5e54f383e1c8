"""Data parallelism, over the devices of one process and over the processes of an MPI job."""

import functools
import os
from contextlib import suppress

from session.errors import SessionError
from session.parallel.base import Ranks
from session.parallel.launcher import rank_timeout, require_mpi
from session.parallel.watchdog import deadline

__all__ = ["ranks"]

#: Where MPICH with its relatives, and Open MPI, tell a process how many were started.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_JOINING_SECONDS = 120.0


@functools.cache
def ranks() -> Ranks:
    """This process's place in its job: `rank`, from 0, among `size`.

    Under `mpiexec` importing `session` joins the other processes, and from then on a rank that
    raises or exits ends them all. Anywhere else it gives rank 0 of 1.
    """
    sizes = {name: os.environ[name] for name in _SIZE_VARIABLES if name in os.environ}
    size = max((int(text) for text in sizes.values() if text.isdecimal()), default=1)
    if size == 1:
        return Ranks()
    require_mpi()
    seconds = rank_timeout(_JOINING_SECONDS)
    message = (
        f"error: not all {size} ranks have imported session after {seconds:g} s, so one may have "
        "died. If they are only slow, set FEI_RANK_TIMEOUT to more seconds. The job ends."
    )
    with deadline(seconds, message):  # importing MPI waits for all ranks
        from session.parallel.mpi import MpiRanks

    joined = MpiRanks(size)
    for name in sizes:  # or a program that this rank starts would take itself for a rank
        del os.environ[name]
    return joined


def report_failure(message: str, status: int) -> None:
    """`Ranks.fail`, which also works when the failure is that of joining the other ranks."""
    try:
        job = ranks()
    except SessionError:
        job = Ranks()
    job.fail(message, status)


# MPI waits for ever for a process that ends before it has joined, as one that cannot find its data
# would. So a rank joins on import. What prevents that is raised again when `ranks` is called.
with suppress(SessionError):
    ranks()
