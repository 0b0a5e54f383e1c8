"""A job of one process, which needs no MPI."""

import sys
from typing import Any

from numpy.typing import NDArray

from session.parallel.base import Ranks, T


class Alone(Ranks):
    rank = local_rank = 0
    size = 1

    def gather(self, value: T, purpose: str) -> list[T]:
        return [value]

    def broadcast(self, value: T, purpose: str) -> T:
        return value

    def add_up(self, array: NDArray[Any], purpose: str) -> None:
        """The sum of one array is that array."""

    def fail(self, message: str, status: int) -> None:
        sys.stderr.write(f"{message}\n")
