"""The probability above which each tag is given, chosen from an epoch's training outputs."""

import numpy as np

from session.base.arrays import Array

_CANDIDATES = np.arange(1, 100) / 100


def count_by_probability(output: Array, label: Array) -> tuple[Array, int]:
    """For a `Custom` metric: (2, tags, bins), how many without and with each tag fall in a bin."""
    shape = (2, output.shape[1], len(_CANDIDATES) + 1)
    truth = np.reshape(label, output.shape) > 0.5
    places = truth, np.arange(shape[1]), np.searchsorted(_CANDIDATES, output)
    counts = np.bincount(np.ravel_multi_index(places, shape).ravel(), minlength=np.prod(shape))
    return counts.reshape(shape), len(output)


def choose_thresholds(counts: Array) -> tuple[float, ...]:
    """Of those with the best F1, give or take one picture, each tag's nearest to a half."""
    wrong, hits = np.cumsum(counts[..., ::-1], axis=2)[..., -2::-1]
    true = counts[1].sum(axis=1, keepdims=True)
    f1 = 2 * hits / np.maximum(true + hits + wrong, 1)
    is_good = f1 >= f1.max(axis=1, keepdims=True) - 0.5 / np.maximum(true, 1)
    distances = np.where(is_good, np.abs(_CANDIDATES - 0.5), np.inf)
    return tuple(_CANDIDATES[distances.argmin(axis=1)].tolist())
