"""Scores that need every sample at once. Each takes one column of outputs, and its truth."""

import math

import numpy as np

from session.base.arrays import Array


def area_under_roc(scores: Array, truth: Array) -> float:
    """The chance that a yes scores above a no, with half for a tie. NaN if either is missing."""
    yes, no = _above_each_score(scores, truth)
    if not (yes[-1] and no[-1]):
        return math.nan
    return float(np.diff(no) @ (yes[1:] + yes[:-1]) / (2 * yes[-1] * no[-1]))


def average_precision(scores: Array, truth: Array) -> float:
    """The precision at each score, weighted by the recall that it adds. 0 if there is no yes."""
    yes, no = _above_each_score(scores, truth)
    return float(np.diff(yes) @ (yes[1:] / (yes + no)[1:]) / yes[-1]) if yes[-1] else 0.0


def explained_share(values: Array, truth: Array) -> float:
    """R². A truth that never varies gives 1 if it is met and 0 if not; one sample gives NaN."""
    if len(truth) < 2:
        return math.nan
    error = np.square(values - truth).sum()
    if (truth == truth[0]).all():
        return float(error == 0)
    return float(1 - error / np.square(truth - truth.mean()).sum())


def _above_each_score(scores: Array, truth: Array) -> tuple[Array, Array]:
    """How many of yes and of no reach each distinct score, from the highest down, after a 0."""
    order = np.argsort(-scores)
    ranked = scores[order]
    counts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1], True])
    yes = np.r_[0, np.cumsum(truth[order], dtype=np.float64)][counts]
    return yes, counts - yes
