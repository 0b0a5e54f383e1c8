"""The loss of each task, on top of a network."""

from collections.abc import Mapping
from dataclasses import field

import numpy as np

from experiments.settings.experiment import Experiment
from session import init, layers
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset
from session.errors import ConfigError, DataError
from session.graph.ops.arithmetic import ScalarAffine
from session.graph.symbol import Symbol
from zoo.assembly import Assembly
from zoo.structure.heads import Head, find_head
from zoo.structure.units import rescaled


@record
class Objective:
    """The network with its loss, the weights to load into it, and how a new head starts."""

    output: Symbol
    arrays: dict[str, Array]
    head_values: dict[str, Array] = field(default_factory=dict)
    initializers: Mapping[str, init.Initializer] = field(default_factory=dict)


def of_classes(network: Assembly, experiment: Experiment, train: Dataset) -> Objective:
    weights = None
    if experiment.class_weights == "balanced":
        counts = np.bincount(train.labels, minlength=len(train.classes))
        # The mean over the samples is 1, so the rate means what it does without weights.
        even = len(train) / np.count_nonzero(counts) / np.maximum(counts, 1)
        weights = np.where(counts, even, 1).tolist()
    output = layers.softmax_output(
        network.logits,
        _label(network),
        smoothing=experiment.label_smoothing or 0,
        class_weights=weights,
        name=_free(network, "softmax"),
    )
    return Objective(output, network.arrays)


def of_tags(network: Assembly, experiment: Experiment, train: Dataset) -> Objective:
    """Summed over the tags, so that a logit gets the gradient that it would under a softmax.

    A new head starts at each tag's frequency. From even odds, the first updates would all go into
    learning that most tags are absent.
    """
    _refuse_class_settings(experiment, "tags")
    output = layers.sigmoid_output(
        network.logits, _label(network), weight=len(train.classes), name=_free(network, "tags")
    )
    if network.head_kept or not (head := _linear_head(network)):
        return Objective(output, network.arrays)
    counts = train.labels.sum(axis=0, dtype=np.float64)
    log_odds = np.log((counts + 0.5) / (len(train) - counts + 0.5))
    return Objective(output, network.arrays, {head.parameters[1]: log_odds})


def of_number(network: Assembly, experiment: Experiment, train: Dataset) -> Objective:
    """The head learns standard scores, and a fixed step after it gives the user's units.

    A new head starts at zero, and so at the mean. Training would leave most of any noise in it.
    """
    _refuse_class_settings(experiment, "a number")
    value, arrays, std, zeros = network.logits, network.arrays, 1.0, {}
    if experiment.epochs:
        mean, std = (float(of(train.labels, dtype=np.float64)) for of in (np.mean, np.std))
        if not std:
            raise DataError(f"Every training label is {mean:g}, so there is nothing to learn.")
        if head := _linear_head(network):
            value = Symbol(ScalarAffine(std, mean), [value], _free(network, "in_units"))
            if network.head_kept:
                arrays = rescaled(head, arrays, 1 / std, -mean / std)
            else:
                zeros = dict.fromkeys(head.parameters, init.Constant(0))
    loss = layers.squared_error(
        value, _label(network), weight=std**-2, name=_free(network, "value")
    )
    return Objective(loss, arrays, initializers=zeros)


def _linear_head(network: Assembly) -> Head | None:
    head = find_head(network.logits)
    return head if head and head.is_linear else None


def _label(network: Assembly) -> Symbol:
    return layers.variable(_free(network, "y") or "softmax_label")


def _free(network: Assembly, name: str) -> str | None:
    return None if name in network.logits.names() else name


def _refuse_class_settings(experiment: Experiment, task: str) -> None:
    if experiment.label_smoothing or experiment.class_weights != "none":
        flag = "--label-smoothing" if experiment.label_smoothing else "--class-weights"
        raise ConfigError(f"{flag} is for classes, and the task is {task}. Leave it out.")
