"""Ranks that run on one machine."""

import os

from session.backends.cpu.host import thread_count
from session.parallel.base import Ranks


def share_machine(ranks: Ranks, machine: str) -> int:
    """Gives this rank its part of the cores, unless it was told a number, and its local rank."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    places = ranks.gather((machine, cores), "starting")
    neighbours = {rank: theirs for rank, (name, theirs) in enumerate(places) if name == machine}
    # A cluster may have bound each rank to cores of its own, which it then need not share.
    rivals = sum(not cores.isdisjoint(theirs) for theirs in neighbours.values())
    if not os.environ.get("FEI_NUM_THREADS"):
        os.environ["FEI_NUM_THREADS"] = str(max(thread_count() // rivals, 1))
    return list(neighbours).index(ranks.rank)
