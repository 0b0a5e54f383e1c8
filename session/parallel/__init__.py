"""Data parallelism, over the devices of one process and over the processes of an MPI job."""

from contextlib import suppress

from session.errors import SessionError
from session.parallel.job import ranks

__all__ = ["ranks"]

# MPI waits for ever for a process that ends before it has joined, as one that cannot find its data
# would. So a rank joins on import. What prevents that is raised again when `ranks` is called.
with suppress(SessionError):
    ranks()
