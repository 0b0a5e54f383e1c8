"""A model whose stages feed each other."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from session.base.arrays import Batch
from session.base.checks import require_mapping, require_path
from session.errors import ConfigError, did_you_mean
from session.formats.container import StoredFile
from session.metrics.meter import Meter
from session.metrics.outputs import Outputs
from session.models.model import Model, Values
from session.models.session import Session
from session.models.stage import Link, Stage, bare, link
from session.optim import SGD, Optimizer
from session.parallel import ranks
from session.runtime.batches import check_batch, check_counts
from session.runtime.lock import Turn, in_turn
from session.weights.checkpoints import join_stages, split_stages
from session.weights.matching import LoadReport, check_values, match_arrays
from session.weights.stored import PathLike, read_shared, weights_of

#: Counts the steps of a stage that has nothing to learn.
_IDLE = SGD(0.0)


class Chain(Model):
    """Runs its stages in order, and passes gradients back through them.

    Its outputs are the last stage's, and the losses of all stages add up. A node is called
    `STAGE/NAME`, or `NAME` alone for the last stage that has one. `chain["STAGE"]` is a stage's
    `Session`. A call that is refused changes no stage.
    """

    def __init__(self, stages: Iterable[Stage]) -> None:
        listed = list(stages) if isinstance(stages, Iterable) else []
        if not listed or not all(isinstance(stage, Stage) for stage in listed):
            raise ConfigError(f"A Chain takes a list of one Stage or more, not {stages!r:.80}.")
        if len({stage.name.casefold() for stage in listed}) < len(listed):
            names = [stage.name for stage in listed]
            raise ConfigError(f"Each stage needs a name of its own, but they are {names}.")
        self._ranks = ranks()
        self._links: list[Link] = []
        for stage in listed:
            self._links.append(link(stage, self._links))
        self._by_name = {its.stage.name: its.session for its in self._links}
        self._turn = Turn()
        for session in self._by_name.values():  # which can be used apart, through `chain[NAME]`
            session._turn = self._turn

    def __getitem__(self, name: str) -> Session:
        if name not in self._by_name:
            hint = did_you_mean(str(name), self._by_name)
            raise ConfigError(f"The chain has no stage {name!r}.{hint}")
        return self._by_name[name]

    @property
    def stages(self) -> tuple[Stage, ...]:
        """As they were given."""
        return tuple(its.stage for its in self._links)

    @property
    def step(self) -> int:
        """The number of updates done."""
        return self._links[-1].session.step

    @property
    def last_lr(self) -> float:
        """That of the last stage that learns. `chain["STAGE"].last_lr` gives another's."""
        sessions = list(self._by_name.values())
        return ([its for its in sessions if its._replicas.trainable] or sessions)[-1].last_lr

    @in_turn
    def fit_and_eval(self, batch: Batch, meter: Meter | None = None) -> None:
        """One update of every stage. `meter` sees the outputs from before it."""
        self._check_optimizer(None)
        self._learn(batch, meter, accumulate=False)
        self._update(None)

    @in_turn
    def backward(self, accumulate: bool = False) -> Values:
        """Works out every stage's gradients for the last `forward_train`.

        It gives those of the batch's inputs that a stage names in `input_grads`.
        """
        self._require_loss()
        for session in self._by_name.values():
            session._passes.require_forward()
        totals = self._whole(self._flow_back(accumulate))
        samples = self._links[0].session._passes.batch_samples
        return {name: total / samples for name, total in totals.items()}

    def update(self) -> None:
        """Applies the gradients of `backward`, each stage with its own optimizer."""
        self._update(None)

    @in_turn
    def get_params(self) -> dict[str, Values]:
        """Every parameter, by stage and name."""
        return {name: session.get_params() for name, session in self._by_name.items()}

    @in_turn
    def set_params(self, mapping: Mapping[str, Mapping[str, Any]]) -> None:
        """Replaces the parameters that `mapping` names, by stage and name."""
        require_mapping("set_params", mapping)
        checked = {
            name: check_values(self[name]._binding, values, f"set_params, stage {name!r}")
            for name, values in mapping.items()
        }
        for name, values in checked.items():
            self[name]._write(values, "set_params")

    @in_turn
    def get_grads(self) -> dict[str, Values]:
        """The gradients of the mean loss, by stage and name."""
        return {name: session.get_grads() for name, session in self._by_name.items()}

    @in_turn
    def save_state(self, prefix: PathLike, epoch: int) -> None:
        """Writes each stage's weights and graph, as `PREFIX-STAGE-0001.params` for epoch 1."""
        self._check_finite()
        for name, session in self._by_name.items():
            session.save_state(_stage_file(prefix, name, epoch))

    @in_turn
    def load_state(self, prefix: PathLike, epoch: int) -> dict[str, LoadReport]:
        """Loads the files of `save_state`, or MXNet's under those names, and reports by stage."""
        matched = {}
        for name, session in self._by_name.items():
            path = _stage_file(prefix, name, epoch)
            weights = weights_of(read_shared(path, self._ranks), str(path))
            matched[name] = match_arrays(session._binding, weights.arrays, source=str(path))
        for name, (values, report) in matched.items():
            self[name]._write(values, report.source)
        return {name: report for name, (_, report) in matched.items()}

    @property
    def _sessions(self) -> Mapping[str, Session]:
        return {its.prefix: its.session for its in self._links}

    @property
    def _input_names(self) -> tuple[str, ...]:
        inputs = ((n, its) for its in self._links for n in its.session._input_names)
        return tuple(dict.fromkeys(name for name, its in inputs if name not in its.wires))

    @property
    def _output_names(self) -> tuple[str, ...]:
        last = self._links[-1]
        return tuple(last.prefix + name for name in last.session._output_names)

    def _outputs(self, names: Sequence[str], values: Values) -> Outputs:
        objectives = {
            its.prefix + name: objective
            for its in self._links
            for name, objective in its.session._binding.objectives.items()
        }
        asked = {n: objectives[full] for n in values if (full := self._full_name(n)) in objectives}
        labels = {objective.label for objective in objectives.values()} or {"y"}
        return Outputs(names, values, asked, labels.pop() if len(labels) == 1 else None)

    def _check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        wanted = self._needed(nodes)
        return self._check(batch, lambda its: its.session._binding.inputs_for(its.own(wanted)))

    def _check_to_train(self, batch: Batch) -> Values:
        for its in self._links:
            if cut := [name for name in its.wires if name not in its.session.config.input_grads]:
                raise ConfigError(
                    f"stage {its.stage.name!r}: input_grads must keep {cut[0]!r}, through which "
                    "the stages before it learn."
                )
        return self._check(batch, lambda its: its.session._binding.training_inputs())

    def _check(self, batch: Batch, needs: Callable[[Link], Sequence[str]]) -> Values:
        inputs: Values = {}
        for its in self._links:
            names = [name for name in needs(its) if name not in its.wires]
            checked = check_batch(its.session._binding, batch, names)
            inputs |= {its.prefix + name: array for name, array in checked.items()}
        check_counts(inputs)
        return inputs

    def _infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        wanted = self._needed(nodes)
        values: Values = {}
        for its in self._links:
            if own := its.own(wanted):
                values |= its.named(its.session._infer(its.fed(inputs, values), own))
        return self._as_asked(nodes, values)

    def _forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        wanted = [self._full_name(name) for name in nodes]
        values: Values = {}
        for its in self._links:
            own = tuple(dict.fromkeys([*its.own(wanted), *its.session._output_names]))
            values |= its.named(its.session._forward(its.fed(inputs, values), own))
        # Every stage's outputs, and first, so that one that diverges is noticed and named.
        return values | self._as_asked(nodes, values)

    def _backward(self, *, accumulate: bool) -> None:
        self._flow_back(accumulate)

    def _flow_back(self, accumulate: bool) -> Values:
        """Gives this rank's rows of the summed loss's gradients for the batch's own inputs."""
        flowing: Values = {}
        leaving: Values = {}
        for its in reversed(self._links):
            given = {name: flowing[its.prefix + name] for name in its.own(flowing)}
            for name, gradient in its.session._passes.backward(given, accumulate).items():
                if source := its.wires.get(name):
                    flowing[source] = flowing.get(source, 0) + gradient
                else:
                    leaving[name] = leaving.get(name, 0) + gradient
        return leaving

    def _needed(self, nodes: Iterable[str]) -> list[str]:
        """`nodes`, and the outputs through which inference reaches them."""
        wanted = dict.fromkeys(map(self._full_name, nodes))
        for its in reversed(self._links):
            needs = its.session._binding.inputs_for(its.own(wanted))
            wanted |= dict.fromkeys(its.wires[name] for name in needs if name in its.wires)
        return list(wanted)

    def _as_asked(self, nodes: Iterable[str], values: Values) -> Values:
        return {name: values[self._full_name(name)] for name in nodes if values}

    def _full_name(self, node: str) -> str:
        graphs = {its.prefix: its.session._binding.graph for its in reversed(self._links)}
        if any(node.startswith(prefix) and bare(node) in graph for prefix, graph in graphs.items()):
            return node
        for prefix, graph in graphs.items():
            if node in graph:
                return prefix + node
        known = (prefix + its.name for prefix, graph in graphs.items() for its in graph.nodes)
        raise ConfigError(f"The chain has no node {node!r}.{did_you_mean(node, known)}")

    def _require_loss(self) -> None:
        if not any(session._binding.objectives for session in self._by_name.values()):
            raise ConfigError(
                "The chain has no loss. End it in one, such as layers.softmax_output."
            )

    def _optimizers(self, shared: Optimizer | None) -> list[tuple[Session, Optimizer]]:
        if shared is not None and all(stage.optimizer for stage in self.stages):
            raise ConfigError("fit: every stage has its own optimizer, so leave optimizer= out.")
        pairs = []
        for its in self._links:
            optimizer = its.stage.optimizer or (
                shared if its.session._replicas.trainable else _IDLE
            )
            if optimizer is None:
                raise ConfigError(
                    f"stage {its.stage.name!r} has no optimizer. Give one to it, or to fit."
                )
            its.session._check_optimizer(optimizer)
            pairs.append((its.session, optimizer))
        return pairs

    def _check_optimizer(self, optimizer: Optimizer | None) -> None:
        self._optimizers(optimizer)

    @in_turn
    def _update(self, optimizer: Optimizer | None) -> None:
        pairs = self._optimizers(optimizer)
        if idle := [name for name, its in self._by_name.items() if not its._passes.is_waiting]:
            raise ConfigError(
                f"update has no new gradients for stage {idle[0]!r}. Call the chain's "
                "forward_train and backward first."
            )
        for session, own in pairs:
            session.update(own)

    @in_turn
    def _checkpoint(self) -> StoredFile:
        return join_stages({name: its._checkpoint() for name, its in self._by_name.items()})

    @in_turn
    def _restore(self, stored: StoredFile, source: str, fixed_rules: Sequence[str] | None) -> None:
        parts, matched = split_stages(stored, self._by_name, source), []
        for its in self._links:
            rules = None if fixed_rules is None else its.own(fixed_rules)
            where = f"{source}, stage {its.stage.name!r}"
            matched.append(its.session._match(parts[its.stage.name], where, rules))
        for its, (binding, checkpoint) in zip(self._links, matched, strict=True):
            its.session._resume(binding, checkpoint, source)


def _stage_file(prefix: PathLike, stage: str, epoch: int) -> Path:
    require_path(prefix)
    if not isinstance(epoch, Integral) or epoch < 0:
        raise ConfigError(f"epoch must be a whole number from 0, not {epoch!r}.")
    return Path(f"{os.fspath(prefix)}-{stage}-{epoch:04d}.params")
