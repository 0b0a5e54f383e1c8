"""A network and its `Config`, put together and ready to run."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from session.base.arrays import Array, Batch
from session.config import Config
from session.errors import ConfigError
from session.formats.container import StoredFile
from session.graph.symbol import Graph, Symbol
from session.metrics.meter import Meter
from session.metrics.outputs import Outputs
from session.models.model import Model, Values
from session.optim import Optimizer
from session.parallel import ranks
from session.runtime.ahead import RunAhead
from session.runtime.batches import check_batch
from session.runtime.binding import Binding
from session.runtime.initialization import describe, first_value, initializer_of
from session.runtime.lock import Turn, in_turn
from session.runtime.passes import OutputGrads, Passes
from session.runtime.plan import Plan, make_plan
from session.runtime.replica import Replica
from session.runtime.replicas import place
from session.runtime.updates import Updater, rule_of
from session.weights.checkpoints import (
    Checkpoint,
    TrainingState,
    decode_checkpoint,
    encode_checkpoint,
    match_checkpoint,
)
from session.weights.info import ModelInfo
from session.weights.matching import LoadReport, check_values, load_arrays
from session.weights.stored import (
    PathLike,
    Weights,
    config_of,
    graph_of,
    read_shared,
    save_weights,
    weights_of,
)

logger = logging.getLogger(__name__)


class Session(Model):
    """Holds a network's parameters, and trains and runs it.

    The loss is the mean over the batch, and several losses add up. Arrays go in and come out as
    NumPy copies. A call that is refused changes nothing. Under `mpiexec` a session spans
    all ranks: each makes the same calls with the same batches, and gets the same results.

    Attributes:
        info: What is saved with the weights. Loading a file that fills the whole network sets it.
    """

    def __init__(self, net: Symbol | Sequence[Symbol], config: Config) -> None:
        binding = Binding(Graph.of(net), config)
        self._ranks = ranks()
        if (seed := self._ranks.broadcast(config.seed, "setting up a session")) != config.seed:
            binding = binding.changed({"seed": seed})
        names = binding.parameter_shapes
        self.info: ModelInfo | None = None
        self._binding = binding
        self._replicas = place(binding, self._ranks)
        self._replicas.write({name: first_value(binding, name) for name in names})
        self._passes = Passes(binding, self._replicas)
        self._updater = Updater()
        self._ahead = RunAhead()
        self._turn = Turn()
        self._sources = {name: describe(initializer_of(binding, name)) for name in names}
        self._generation = 0  # grows whenever frozen layers may have come to give other results

    @property
    def config(self) -> Config:
        """The settings in force. `reconfigure` changes them."""
        return self._binding.config

    @property
    def step(self) -> int:
        """The number of updates done."""
        return self._updater.step

    @property
    def last_lr(self) -> float:
        """The rate of the last update, before any group's scale; 0 before the first."""
        return self._updater.last_lr

    @in_turn
    def fit_and_eval(self, optimizer: Optimizer, batch: Batch, meter: Meter | None = None) -> None:
        """One update. `meter` sees the outputs from before it."""
        lr = self._updater.check(optimizer, self._binding)
        self._learn(batch, meter, accumulate=False)
        self._apply(optimizer, lr)

    @in_turn
    def backward(
        self, output_grads: OutputGrads | None = None, accumulate: bool = False
    ) -> dict[str, Array]:
        """Works out the gradients of the last `forward_train`, and gives those of `input_grads`.

        `output_grads` has, by position or by name, the gradient of the batch's mean loss for each
        output that is not itself a loss. With `accumulate`, the next update uses the mean over
        all samples since the last one.
        """
        summed = self._passes.summed(output_grads, self._ranks)
        input_grads = self._whole(self._passes.backward(summed, accumulate))
        return {name: total / self._passes.batch_samples for name, total in input_grads.items()}

    @in_turn
    def update(self, optimizer: Optimizer) -> None:
        """Applies the gradients of `backward`."""
        lr = self._updater.check(optimizer, self._binding)
        if not self._passes.is_waiting:
            raise ConfigError("update has no new gradients. Call forward_train and backward first.")
        self._apply(optimizer, lr)

    @in_turn
    def get_params(self) -> dict[str, Array]:
        """Every parameter, running statistics included, in MXNet's layouts."""
        self._ahead.settle(self)
        return self._replicas.read()

    @in_turn
    def set_params(self, mapping: Mapping[str, Any]) -> None:
        """Replaces the parameters that `mapping` names, fixed ones too."""
        self._write(check_values(self._binding, mapping, "set_params"), "set_params")

    @in_turn
    def get_grads(self) -> dict[str, Array]:
        """The gradient of the mean loss for each trainable parameter, before clipping and decay."""
        self._ahead.settle(self)
        return self._passes.mean_gradients()

    @in_turn
    def load_state(self, path: PathLike, skip: Iterable[str] = ()) -> LoadReport:
        """Loads every parameter outside the name rules in `skip`, or else none."""
        weights = weights_of(read_shared(path, self._ranks), str(path))
        report = load_arrays(self, weights.arrays, skip=skip, source=str(path))
        if weights.info is not None and not report.fresh:
            self.info = weights.info
        return report

    @in_turn
    def save_state(self, path: PathLike, info: ModelInfo | None = None) -> None:
        """Writes the weights, the graph and `info`, which is `self.info` unless given."""
        weights = self._weights(self.info if info is None else info)
        if self._ranks.rank == 0:
            save_weights(path, weights)

    @classmethod
    def load(cls, path: PathLike, **config: Any) -> Self:
        """A session from a file of `save_state`, or from MXNet's with its symbol JSON beside it.

        Keywords are fields of `Config`. MXNet's files need `data`, as they hold no input shape.
        """
        weights = weights_of(read_shared(path, ranks()), str(path))
        graph = graph_of(weights, path)
        session = cls(graph.outputs, config_of(weights, graph, path, config))
        load_arrays(session, weights.arrays, source=str(path))
        session.info = weights.info
        return session

    @in_turn
    def reconfigure(self, /, **changes: Any) -> Self:
        """Changes fields of the `Config` in place, and gives this session.

        Weights and step stay, and so does the optimizer's state for what stays trainable.
        """
        self._rebind(self._binding.changed(changes))
        return self

    @in_turn
    def plan(self, optimizer: Optimizer | None = None) -> Plan:
        """Describes a step without running or compiling it. `optimizer` adds its state's memory."""
        slots = 0
        if optimizer is not None:
            self._updater.check(optimizer, self._binding)
            slots = len(rule_of(optimizer).slots)
        return make_plan(self._binding, self._replica, self._sources, slots)

    @property
    def _replica(self) -> Replica:
        """This process's first device, which stands for all in plans and profiles."""
        return self._replicas.first

    @property
    def _sessions(self) -> Mapping[str, "Session"]:
        return {"": self}

    @property
    def _input_names(self) -> tuple[str, ...]:
        return self._binding.graph.inputs

    @property
    def _output_names(self) -> tuple[str, ...]:
        return self._binding.outputs

    def _outputs(self, names: Sequence[str], values: Values) -> Outputs:
        return Outputs(names, values, self._binding.objectives, self._binding.usual_label)

    def _check_to_infer(self, nodes: tuple[str, ...], batch: Batch) -> Values:
        return check_batch(self._binding, batch, self._binding.inputs_for(nodes))

    def _check_to_train(self, batch: Batch) -> Values:
        return check_batch(self._binding, batch, self._binding.training_inputs())

    def _infer(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        self._ahead.settle(self)
        return self._replicas.infer(inputs, nodes)

    def _forward(self, inputs: Values, nodes: tuple[str, ...]) -> Values:
        self._ahead.settle(self)
        return self._passes.forward(inputs, nodes, self.step)

    def _learn_ahead(self, batch: Batch, meter: Meter | None, accumulate: bool) -> int | None:
        return self._ahead.learn(self, batch, meter, accumulate)

    def _backward(self, *, accumulate: bool) -> None:
        self._passes.backward({}, accumulate)

    def _require_loss(self) -> None:
        self._passes.require_loss()

    def _check_optimizer(self, optimizer: Optimizer | None) -> None:
        if optimizer is None:
            raise ConfigError("fit: a Session needs optimizer=, such as optim.SGD(0.1).")
        self._updater.check(optimizer, self._binding)

    def _update(self, optimizer: Optimizer | None) -> None:
        assert optimizer is not None
        self.update(optimizer)

    def _apply(self, optimizer: Optimizer, lr: float) -> None:
        self._updater.apply(optimizer, lr, self._replicas, self._passes.samples)
        self._passes.end_step()

    def _write(self, values: Mapping[str, Array], source: str) -> None:
        self._ahead.settle(self)
        self._replicas.write(dict(values))
        self._sources |= dict.fromkeys(values, source)
        self._passes.forget_forward()
        self._generation += 1

    def _rebind(self, binding: Binding) -> None:
        self._ahead.settle(self)
        if binding.runs_like(self._binding):
            self._binding = self._passes.binding = binding
            return
        replicas = place(binding, self._ranks)
        replicas.write(self._replicas.read())
        self._updater.restore(replicas, self._replica.read_state())
        if self._passes.is_waiting:
            logger.warning("reconfigure drops the gradients that were waiting for an update.")
        self._binding, self._replicas, self._passes = binding, replicas, Passes(binding, replicas)
        self._generation += 1

    def _weights(self, info: ModelInfo | None) -> Weights:
        self._refuse_broken(params := self.get_params())
        return Weights(params, self._binding.graph, info, self.config.data)

    @in_turn
    def _checkpoint(self) -> StoredFile:
        self._ahead.settle(self)
        if self._passes.is_waiting:
            logger.warning("A checkpoint leaves out the gradients that wait for an update.")
        updater = self._updater
        training = TrainingState(
            step=updater.step,
            last_lr=updater.last_lr,
            seed=self.config.seed,
            optimizer=updater.kind,
            updates=updater.updates,
            replicas=self._replicas.count,
        )
        weights, slots = self._weights(self.info), self._replica.read_state()
        own = self._replicas.statistics.by_replica()
        return encode_checkpoint(Checkpoint(weights, training, slots, own))

    @in_turn
    def _restore(self, stored: StoredFile, source: str, fixed_rules: Sequence[str] | None) -> None:
        self._resume(*self._match(stored, source, fixed_rules), source)

    def _match(
        self, stored: StoredFile, source: str, fixed_rules: Sequence[str] | None
    ) -> tuple[Binding, Checkpoint]:
        """All that can go wrong with a checkpoint goes wrong here, before anything changes."""
        checkpoint = decode_checkpoint(stored, source)
        rules = self.config.fixed_params if fixed_rules is None else fixed_rules
        binding = self._binding.changed({"seed": checkpoint.training.seed, "fixed_params": rules})
        return binding, match_checkpoint(binding, checkpoint, source)

    def _resume(self, binding: Binding, checkpoint: Checkpoint, source: str) -> None:
        state = checkpoint.training
        self._rebind(binding)
        self._write(checkpoint.weights.arrays, source)
        if state.replicas == self._replicas.count:
            self._replicas.statistics.restore(checkpoint.statistics)
        else:
            logger.warning(
                "%s comes from %d replicas and this run has %d, so it will not repeat bit for bit.",
                *(source, state.replicas, self._replicas.count),
            )
        self._passes = Passes(binding, self._replicas)
        self._updater = Updater(state.step, state.last_lr, state.optimizer, state.updates)
        self._updater.restore(self._replicas, checkpoint.slots)
        self.info = checkpoint.weights.info or self.info
