"""From the training pictures' features to what a model stores of them."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.weights.memory import Memory, Table
from zoo.doubt import MOST_SKETCHES, familiar_from, sketched

_MOST_FOR_A_MEAN = 1000


@record
class Summary:
    """One backbone's features, in brief: the first pictures', and each class's mean."""

    sample: Array
    class_means: Array

    @classmethod
    def of(cls, features: Array, train: Dataset) -> Self:
        return cls(features[:MOST_SKETCHES].copy(), class_means(features, train))


def class_means(features: Array, train: Dataset) -> Array:
    """NaN for a class without pictures. Other tasks have no rows."""
    count = len(train.classes) if train.task == "classes" else 0
    means = np.full((count, features.shape[1]), np.nan, np.float32)
    for label in np.unique(train.labels) if count else ():
        rows = np.flatnonzero(train.labels == label)[:_MOST_FOR_A_MEAN]
        means[label] = features[rows].mean(axis=0, dtype=np.float32)
    return means


def memory_of(summaries: Sequence[Summary], mean: Array, variance: Array, train: Dataset) -> Memory:
    """For a head that reads these backbones side by side, standardised by `mean` and `variance`."""
    scale = 1 / np.sqrt(variance)
    sample = (np.hstack([each.sample for each in summaries], dtype=np.float32) - mean) * scale
    means = (np.hstack([each.class_means for each in summaries]) - mean) * scale
    groups = None if train.groups is None else train.groups[: len(sample)]
    return Memory(
        class_means=Table.of(means) if len(means) else None,
        familiar=familiar_from(sketched(sample), groups),
    )
