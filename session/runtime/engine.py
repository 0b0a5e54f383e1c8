"""The training step, and the engine that takes it: one bound network on its devices."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from session.base.arrays import Array, Batch, first_not_finite
from session.errors import ConfigError, DataError, DivergenceError
from session.init import Constant
from session.metrics.meter import Totals
from session.metrics.predictions import Outputs
from session.optim import Optimizer
from session.parallel.base import Ranks
from session.parallel.sharding import Part, own_part
from session.runtime.ahead import RunAhead, divergence
from session.runtime.batches import check_batch
from session.runtime.binding import Binding
from session.runtime.initialization import describe, initial_value, initializer_of
from session.runtime.lock import Lock
from session.runtime.passes import OutputGrads, Passes, check_output_grads
from session.runtime.replicas import Replicas, join, place
from session.runtime.updates import Updater

logger = logging.getLogger(__name__)

Values = dict[str, Array]
_AS_ALLOCATED = Constant(0)


class Trainable(ABC):
    """An engine, or several that feed each other. All ranks make the same calls on it."""

    #: Grows whenever a lone engine's frozen layers may have come to give other results.
    generation = 0

    def __init__(self, ranks: Ranks, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        self.ranks, self.inputs, self.outputs = ranks, inputs, outputs
        self.lock = Lock()

    @property
    @abstractmethod
    def engines(self) -> Mapping[str, "Engine"]:
        """In the order they run, by the prefix of their nodes' names."""

    @abstractmethod
    def check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        """The arrays of `batch` from which inference computes `nodes`."""

    @abstractmethod
    def check_to_train(self, batch: Batch) -> Values: ...

    @abstractmethod
    def infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values: ...

    @abstractmethod
    def forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        """Training's forward pass. It changes nothing until each engine accepts it."""

    @abstractmethod
    def backward(self, output_grads: Values, accumulate: bool) -> Values:
        """Takes and gives this rank's rows of the summed loss's gradients."""

    @abstractmethod
    def as_outputs(self, names: Sequence[str], values: Values) -> Outputs: ...

    @abstractmethod
    def rates(self, optimizer: Optimizer | None) -> list[tuple["Engine", Optimizer, float]]:
        """Each engine's optimizer and the rate of its next update, if nothing forbids that."""

    def run_ahead(self, part: Part, totals: Totals | None) -> bool:
        """Starts `forward_and_count` without waiting for the device, if it can."""
        return False

    def require_loss(self) -> None:
        if not any(engine.binding.objectives for engine in self.engines.values()):
            raise ConfigError(
                "The network has no loss. End it in one, such as layers.softmax_output, or give "
                "a Session's backward the output_grads."
            )

    def train_step(
        self,
        batch: Batch,
        optimizer: Optimizer | None,
        totals: Totals | None,
        *,
        accumulate: bool = False,
        update: bool = True,
    ) -> int:
        """Both passes, and with `update` the optimizer's step. Gives the number of samples."""
        with self.lock:
            rates = self.rates(optimizer) if update else []
            self.require_loss()
            part = own_part(batch, self.check_to_train, self.ranks)
            if not self.run_ahead(part, totals):
                self.forward_and_count(part, totals)
            self.backward({}, accumulate)
            for engine, its_optimizer, lr in rates:
                engine.apply(its_optimizer, lr)
            return part.total

    def forward_and_count(self, part: Part, totals: Totals | None) -> Values:
        """A forward pass, which is counted and accepted if it is finite on all ranks."""
        values = self.forward(part.inputs, self._nodes_for(totals))
        if broken := self.first_broken(values):
            raise DivergenceError(divergence(broken, self.step, "this batch"))
        if totals:
            self._count(totals, part, values)
        for engine in self.engines.values():
            engine.accept(part.total)
        return values

    def update(self, optimizer: Optimizer | None) -> None:
        """The rest of a step that was taken without its update."""
        with self.lock:
            rates = self.rates(optimizer)
            if idle := [name for name, its in self.engines.items() if not its.passes.is_waiting]:
                whose = f" for stage {idle[0].removesuffix('/')!r}" if idle[0] else ""
                raise ConfigError(
                    f"update has no new gradients{whose}. Call forward_train and backward first."
                )
            for engine, its_optimizer, lr in rates:
                engine.apply(its_optimizer, lr)

    def score(self, batches: Iterable[Batch], totals: Totals) -> bool:
        """Counts every batch in inference mode, and tells whether all outputs were finite."""
        finite = []
        for batch in batches:
            with self.lock:
                part, values = self.infer_part(batch, self._nodes_for(totals))
                self._count(totals, part, values)
                finite.append(self.first_broken(values) is None)
        if not finite:
            raise DataError("There is nothing to evaluate: the data gave no batches.")
        return all(finite)

    def infer_part(self, batch: Batch, nodes: tuple[str, ...]) -> tuple[Part, Values]:
        with self.lock:
            part = own_part(batch, partial(self.check_to_infer, nodes), self.ranks)
            return part, self.infer(part.inputs, nodes)

    def first_broken(self, values: Values) -> str | None:
        """The first of `values` that is not finite on some rank."""
        broken = first_not_finite(values)
        own = None if broken is None else (list(values).index(broken), broken)
        found = filter(None, self.ranks.gather(own, "checking outputs"))
        return min(found, default=(0, None))[1]

    def whole(self, values: Values) -> Values:
        """From this rank's rows, those of the whole batch."""
        return join(self.ranks.gather(values, "collecting outputs"))

    def collect(self, read: Callable[["Engine"], Values]) -> Values:
        """What `read` gives for each engine, by the names in the whole model."""
        engines = self.engines.items()
        with self.lock:
            return {prefix + name: x for prefix, its in engines for name, x in read(its).items()}

    def check_finite(self) -> None:
        """Looks at all that training changes."""
        self.refuse_broken(self.collect(lambda engine: engine.read(engine.changing)))

    def refuse_broken(self, params: Values) -> None:
        if broken := first_not_finite(params):
            raise DivergenceError(
                f"{broken} holds NaN or infinity after {self.step} updates, so nothing is saved. "
                "Start again from good weights with a lower learning rate or clip_norm."
            )

    @property
    def step(self) -> int:
        return list(self.engines.values())[-1].updater.step

    def move_to(self, step: int) -> None:
        """Sets the number of updates done, which is where schedules are read."""
        for engine in self.engines.values():
            engine.updater.step = step

    @property
    def is_waiting(self) -> bool:
        """Whether a gradient has yet to be applied."""
        return any(engine.passes.is_waiting for engine in self.engines.values())

    def _nodes_for(self, totals: Totals | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.outputs, *(totals.nodes() if totals else ())]))

    def _count(self, totals: Totals, part: Part, values: Values) -> None:
        own = totals.tally(part.batch, self.as_outputs(self.outputs, values)) if values else {}
        for tallies in self.ranks.gather(own, "adding up metrics"):
            totals.add(tallies)


