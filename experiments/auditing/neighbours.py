"""Each picture's nearest others, found without holding the distances between all."""

from typing import NamedTuple

import numpy as np

from session.base.arrays import Array

NEIGHBOURS = 10
_PRODUCTS_AT_ONCE = 1 << 24
_BIN = 32
# Of a row's squared length: what float32 may leave of the squared distance to its exact copy.
_ROUNDING = 2e-5


class Neighbours(NamedTuple):
    """Both are (N, at most NEIGHBOURS), nearest first."""

    indices: Array
    distances: Array

    @property
    def reach(self) -> Array:
        """The distance of the last, which a few strays or copies together do not shorten."""
        return self.distances[:, -1]


def nearest(rows: Array) -> Neighbours:
    """By Euclidean distance, among two or more rows."""
    total, count = len(rows), min(NEIGHBOURS, len(rows) - 1)
    halves = np.einsum("ij,ij->i", rows, rows) / 2
    bins = max(-(-total // _BIN), count + 1)
    found = Neighbours(np.empty((total, count), np.intp), np.empty((total, count), np.float32))
    step = min(max(_PRODUCTS_AT_ONCE // total, 1), total)
    buffer = np.full((step, bins * -(-total // bins)), -np.inf, np.float32)
    for start in range(0, total, step):
        own = np.arange(start, min(start + step, total))
        nearness = buffer[: len(own)]
        np.matmul(rows[own], rows.T, out=nearness[:, :total])
        nearness[:, :total] -= halves
        nearness[own - start, own] = -np.inf
        # The best lie in the bins with the best maxima, which are far cheaper to find.
        binned = nearness.reshape(len(own), -1, bins)
        best = np.argpartition(binned.max(axis=1), -count, axis=1)[:, -count:]
        columns = (best[:, :, None] + bins * np.arange(binned.shape[1])).reshape(len(own), -1)
        squares = 2 * (halves[own, None] - np.take_along_axis(nearness, columns, axis=1))
        squares[squares < _ROUNDING * 2 * halves[own, None]] = 0
        order = np.argsort(squares, axis=1, kind="stable")[:, :count]
        found.indices[own] = np.take_along_axis(columns, order, axis=1)
        found.distances[own] = np.sqrt(np.take_along_axis(squares, order, axis=1))
    return found
