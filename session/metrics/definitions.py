"""The metrics: their settings, what each takes from a batch, and how totals become a result."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from session.backends.base import ClassCounts
from session.base.arrays import Array
from session.base.values import Value
from session.errors import ConfigError, DataError
from session.metrics import columns
from session.metrics.predictions import Prediction

Tally: TypeAlias = tuple[ArrayLike, float]  # a sum, and how many things it is a sum over


class _Joinable(Value):
    def __add__(self, other: "Metric") -> "Composite":
        return Composite.model_validate({"metrics": (*parts_of(self), *parts_of(other))})


class Single(_Joinable):
    name: str | None = Field(default=None, min_length=1, kw_only=False)
    output: NonNegativeInt | str = 0
    label: str | None = None
    kind: str


class Classifying(Single):
    """Judges the ranking of classes. A tie goes to the lowest index; NaN scores give NaN."""


class Accuracy(Classifying):
    """`acc`: the fraction whose best class is the label. A sigmoid says yes above 0.5."""

    kind: Literal["acc"] = "acc"


class TopK(Classifying):
    """`top5` and so on: the fraction whose label is among the `k` best classes."""

    kind: Literal["top_k"] = "top_k"
    k: PositiveInt = 5

    # Inherited fields come first, so the one that goes by position has to be spelt out.
    def __init__(self, k: int = 5, **fields: Any) -> None:
        super().__init__(**{"k": k, **fields})


class Confusion(Classifying):
    """`confusion`: counts, with a row for each true class and a column for each guess."""

    kind: Literal["confusion"] = "confusion"


class F1(Classifying):
    """`f1`: the mean of the F1 scores of the classes that occur as a label or as a guess."""

    kind: Literal["f1"] = "f1"


class TagF1(Single):
    """`f1`: the mean F1 score of tags, which are columns that each say yes or no.

    A tag is given above its threshold; `thresholds` is one for all, or one for each. A tag that is
    never true and never given scores 0. `skip_empty` leaves out those that are never true.
    """

    kind: Literal["tag_f1"] = "tag_f1"
    thresholds: float | tuple[float, ...] = 0.5
    skip_empty: bool = False


class Pooled(Single):
    """Keeps every output and label until it is reset, and gives the mean of the columns' scores."""


class Ranking(Pooled):
    """Judges how each tag, or each class against the rest, ranks the samples."""

    skip_empty: bool = False


class AUC(Ranking):
    """`auc`: the mean area under the ROC curve of each tag or class. A tie counts half.

    One that no sample has, or all have, makes it NaN, unless `skip_empty` leaves those out.
    """

    kind: Literal["auc"] = "auc"


class AveragePrecision(Ranking):
    """`map`: the mean of each tag's or class's average precision, without interpolation.

    One that no sample has scores 0, unless `skip_empty` leaves those out.
    """

    kind: Literal["map"] = "map"


class R2(Pooled):
    """`r2`: the share of the label's variance that the output explains; of several, the mean."""

    kind: Literal["r2"] = "r2"


class CrossEntropy(Single):
    """`ce`: the mean of `-ln p[label]`. It reads probabilities, and ignores class weights."""

    kind: Literal["ce"] = "ce"


class Loss(Single):
    """`loss`: the mean loss of a loss layer, weights and smoothing included.

    Of any other output it is the mean of the elements.
    """

    kind: Literal["loss"] = "loss"


class MSE(Single):
    """`mse`: the mean over all elements of `(output - label) ** 2`."""

    kind: Literal["mse"] = "mse"


class MAE(Single):
    """`mae`: the mean over all elements of `abs(output - label)`."""

    kind: Literal["mae"] = "mae"


class Norm(Single):
    """`norm`: the mean of each sample's L1 or L2 norm. It needs no label."""

    kind: Literal["norm"] = "norm"
    order: Literal[1, 2] = 2

    def __init__(self, order: Literal[1, 2] = 2, **fields: Any) -> None:
        super().__init__(**{"order": order, **fields})


class Custom(Single):
    """The ratio of the totals of `fn(output, label) -> (sum, count)` over all batches.

    `label` is None where the batch has none and `label=` asks for none.
    """

    kind: Literal["custom"] = "custom"
    fn: Callable[[Array, Any], Tally]

    def __init__(self, fn: Callable[[Array, Any], Tally], **fields: Any) -> None:
        super().__init__(**{"fn": fn, **fields})


