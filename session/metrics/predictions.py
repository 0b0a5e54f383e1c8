"""A network's outputs, and each beside its label in the forms that metrics read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from session.base.arrays import (
    Array,
    Batch,
    as_array,
    check_class_ids,
    check_probabilities,
    refuse_any,
)
from session.base.records import record
from session.errors import ConfigError, DataError, did_you_mean
from session.graph.ops.loss import Loss, MeanLoss, SigmoidOutput, SoftmaxOutput

_ROUNDING = 1e-3


@record
class Objective:
    """A loss layer's operator, and the name of its label."""

    loss: Loss
    label: str


class Outputs(list[Array]):
    """A plain list to the user. It remembers each array's node, and which loss made it.

    `nodes` may hold more than the list does: the inner nodes that a metric asked for.
    """

    def __init__(
        self,
        names: Sequence[str],
        nodes: Mapping[str, Array],
        objectives: Mapping[str, Objective],
        usual_label: str | None,
    ) -> None:
        super().__init__(nodes[name] for name in names)
        self._names = tuple(names)
        self._nodes = nodes
        self._objectives = objectives
        self._usual_label = usual_label


def pick_output(
    outputs: Sequence[Any], which: int | str, metric: str
) -> tuple[Array, Loss | None, str | None]:
    """An output, its loss if it has one, and the name of its label if that is known."""
    if not isinstance(outputs, list | tuple):
        raise ConfigError(f"{metric}: outputs must be a list of arrays, such as [probabilities].")
    if isinstance(which, int) and which >= len(outputs):
        raise ConfigError(f"{metric}: output={which}, but there are only {len(outputs)}, from 0.")
    if not isinstance(outputs, Outputs):
        if isinstance(which, str):
            raise ConfigError(f"{metric}: a plain list has no output {which!r}. Give its index.")
        array = as_array(outputs[which], f"{metric}: output {which}")
        if not (array.ndim and array.size):
            raise DataError(f"{metric}: output {which} of shape {array.shape} has no samples.")
        return array, None, "y"

    name = outputs._names[which] if isinstance(which, int) else which
    if name not in outputs._nodes:
        hint = did_you_mean(name, outputs._nodes)
        raise ConfigError(f"{metric}: {name!r} is not among the outputs.{hint}")
    array = outputs[outputs._names.index(name)] if name in outputs._names else outputs._nodes[name]
    if objective := outputs._objectives.get(name):
        return array, objective.loss, objective.label
    return array, None, outputs._usual_label


@record
class Prediction:
    """What the metric called `metric` sees of one batch."""

    metric: str
    output: Array
    loss: Loss | None
    batch: Batch
    label_name: str | None

    @property
    def label(self) -> Array:
        if self.label_name is None:
            raise ConfigError(
                f"{self.metric}: the network has several labels. Pick one with label=."
            )
        if self.label_name not in self.batch:
            raise DataError(
                f"{self.metric} needs the label {self.label_name!r}, but the batch has "
                f"{list(self.batch)}. Add it, or pick another with label=."
            )
        label = as_array(self.batch[self.label_name], self._where)
        if label.shape[:1] != self.output.shape[:1]:
            raise self._misfit(label)
        return label

    @property
    def is_binary(self) -> bool:
        """Whether each element is a yes or no of its own, and not one class among several."""
        if isinstance(self.loss, SoftmaxOutput | SigmoidOutput):
            return isinstance(self.loss, SigmoidOutput)
        if self.label.size != self.output.size:
            return False
        rows = self.rows
        return rows.shape[1] == 1 or bool((np.abs(rows.sum(axis=1) - 1) > _ROUNDING).any())

    @property
    def rows(self) -> Array:
        """The output in float64, one row a sample."""
        return self.output.reshape(len(self.output), -1).astype(np.float64)

    def targets(self) -> Array:
        """A label with a value for each element of the output, laid out like `rows`."""
        label = self.label
        if np.squeeze(label).shape != np.squeeze(self.output).shape:
            raise self._misfit(label)
        return label.reshape(len(label), -1).astype(np.float64)

    def classified(self) -> tuple[Array, Array]:
        """Scores (M, K) and true classes (M,), without the samples that the loss ignores."""
        scores, label = self.rows, self.label
        if self.is_binary:
            yes = scores.ravel()
            return np.stack([1 - yes, yes], axis=1), (self._shares().ravel() > 0.5).astype(np.intp)
        if label.size != len(scores):
            return scores, self._shares().argmax(axis=1)
        ids = label.ravel()
        ignored = self.loss.ignore_label if isinstance(self.loss, SoftmaxOutput) else None
        check_class_ids(ids, scores.shape[1], self._where, ignored)
        counted = np.ones(len(ids), bool) if ignored is None else ids != ignored
        return scores[counted], ids[counted].astype(np.intp)

    def by_column(self) -> tuple[Array, Array]:
        """Scores (M, K), and whether each sample has that tag or is of that class."""
        if self.label.size == self.output.size:
            return self.rows, self._shares() > 0.5
        scores, ids = self.classified()
        return scores, ids[:, None] == np.arange(scores.shape[1])

    def nll(self) -> Array:
        """The cross-entropy of each sample; if `is_binary`, of each element."""
        rows = self.rows
        expected = "cross-entropy needs probabilities. Pick a softmax or sigmoid output"
        refuse_any((rows < 0) | (rows > 1 + _ROUNDING), rows, f"{self.metric}, output", expected)
        if self.is_binary:
            shares = self._shares()
            return np.ravel(shares * negative_log(rows) + (1 - shares) * negative_log(1 - rows))
        if self.label.size != len(rows):
            return np.asarray((self._shares() * negative_log(rows)).sum(axis=1))
        scores, ids = self.classified()
        return negative_log(scores[np.arange(len(ids)), ids])

    def losses(self) -> Array:
        """The terms whose mean is the loss; for an output that no loss made, its elements."""
        loss = self.loss
        if loss is None:
            return self.rows
        if isinstance(loss, MeanLoss):
            return loss.weight * self.rows
        if isinstance(loss, SigmoidOutput):
            return loss.weight * self.nll()
        if not isinstance(loss, SoftmaxOutput):
            return np.asarray(loss.weight * np.square(self.rows - self.targets()) / 2)
        scores, ids = self.classified()
        classes = scores.shape[1]
        shares = np.full(scores.shape, loss.smoothing / max(classes - 1, 1))
        shares[np.arange(len(ids)), ids] = 1 - loss.smoothing
        weights = np.asarray(loss.class_weights)[ids] if loss.class_weights else 1.0
        return np.asarray(loss.weight * weights * (shares * negative_log(scores)).sum(axis=1))

    @property
    def _where(self) -> str:
        return f"label {self.label_name!r}"

    def _shares(self) -> Array:
        shares = self.targets()
        check_probabilities(shares, self._where)
        return shares

    def _misfit(self, label: Array) -> DataError:
        return DataError(
            f"{self.metric}: {self._where} of shape {label.shape} does not fit an output of shape "
            f"{self.output.shape}."
        )


def negative_log(probabilities: Array) -> Array:
    """-ln p, kept finite at 0 in MXNet's way."""
    return np.asarray(-np.log(np.maximum(probabilities, 0) + 1e-12))
