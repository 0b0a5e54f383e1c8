"""When not to believe a model: it wavers, or the picture is unlike those that it trained on.

A picture's novelty is the part of its squared features that a ridge regression on the training
pictures' leaves unexplained. That is a Mahalanobis distance, and a Gaussian process's variance.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.weights.memory import Familiar, Table

UNSURE, UNFAMILIAR = "unsure", "unfamiliar"
MOST_SKETCHES = 1000

# Stored sketches were made with this width and penalty, and with the signs in `sketched`.
_WIDTH = 512
_PENALTY = 0.3  # of a sketch's mean squared length
_FAMILIAR_SHARE = 0.985
_CLEAR_ODDS = 2.0
_ALIKE, _MOST_ALIKE = 0.7, 16


def sketched(embeddings: Array) -> Array:
    """Shorter rows with about the same lengths and angles: sums of features with random signs."""
    count, width = embeddings.shape
    signs = np.where(np.random.PCG64(0).random_raw(width) & np.uint64(1), -1, 1).astype(np.float32)
    padded = np.pad(embeddings * signs, ((0, 0), (0, -width % _WIDTH)))
    return np.asarray(padded.reshape(count, -1, _WIDTH).sum(axis=1))


def familiar_from(sketches: Array, groups: Array | None = None) -> Familiar:
    """The limit is set by each picture's novelty to the others, less its near-copies or group."""
    table = Table.of(sketches)
    rows = table.rows()
    whitening, penalty = _whitening(rows)
    whitened = rows @ whitening
    novelties = np.empty(len(rows))
    for members, judged in _companies(rows, groups):
        own = whitened[members]
        left_out = np.linalg.inv(np.eye(len(own)) - own @ own.T).diagonal()
        novelties[members[:judged]] = penalty * (left_out[:judged] - 1)
    # By rank, so that with few pictures the limit is the most novel of them.
    limit = np.quantile(novelties, _FAMILIAR_SHARE, method="weibull")
    return Familiar(sketches=table, limit=float(f"{max(limit, 0):.4g}"))


class Novelty:
    """Tells the pictures that are unlike those of training."""

    def __init__(self, familiar: Familiar) -> None:
        self._whitening, self._penalty = _whitening(familiar.sketches.rows())
        self._limit = familiar.limit

    def is_unfamiliar(self, embeddings: Array) -> NDArray[np.bool_]:
        novelties = self._penalty * np.square(sketched(embeddings) @ self._whitening).sum(axis=1)
        return np.asarray(novelties > self._limit)


def wavers_between_classes(probabilities: Array) -> NDArray[np.bool_]:
    """The likeliest class is more likely wrong than right, or not twice as likely as the next."""
    second, first = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)[:, -2:].T
    return np.asarray(first < np.maximum(0.5, _CLEAR_ODDS * second))


def wavers_on_a_tag(probabilities: Array, thresholds: Sequence[float]) -> NDArray[np.bool_]:
    """Some tag's odds are within a factor of two of its threshold's."""
    limits = np.asarray(thresholds)
    above, below = probabilities * (1 - limits), limits * (1 - probabilities)
    return np.asarray(((above < _CLEAR_ODDS * below) & (below < _CLEAR_ODDS * above)).any(axis=1))


def _whitening(rows: Array) -> tuple[Array, float]:
    """W, with W @ W.T the inverse of the rows' scatter plus the penalty; and that penalty."""
    wide = rows.astype(np.float64)
    scatter = wide.T @ wide
    penalty = _PENALTY * float(scatter.trace()) / len(rows) + 1e-9
    root = np.linalg.cholesky(scatter + penalty * np.eye(len(scatter)))
    return np.linalg.inv(root).T, penalty


def _companies(rows: Array, groups: Array | None) -> list[tuple[NDArray[np.intp], int]]:
    """Pictures to leave out together, and how many of them, from the first, that is a test of."""
    if groups is not None and len(names := np.unique(groups)) > 1:
        companies = [np.flatnonzero(groups == name) for name in names]
        return [(members, len(members)) for members in companies]
    directions = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    likeness = directions @ directions.T
    np.fill_diagonal(likeness, np.inf)
    most = min(_MOST_ALIKE, len(rows) // 8 + 1)
    near = (np.flatnonzero(row > _ALIKE) for row in likeness)
    return [
        (others[np.argsort(-row[others], kind="stable")[:most]], 1)
        for row, others in zip(likeness, near, strict=True)
    ]
