"""What each metric takes from a batch, and how it turns its totals into a result."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from session.backends.counts import ClassCounts
from session.base.arrays import Array
from session.base.values import Value
from session.errors import ConfigError
from session.metrics.predictions import Prediction

_Tally: TypeAlias = tuple[ArrayLike, float]  # a sum, and how many things it is a sum over


class _Joinable(Value):
    def __add__(self, other: "Metric") -> "Composite":
        return Composite.model_validate({"metrics": (*parts_of(self), *parts_of(other))})


class _Single(_Joinable):
    name: str | None = Field(default=None, min_length=1, kw_only=False)
    output: NonNegativeInt | str = 0
    label: str | None = None
    kind: str
    # Whether, for a softmax output, `_from_counts` gives the sum of `_tally`.
    _is_counted: ClassVar[bool] = False

    @property
    def _key(self) -> str:
        return self.name or self.kind

    @abstractmethod
    def _tally(self, prediction: Prediction) -> _Tally: ...

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        raise NotImplementedError

    def _result(self, amount: Array, count: float) -> Any:
        mean = amount / count
        return mean if mean.ndim else float(mean)


class _Classifying(_Single):
    """Judges the ranking of classes. A tie goes to the lowest index; NaN scores give NaN."""

    _is_counted: ClassVar[bool] = True

    @abstractmethod
    def _count(self, scores: Array, ids: Array) -> ArrayLike: ...

    def _tally(self, prediction: Prediction) -> _Tally:
        scores, ids = prediction.classified()
        return np.nan if np.isnan(scores).any() else self._count(scores, ids), len(ids)


class Accuracy(_Classifying):
    """`acc`: the fraction whose best class is the label. A sigmoid says yes above 0.5."""

    kind: Literal["acc"] = "acc"

    def _count(self, scores: Array, ids: Array) -> ArrayLike:
        return np.count_nonzero(scores.argmax(axis=1) == ids)

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return float(counts.hits.sum())


class TopK(_Classifying):
    """`top5` and so on: the fraction whose label is among the `k` best classes."""

    kind: Literal["top_k"] = "top_k"
    k: PositiveInt = 5

    # Inherited fields come first, so the one that goes by position has to be spelt out.
    def __init__(self, k: int = 5, **fields: Any) -> None:
        super().__init__(**{"k": k, **fields})

    @property
    def _key(self) -> str:
        return self.name or f"top{self.k}"

    def _count(self, scores: Array, ids: Array) -> ArrayLike:
        own = np.take_along_axis(scores, ids[:, None], axis=1)
        ahead = np.where(np.arange(scores.shape[1]) < ids[:, None], scores >= own, scores > own)
        return np.count_nonzero(ahead.sum(axis=1) < self.k)

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return float(counts.ranks[: self.k].sum())


class Confusion(_Classifying):
    """`confusion`: counts, with a row for each true class and a column for each guess."""

    kind: Literal["confusion"] = "confusion"

    def _count(self, scores: Array, ids: Array) -> ArrayLike:
        classes = scores.shape[1]
        cells = np.bincount(ids * classes + scores.argmax(axis=1), minlength=classes**2)
        return cells.reshape(classes, classes)

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return counts.confusion

    def _result(self, amount: Array, count: float) -> Array:
        return amount.astype(np.int64)


class F1(_Classifying):
    """`f1`: the mean of the F1 scores of the classes that occur as a label or as a guess."""

    kind: Literal["f1"] = "f1"

    def _count(self, scores: Array, ids: Array) -> ArrayLike:
        guesses = scores.argmax(axis=1)
        hits, mentions = ids[guesses == ids], np.concatenate([ids, guesses])
        return [np.bincount(found, minlength=scores.shape[1]) for found in (hits, mentions)]

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return [counts.hits, counts.mentions]

    def _result(self, amount: Array, count: float) -> float:
        hits, mentions = amount[:, amount[1] > 0]
        return float(np.mean(2 * hits / mentions))


class CrossEntropy(_Single):
    """`ce`: the mean of `-ln p[label]`. It reads probabilities, and ignores class weights."""

    kind: Literal["ce"] = "ce"
    _is_counted: ClassVar[bool] = True

    def _tally(self, prediction: Prediction) -> _Tally:
        return _total(prediction.nll())

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return counts.nll


class Loss(_Single):
    """`loss`: the mean loss of a loss layer, weights and smoothing included.

    Of any other output it is the mean of the elements.
    """

    kind: Literal["loss"] = "loss"
    _is_counted: ClassVar[bool] = True

    def _tally(self, prediction: Prediction) -> _Tally:
        return _total(prediction.losses())

    def _from_counts(self, counts: ClassCounts) -> ArrayLike:
        return counts.loss


class MSE(_Single):
    """`mse`: the mean over all elements of `(output - label) ** 2`."""

    kind: Literal["mse"] = "mse"

    def _tally(self, prediction: Prediction) -> _Tally:
        return _total(np.square(prediction.rows - prediction.targets()))


class Norm(_Single):
    """`norm`: the mean of each sample's L1 or L2 norm. It needs no label."""

    kind: Literal["norm"] = "norm"
    order: Literal[1, 2] = 2

    def __init__(self, order: Literal[1, 2] = 2, **fields: Any) -> None:
        super().__init__(**{"order": order, **fields})

    def _tally(self, prediction: Prediction) -> _Tally:
        return _total(np.linalg.norm(prediction.rows, ord=self.order, axis=1))


class Custom(_Single):
    """The ratio of the totals of `fn(output, label) -> (sum, count)` over all batches.

    `label` is None where the batch has none and `label=` asks for none.
    """

    kind: Literal["custom"] = "custom"
    fn: Callable[[Array, Any], _Tally]

    def __init__(self, fn: Callable[[Array, Any], _Tally], **fields: Any) -> None:
        super().__init__(**{"fn": fn, **fields})

    def _tally(self, prediction: Prediction) -> _Tally:
        has_label = self.label is not None or prediction.label_name in prediction.batch
        answer = self.fn(prediction.output, prediction.label if has_label else None)
        try:
            amount, count = answer
            return np.asarray(amount, np.float64), float(count)
        except (TypeError, ValueError) as cause:
            raise ConfigError(
                f"{prediction.metric}: the function must return (sum, count), not {answer!r}."
            ) from cause


_AnySingle: TypeAlias = Accuracy | TopK | Confusion | F1 | CrossEntropy | Loss | MSE | Norm | Custom


class Composite(_Joinable):
    """Several metrics under different names: what `+` gives."""

    kind: Literal["composite"] = "composite"
    metrics: tuple[Annotated[_AnySingle, Field(discriminator="kind")], ...] = Field(
        min_length=1, kw_only=False
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        name, uses = Counter(metric._key for metric in self.metrics).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"two metrics are named {name!r}; give one another name with name=")
        return self


Metric: TypeAlias = Annotated[_AnySingle | Composite, Field(discriminator="kind")]


def parts_of(metric: object) -> tuple[_Single, ...]:
    """The single metrics in `metric`."""
    if isinstance(metric, Composite):
        return metric.metrics
    if isinstance(metric, _Single):
        return (metric,)
    raise ConfigError(
        f"{metric!r} is not a metric. Give one such as metrics.Accuracy(), join several with +, "
        "and wrap a function in metrics.Custom."
    )


def _total(terms: Array) -> _Tally:
    return terms.sum(), terms.size