_OfClasses: TypeAlias = Accuracy | TopK | Confusion | F1 | TagF1 | AUC | AveragePrecision
_AnySingle: TypeAlias = _OfClasses | CrossEntropy | Loss | MSE | MAE | R2 | Norm | Custom


class Composite(_Joinable):
    """Several metrics under different names: what `+` gives."""

    kind: Literal["composite"] = "composite"
    metrics: tuple[Annotated[_AnySingle, Field(discriminator="kind")], ...] = Field(
        min_length=1, kw_only=False
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        name, uses = Counter(key_of(metric) for metric in self.metrics).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"two metrics are named {name!r}; give one another name with name=")
        return self


Metric: TypeAlias = Annotated[_AnySingle | Composite, Field(discriminator="kind")]


def parts_of(metric: object) -> tuple[Single, ...]:
    """The single metrics in `metric`."""
    if isinstance(metric, Composite):
        return metric.metrics
    if isinstance(metric, Single):
        return (metric,)
    raise ConfigError(
        f"{metric!r} is not a metric. Give one such as metrics.Accuracy(), join several with +, "
        "and wrap a function in metrics.Custom."
    )


def key_of(metric: Single) -> str:
    """The name of the metric's result."""
    usual = f"top{metric.k}" if isinstance(metric, TopK) else metric.kind.removeprefix("tag_")
    return metric.name or usual


#: The metrics whose tallies of a softmax output follow from a device's `ClassCounts`.
COUNTED = Classifying | CrossEntropy | Loss


def tally(metric: Single, prediction: Prediction) -> Tally:
    """For a `Pooled` metric, in place of a sum: the outputs and the truth, (N, 2, K)."""
    match metric:
        case CrossEntropy():
            terms = prediction.nll()
        case Loss():
            terms = prediction.losses()
        case MSE():
            terms = np.square(prediction.rows - prediction.targets())
        case MAE():
            terms = np.abs(prediction.rows - prediction.targets())
        case R2():
            return np.stack([prediction.rows, prediction.targets()], axis=1), len(prediction.output)
        case Ranking():
            scores, truth = prediction.by_column()
            return np.stack([scores, truth], axis=1), len(scores)
        case TagF1():
            return _count_tags(metric, prediction)
        case Norm():
            terms = np.linalg.norm(prediction.rows, ord=metric.order, axis=1)
        case Custom():
            return _ask(metric, prediction)
        case _:
            scores, ids = prediction.classified()
            return np.nan if np.isnan(scores).any() else _count(metric, scores, ids), len(ids)
    return terms.sum(), terms.size


def result_of(metric: Single, amount: Array, count: float) -> Any:
    """What the total of the tallies comes to."""
    match metric:
        case Confusion():
            return amount.astype(np.int64)
        case F1():
            hits, mentions = amount[:, amount[1] > 0]
            return float(np.mean(2 * hits / mentions))
        case TagF1():
            hits, true, given = amount[:, amount[1] > 0] if metric.skip_empty else amount
            return _mean(2 * hits / np.maximum(true + given, 1))
        case Pooled():
            return _mean(_column_scores(metric, amount))
    mean = amount / count
    return mean if mean.ndim else float(mean)


def _column_scores(metric: Pooled, pairs: Array) -> Array:
    by_column = pairs.transpose(2, 1, 0)
    if not isinstance(metric, Ranking):
        return np.array([columns.explained_share(*pair) for pair in by_column])
    score = columns.area_under_roc if isinstance(metric, AUC) else columns.average_precision
    scores = np.array([score(*pair) for pair in by_column])
    return scores[pairs[:, 1].any(axis=0) & ~np.isnan(scores)] if metric.skip_empty else scores


def _mean(scores: Array) -> float:
    return float(scores.mean()) if len(scores) else np.nan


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


def _count_tags(metric: TagF1, prediction: Prediction) -> Tally:
    scores, truth = prediction.by_column()
    if isinstance(metric.thresholds, tuple) and len(metric.thresholds) != scores.shape[1]:
        raise DataError(
            f"{prediction.metric}: has {len(metric.thresholds)} thresholds for "
            f"{scores.shape[1]} tags. Give one for each, or one number for all."
        )
    given = scores > metric.thresholds
    counts = np.sum([given & truth, truth, given], axis=1)
    return np.nan if np.isnan(scores).any() else counts, len(scores)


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
