"""What the processes of a job can do together."""

import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

from session.base.arrays import Array
from session.errors import SessionError

T = TypeVar("T")


class Ranks:
    """This process's place among `size`, from 0; `local_rank` counts on its own machine.

    Every rank must make the same calls in the same order. `purpose` finishes the sentence "the
    rank is ...", and is how a rank that has taken another path is found out and described.
    This class is a job of one process, which needs no MPI.
    """

    rank = local_rank = 0
    size = 1

    def gather(self, value: T, purpose: str) -> list[T]:
        """Every rank's `value`, in the order of the ranks."""
        return [value]

    def broadcast(self, value: T, purpose: str) -> T:
        """Rank 0's `value`."""
        return value

    def add_up(self, array: Array, purpose: str) -> None:
        """Replaces a contiguous array with the sum of every rank's."""

    def fail(self, message: str, status: int) -> None:
        """Reports, on standard error, why this rank cannot go on.

        If all ranks fail together it says so once and returns. Otherwise it ends the whole job.
        """
        sys.stderr.write(f"{message}\n")

    def on_first(self, work: Callable[[], T], purpose: str) -> T:
        """Does `work` on rank 0 alone. All ranks get its result, or its `SessionError`."""
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = work()
            except SessionError as error:
                outcome = error
        shared: T | SessionError = self.broadcast(outcome, purpose)
        if isinstance(shared, SessionError):
            raise shared
        return shared

    def own_rows(self, count: int) -> slice:
        """This rank's slice of a batch of `count` samples. It may be empty."""
        return cut(count, self.size)[self.rank]


def cut(count: int, parts: int) -> list[slice]:
    """Consecutive slices whose lengths differ by one at most. The longer ones come first."""
    each, extra = divmod(count, parts)
    edges = [part * each + min(part, extra) for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
