"""Each class's mean features, gathered from an epoch's training at almost no cost."""

import math
from functools import partial

import numpy as np

from session import metrics
from session.base.arrays import Array
from session.graph.op import Shape
from session.metrics.meter import Results
from session.weights.memory import Memory, Table

_NAME = "class_sums"
_MOST_VALUES = 1 << 18  # of classes times features, as every batch adds up such an array


def class_sums(embedding: str, shape: Shape, label: str, classes: int) -> metrics.Custom | None:
    """Each class's features, then a 1, summed over its samples. None for a map, or for too many."""
    if math.prod(shape[1:]) > 1 or classes * shape[0] > _MOST_VALUES:
        return None
    return metrics.Custom(partial(_sums, classes), output=embedding, label=label, name=_NAME)


def memory_from(results: Results) -> Memory | None:
    if not np.ndim(sums := results[f"train_{_NAME}"]):  # the result is one NaN if any feature was
        return None
    counts = np.where(sums[:, -1:] > 0, sums[:, -1:], np.nan)
    return Memory(class_means=Table.of(sums[:, :-1] / counts))


def _sums(classes: int, features: Array, labels: Array) -> tuple[Array, int]:
    rows = np.hstack([features.reshape(len(features), -1), np.ones((len(features), 1))])
    sums = np.zeros((classes, rows.shape[1]))
    # A matrix product would wake NumPy's threads, which then compete with the kernels'.
    for label, row in zip(labels.ravel().astype(int).tolist(), rows, strict=True):
        sums[label] += row
    return sums, len(rows)
