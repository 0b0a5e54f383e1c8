"""Looking inside a model while it trains."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from session.base.arrays import Array, Batch, first_not_finite
from session.errors import ConfigError, did_you_mean
from session.graph.op import Variable
from session.models.model import Model, Values


class Watched:
    """The layers and parameters of a model that name rules pick."""

    def __init__(self, model: Model, rules: Sequence[str]) -> None:
        self._model = model
        self._names: set[str] = set()
        layers = _layers_of(model)
        candidates = layers | {
            prefix + name: name
            for prefix, session in model._sessions.items()
            for name in session._binding.parameter_shapes
        }
        for rule in rules:
            matches = {
                full
                for full, bare in candidates.items()
                if rule in (full, bare) or fnmatchcase(full, rule) or fnmatchcase(bare, rule)
            }
            if not matches:
                hint = did_you_mean(rule, candidates)
                raise ConfigError(f"Monitor: {rule!r} matches no layer and no parameter.{hint}")
            self._names |= matches
        self._layers = tuple(name for name in layers if name in self._names)

    def outputs(self, batch: Batch) -> Values:
        """From a pass of their own, so that the step itself stays fused and keeps its bits."""
        if not self._layers:
            return {}
        _, own = self._model._rehearse(batch, self._layers)
        return self._model._whole({name: own[name] for name in self._layers if own})

    def gradients(self) -> Values:
        sessions = self._model._sessions.items()
        return self._chosen({prefix: session.get_grads() for prefix, session in sessions})

    def weights(self) -> Values:
        return self._chosen(_parameters_of(self._model))

    def _chosen(self, arrays: Mapping[str, Values]) -> Values:
        return {name: array for name, array in _flat(arrays).items() if name in self._names}


def first_broken_node(model: Model, batch: Batch) -> str | None:
    """A parameter that is not finite, or else the first such layer in a training pass."""
    return first_not_finite(_flat(_parameters_of(model))) or model._first_broken(
        model._rehearse(batch, tuple(_layers_of(model)))[1]
    )


def root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))


def _layers_of(model: Model) -> dict[str, str]:
    """Each layer's name in its own session, by its name in the model, in the order they run."""
    return {
        prefix + node.name: node.name
        for prefix, session in model._sessions.items()
        for node in session._binding.graph.nodes
        if not isinstance(node.op, Variable)
    }


def _parameters_of(model: Model) -> dict[str, Values]:
    return {prefix: session.get_params() for prefix, session in model._sessions.items()}


def _flat(arrays: Mapping[str, Values]) -> Values:
    return {prefix + name: array for prefix, own in arrays.items() for name, array in own.items()}
