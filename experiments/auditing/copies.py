"""Groups of copies: pairs that stand out among their neighbours, and whose pixels agree."""

from collections.abc import Callable, Iterator

import numpy as np

from experiments.auditing.matching import Miniature, mismatch
from experiments.auditing.neighbours import NEIGHBOURS, Neighbours

# Shares of the distance at which other pictures lie, under which a pair is worth comparing.
_NEAREST_SHARE, _OTHERS_SHARE = 0.85, 0.6
_SURELY_SAME, _MOST_MISMATCH = 0.01, 0.3
# Where all pictures are alike, a copy must fit much better than these neighbours do.
_RIVALS = slice(NEIGHBOURS // 2, None)


class Copies:
    """The pictures that have been found to be the same.

    Attributes:
        likeness: For each picture that has a copy, up to 1 for the very same pixels.
    """

    def __init__(self, miniature: Callable[[int], Miniature]) -> None:
        self.likeness: dict[int, float] = {}
        self._miniature = miniature
        self._groups: dict[int, list[int]] = {}
        self._compared: set[tuple[int, int]] = set()

    def groups(self) -> list[list[int]]:
        return [group for index, group in self._groups.items() if index == group[0]]

    def seek(self, neighbours: Neighbours, has_time: Callable[[], bool]) -> bool:
        """Compares the likeliest pairs first. False if time ran out."""
        for pair in _candidates(neighbours):
            if pair in self._compared or self._are_joined(*pair):
                continue
            if not has_time():
                return False
            self._compared.add(pair)
            found = self._mismatch(*pair)
            if found < _SURELY_SAME or (
                found < _MOST_MISMATCH and not self._has_rival(pair, found, neighbours)
            ):
                self._join(pair, 1 - found)
        return True

    def _mismatch(self, first: int, second: int) -> float:
        return mismatch(self._miniature(first), self._miniature(second))

    def _has_rival(self, pair: tuple[int, int], found: float, neighbours: Neighbours) -> bool:
        return any(
            found >= _MOST_MISMATCH * self._mismatch(index, rival)
            for index in pair
            for rival in neighbours.indices[index, _RIVALS].tolist()
            if not any(self._are_joined(member, rival) for member in pair)
        )

    def _are_joined(self, first: int, second: int) -> bool:
        return first == second or self._groups.get(first, ()) is self._groups.get(second)

    def _join(self, pair: tuple[int, int], likeness: float) -> None:
        smaller, larger = sorted((self._groups.setdefault(i, [i]) for i in pair), key=len)
        larger += smaller
        self._groups |= dict.fromkeys(smaller, larger)
        self.likeness |= {index: max(self.likeness.get(index, 0), likeness) for index in pair}


def _candidates(neighbours: Neighbours) -> Iterator[tuple[int, int]]:
    # A picture with many copies has no other neighbours, and is measured by the usual reach.
    reach = neighbours.reach
    usual = np.median(reach[reach > 0]) if reach.any() else 1
    shares = neighbours.distances / np.where(reach < usual / 2, usual, reach)[:, None]
    is_close = shares < _OTHERS_SHARE
    is_close[:, 0] = shares[:, 0] < _NEAREST_SHARE
    if len(reach) <= NEIGHBOURS:  # too few to say what is close
        is_close[:] = True
    rows, ranks = np.nonzero(is_close)
    for place in np.argsort(shares[rows, ranks], kind="stable"):
        first, second = int(rows[place]), int(neighbours.indices[rows[place], ranks[place]])
        yield min(first, second), max(first, second)
