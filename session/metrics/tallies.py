"""What each metric takes from a batch, and how its totals become a result."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from session.backends.counts import ClassCounts
from session.base.arrays import Array
from session.errors import ConfigError
from session.metrics.definitions import (
    F1,
    MSE,
    Accuracy,
    Classifying,
    Confusion,
    CrossEntropy,
    Custom,
    Loss,
    Norm,
    Single,
    Tally,
    TopK,
)
from session.metrics.predictions import Prediction

#: The metrics whose tallies of a softmax output follow from a device's `ClassCounts`.
COUNTED = Classifying | CrossEntropy | Loss


def tally(metric: Single, prediction: Prediction) -> Tally:
    match metric:
        case CrossEntropy():
            terms = prediction.nll()
        case Loss():
            terms = prediction.losses()
        case MSE():
            terms = np.square(prediction.rows - prediction.targets())
        case Norm():
            terms = np.linalg.norm(prediction.rows, ord=metric.order, axis=1)
        case Custom():
            return _ask(metric, prediction)
        case _:
            scores, ids = prediction.classified()
            return np.nan if np.isnan(scores).any() else _count(metric, scores, ids), len(ids)
    return terms.sum(), terms.size


def from_counts(metric: Single, counts: ClassCounts) -> ArrayLike:
    """The sum of the tallies of a metric that is `COUNTED`."""
    if isinstance(metric, TopK):
        return float(counts.ranks[: metric.k].sum())
    sums: dict[str, ArrayLike] = {
        "acc": counts.hits.sum(),
        "confusion": counts.confusion,
        "f1": [counts.hits, counts.mentions],
        "ce": counts.nll,
        "loss": counts.loss,
    }
    return sums[metric.kind]


def result(metric: Single, amount: Array, count: float) -> Any:
    if isinstance(metric, Confusion):
        return amount.astype(np.int64)
    if isinstance(metric, F1):
        hits, mentions = amount[:, amount[1] > 0]
        return float(np.mean(2 * hits / mentions))
    mean = amount / count
    return mean if mean.ndim else float(mean)


def _count(metric: Single, scores: Array, ids: Array) -> ArrayLike:
    classes, guesses = scores.shape[1], scores.argmax(axis=1)
    match metric:
        case Accuracy():
            return np.count_nonzero(guesses == ids)
        case TopK():
            own = np.take_along_axis(scores, ids[:, None], axis=1)
            ahead = np.where(np.arange(classes) < ids[:, None], scores >= own, scores > own)
            return np.count_nonzero(ahead.sum(axis=1) < metric.k)
        case Confusion():
            cells = np.bincount(ids * classes + guesses, minlength=classes**2)
            return cells.reshape(classes, classes)
    assert isinstance(metric, F1)
    hits, mentions = ids[guesses == ids], np.concatenate([ids, guesses])
    return [np.bincount(found, minlength=classes) for found in (hits, mentions)]


def _ask(metric: Custom, prediction: Prediction) -> Tally:
    has_label = metric.label is not None or prediction.label_name in prediction.batch
    answer = metric.fn(prediction.output, prediction.label if has_label else None)
    try:
        amount, count = answer
        return np.asarray(amount, np.float64), float(count)
    except (TypeError, ValueError) as cause:
        raise ConfigError(
            f"{prediction.metric}: the function must return (sum, count), not {answer!r}."
        ) from cause
