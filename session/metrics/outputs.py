"""A network's outputs, with what a metric needs to know about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from session.base.arrays import Array, as_array
from session.errors import ConfigError, DataError, did_you_mean
from session.graph.ops.loss import Loss


@dataclass(frozen=True)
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
