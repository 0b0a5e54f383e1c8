"""Engines that feed each other, under the training step of one."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from session.base.arrays import Batch
from session.errors import ConfigError, did_you_mean
from session.metrics.predictions import Outputs
from session.models.stage import Link, bare
from session.optim import SGD, Optimizer
from session.runtime.batches import check_batch, check_counts
from session.runtime.engine import Engine, Trainable, Values

#: Counts the steps of a stage that has nothing to learn.
_IDLE = SGD(0.0)


class LinkedEngines(Trainable):
    def __init__(self, links: Sequence[Link]) -> None:
        last = links[-1]
        inputs = (name for its in links for name in its.engine.inputs if name not in its.wires)
        outputs = tuple(last.prefix + name for name in last.engine.outputs)
        super().__init__(last.engine.ranks, tuple(dict.fromkeys(inputs)), outputs)
        self._links = links
        for its in links:  # whose sessions can also be used apart
            its.engine.lock = self.lock

    @property
    def engines(self) -> Mapping[str, Engine]:
        return {its.prefix: its.engine for its in self._links}

    def as_outputs(self, names: Sequence[str], values: Values) -> Outputs:
        objectives = {
            its.prefix + name: objective
            for its in self._links
            for name, objective in its.engine.binding.objectives.items()
        }
        asked = {n: objectives[full] for n in values if (full := self._full_name(n)) in objectives}
        labels = {objective.label for objective in objectives.values()} or {"y"}
        return Outputs(names, values, asked, labels.pop() if len(labels) == 1 else None)

    def check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        wanted = self._needed(nodes)
        return self._check(batch, lambda its: its.engine.binding.inputs_for(its.own(wanted)))

    def check_to_train(self, batch: Batch) -> Values:
        for its in self._links:
            if cut := [name for name in its.wires if name not in its.session.config.input_grads]:
                raise ConfigError(
                    f"stage {its.stage.name!r}: input_grads must keep {cut[0]!r}, through which "
                    "the stages before it learn."
                )
        return self._check(batch, lambda its: its.engine.binding.training_inputs())

    def _check(self, batch: Batch, needs: Callable[[Link], Sequence[str]]) -> Values:
        inputs: Values = {}
        for its in self._links:
            names = [name for name in needs(its) if name not in its.wires]
            checked = check_batch(its.engine.binding, batch, names)
            inputs |= {its.prefix + name: array for name, array in checked.items()}
        check_counts(inputs)
        return inputs

    def infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        wanted = self._needed(nodes)
        values: Values = {}
        for its in self._links:
            if own := its.own(wanted):
                values |= its.named(its.engine.infer(its.fed(inputs, values), own))
        return self._as_asked(nodes, values)

    def forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        wanted = [self._full_name(name) for name in nodes]
        values: Values = {}
        for its in self._links:
            own = tuple(dict.fromkeys([*its.own(wanted), *its.engine.outputs]))
            values |= its.named(its.engine.forward(its.fed(inputs, values), own))
        # Every stage's outputs, and first, so that one that diverges is noticed and named.
        return values | self._as_asked(nodes, values)

    def backward(self, output_grads: Values, accumulate: bool) -> Values:
        flowing = dict(output_grads)
        leaving: Values = {}
        for its in reversed(self._links):
            given = {name: flowing[its.prefix + name] for name in its.own(flowing)}
            for name, gradient in its.engine.backward(given, accumulate).items():
                if source := its.wires.get(name):
                    flowing[source] = flowing.get(source, 0) + gradient
                else:
                    leaving[name] = leaving.get(name, 0) + gradient
        return leaving

    def _needed(self, nodes: Iterable[str]) -> list[str]:
        """`nodes`, and the outputs through which inference reaches them."""
        wanted = dict.fromkeys(map(self._full_name, nodes))
        for its in reversed(self._links):
            needs = its.engine.binding.inputs_for(its.own(wanted))
            wanted |= dict.fromkeys(its.wires[name] for name in needs if name in its.wires)
        return list(wanted)

    def _as_asked(self, nodes: Iterable[str], values: Values) -> Values:
        return {name: values[self._full_name(name)] for name in nodes if values}

    def _full_name(self, node: str) -> str:
        graphs = {its.prefix: its.engine.binding.graph for its in reversed(self._links)}
        if any(node.startswith(prefix) and bare(node) in graph for prefix, graph in graphs.items()):
            return node
        for prefix, graph in graphs.items():
            if node in graph:
                return prefix + node
        known = (prefix + its.name for prefix, graph in graphs.items() for its in graph.nodes)
        raise ConfigError(f"The chain has no node {node!r}.{did_you_mean(node, known)}")

    def rates(self, optimizer: Optimizer | None) -> list[tuple[Engine, Optimizer, float]]:
        """`optimizer` is for the stages that have none of their own."""
        if optimizer is not None and all(its.stage.optimizer for its in self._links):
            raise ConfigError("fit: every stage has its own optimizer, so leave optimizer= out.")
        rates = []
        for its in self._links:
            own = its.stage.optimizer or (optimizer if its.engine.replicas.trainable else _IDLE)
            if own is None:
                raise ConfigError(
                    f"stage {its.stage.name!r} has no optimizer. Give one to it, or to fit."
                )
            rates += its.engine.rates(own)
        return rates
