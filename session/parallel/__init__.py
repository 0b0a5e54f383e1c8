"""Data parallelism, over the devices of one process and over the processes of an MPI job."""

from session.parallel.job import ranks

__all__ = ["ranks"]
