"""Random numbers that are a function of their position, so that no generator needs saving.

Each number is a hash, SplitMix64's, of a key and a sample's index. A whole batch is drawn in a few
array operations, and the numbers are the same in every version of NumPy.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array


class Purpose(IntEnum):
    """The first part of every key. Stored runs depend on these values."""

    ORDER = 0
    AUGMENT = 1
    SPLIT = 2
    LIMIT = 3


def uniform(key: tuple[int, ...], samples: Array, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) for each sample: (len(samples), count)."""
    state = np.zeros(1, np.uint64)
    for part in key:
        state = _mix(state ^ np.uint64(part % 2**64))
    state = _mix(state ^ samples.astype(np.uint64))
    bits = _mix(state[:, None] ^ np.arange(count, dtype=np.uint64))
    return (bits >> np.uint64(11)) * 2.0**-53


def permutation(key: tuple[int, ...], count: int) -> NDArray[np.int64]:
    return np.argsort(uniform(key, np.arange(count), 1)[:, 0], kind="stable")


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