class Engine(Trainable):
    """Owns a network's replicas, the order of its passes and the optimizer's counts.

    Attributes:
        sources: The initializer or the file that each parameter's values came from.
        info: The `ModelInfo` that is saved with the weights, if there is one.
    """

    def __init__(self, binding: Binding, ranks: Ranks) -> None:
        super().__init__(ranks, binding.graph.inputs, binding.outputs)
        own_seed, names = binding.config.seed, binding.parameter_shapes
        if (seed := ranks.broadcast(own_seed, "setting up a session")) != own_seed:
            binding = binding.changed({"seed": seed})
        self.binding, self.updater = binding, Updater()
        self.info: Any = None
        self._adopt(binding, place(binding, ranks))
        for name in names:  # all at once would be a second copy of the model
            if initializer_of(binding, name) != _AS_ALLOCATED:
                self.replicas.write({name: initial_value(binding, name)})
        self.sources = {name: describe(initializer_of(binding, name)) for name in names}

    @property
    def engines(self) -> Mapping[str, "Engine"]:
        return {"": self}

    @property
    def changing(self) -> tuple[str, ...]:
        """The parameters that training changes."""
        return (*self.replicas.trainable, *self.binding.adapting)

    def check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        names = self.binding.inputs_for(nodes)
        return check_batch(self.binding, batch, names, self.replicas.first.all_finite)

    def check_to_train(self, batch: Batch) -> Values:
        names = self.binding.training_inputs()
        return check_batch(self.binding, batch, names, self.replicas.first.all_finite)

    def infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        self.settle()
        return self.replicas.infer(inputs, nodes)

    def forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        self.settle()
        noise_key = self.passes.begin(self.binding.config.seed, self.step)
        values = self.replicas.forward(inputs, nodes, noise_key)
        self.passes.shapes = {name: array.shape for name, array in values.items()}
        return values

    def run_ahead(self, part: Part, totals: Totals | None) -> bool:
        ahead, objectives = self._ahead, self.binding.objectives
        if ahead is None:
            return False
        groups = totals.by_classifier(self.outputs, objectives) if totals else {}
        if groups is None:
            return False
        ahead.listen(self.updater, self.passes, wait=False)
        noise_key = self.passes.begin(self.binding.config.seed, self.step)
        memory = self.replicas.start_forward(part.inputs, self.outputs, noise_key)
        terms = dict(zip(self.outputs, memory.program.outputs, strict=True))
        ahead.watch(memory, terms, self.updater)
        for name, keys in groups.items():
            assert totals is not None
            counting = totals.counting(ahead.check, objectives[name], terms[name].shape[1], keys)
            counting.add(memory, terms[name], part.inputs[objectives[name].label])
        self.accept(part.total)
        return True

    def accept(self, samples: int) -> None:
        self.replicas.commit_statistics()
        self.passes.accept(samples)

    def summed(self, output_grads: OutputGrads | None) -> Values:
        """From a user's gradients of the mean loss, this rank's rows of the summed loss's."""
        passes, ranks = self.passes, self.ranks
        passes.require_forward()
        everyones = [part for part in ranks.gather(passes.shapes, "starting backward") if part]
        edges = {
            n: [0, *itertools.accumulate(part[n][0] for part in everyones)] for n in everyones[0]
        }
        shapes = {name: (edges[name][-1], *shape[1:]) for name, shape in everyones[0].items()}
        given = check_output_grads(self.binding, output_grads, shapes)
        if not given:
            self.require_loss()
        return {
            name: gradient[slice(*edges[name][ranks.rank : ranks.rank + 2])] * passes.batch_samples
            for name, gradient in given.items()
            if passes.shapes
        }

    def backward(self, output_grads: Values, accumulate: bool) -> Values:
        adds = accumulate and self.passes.is_waiting
        input_grads = self.replicas.backward(output_grads, accumulate=adds)
        self.passes.note_backward(added=adds)
        return input_grads

    def as_outputs(self, names: Sequence[str], values: Values) -> Outputs:
        return Outputs(names, values, self.binding.objectives, self.binding.usual_label)

    def rates(self, optimizer: Optimizer | None) -> list[tuple["Engine", Optimizer, float]]:
        optimizer = cast(Optimizer, optimizer)  # the check refuses all else
        return [(self, optimizer, self.updater.check(optimizer, self.binding))]

    def apply(self, optimizer: Optimizer, lr: float) -> None:
        self.updater.apply(optimizer, lr, self.replicas, self.passes.samples)
        self.passes.end_step()

    def settle(self) -> None:
        """Waits for the steps that ran ahead, and raises if one of them diverged."""
        if self._ahead:
            self._ahead.listen(self.updater, self.passes, wait=True)

    def read(self, names: Iterable[str] | None = None) -> Values:
        self.settle()
        return self.replicas.read(names)

    def write(self, values: Values, source: str) -> None:
        self.settle()
        self.replicas.write(values)
        self.sources |= dict.fromkeys(values, source)
        self.passes.forget_forward()
        self.generation += 1

    def mean_gradients(self) -> Values:
        self.settle()
        if not (samples := self.passes.samples):
            raise ConfigError("There are no gradients yet. Call forward_train and backward first.")
        return {name: total / samples for name, total in self.replicas.read_gradients().items()}

    def rebind(self, binding: Binding) -> None:
        """Takes other settings, and keeps the weights and the state of what stays trainable."""
        self.settle()
        if not binding.runs_like(self.binding):
            replicas = place(binding, self.ranks)
            replicas.write(self.replicas.read())
            self.updater.restore(replicas, self.replicas.first.read_state())
            if self.passes.is_waiting:
                logger.warning("reconfigure drops the gradients that were waiting for an update.")
            self._adopt(binding, replicas)
            self.generation += 1
        self.binding = binding

    def _adopt(self, binding: Binding, replicas: Replicas) -> None:
        self.replicas, self.passes = replicas, Passes()
        # Several replicas must agree on whether to go on, and input gradients go to the host.
        needs_host = replicas.count > 1 or binding.config.input_grads
        check = replicas.first.finite_check
        self._ahead = None if check is None or needs_host else RunAhead(check)
