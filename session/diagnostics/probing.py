"""Looking inside a model while it trains."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from session.base.arrays import Array, Batch, first_not_finite
from session.errors import ConfigError, did_you_mean
from session.graph.op import Variable
from session.parallel.sharding import own_part
from session.runtime.engine import Engine, Trainable, Values


class Watched:
    """The layers and parameters of a model that name rules pick."""

    def __init__(self, core: Trainable, rules: Sequence[str]) -> None:
        self._core = core
        self._names: set[str] = set()
        engines = core.engines.items()
        # Each node's name in its own engine, by its name in the model, in the order they run.
        self._layers = {
            prefix + node.name: node.name
            for prefix, engine in engines
            for node in engine.binding.graph.nodes
            if not isinstance(node.op, Variable)
        }
        candidates = self._layers | {
            prefix + name: name for prefix, its in engines for name in its.binding.parameter_shapes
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

    def outputs(self, batch: Batch) -> Values:
        """From a pass of their own, so that the step itself stays fused and keeps its bits."""
        if not (layers := tuple(name for name in self._layers if name in self._names)):
            return {}
        own = self._rehearse(batch, layers)
        return self._core.whole({name: own[name] for name in layers if own})

    def parameters(self, read: Callable[[Engine], Values]) -> Values:
        """The chosen ones of the arrays that `read` gives for each engine."""
        return {name: x for name, x in self._core.collect(read).items() if name in self._names}

    def first_broken_node(self, batch: Batch) -> str | None:
        """Any parameter that is not finite, or else the first such layer in a training pass."""
        parameter = first_not_finite(self._core.collect(Engine.read))
        return parameter or self._core.first_broken(self._rehearse(batch, tuple(self._layers)))

    def _rehearse(self, batch: Batch, nodes: tuple[str, ...]) -> Values:
        """The values that the next training pass would have here, with the same dropout."""
        core = self._core
        with core.lock:
            return core.forward(own_part(batch, core.check_to_train, core.ranks).inputs, nodes)


def root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))
