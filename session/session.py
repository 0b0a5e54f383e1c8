"""A network and its `Config`, put together and ready to run."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from session.arrays import Array, Batch, first_not_finite
from session.batches import check_batch
from session.binding import Binding
from session.checkpoints import (
    Checkpoint,
    TrainingState,
    match_checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from session.config import Config
from session.devices import place
from session.errors import ConfigError, DivergenceError
from session.first_values import describe, first_value, initializer_of
from session.graph.symbol import Graph, Symbol
from session.info import ModelInfo
from session.loading import LoadReport, check_values, load_arrays
from session.meter import Meter
from session.opening import config_of, graph_of
from session.optim import Optimizer
from session.outputs import Outputs
from session.passes import OutputGrads, Passes
from session.plan import Plan, make_plan
from session.stored import PathLike, Weights, read_weights, save_weights
from session.updates import Updater, rule_of

logger = logging.getLogger(__name__)


class Session:
    """Holds a network's parameters, and trains and runs it.

    The loss is the mean over the batch, and several losses add up. Arrays go in and come out as
    NumPy copies. A call that is refused changes nothing.

    Attributes:
        info: What is saved with the weights. Loading a file that fills the whole network sets it.
    """

    def __init__(self, net: Symbol | Sequence[Symbol], config: Config) -> None:
        binding = Binding(Graph.of(net), config)
        names = binding.parameter_shapes
        self.info: ModelInfo | None = None
        self._binding = binding
        self._replica = place(binding)
        self._replica.write({name: first_value(binding, name) for name in names})
        self._passes = Passes(binding, self._replica)
        self._updater = Updater()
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

    def fit_and_eval(self, optimizer: Optimizer, batch: Batch, meter: Meter | None = None) -> None:
        """One update. `meter` sees the outputs from before it."""
        lr = self._updater.check(optimizer, self._binding)
        self._learn(batch, meter, accumulate=False)
        self._apply(optimizer, lr)

    def forward_only(self, batch: Batch, outputs: Sequence[str] | None = None) -> list[Array]:
        """The network's outputs in inference mode, or those of the nodes named. Needs no label."""
        nodes = [outputs] if isinstance(outputs, str) else outputs
        names = self._binding.outputs if nodes is None else tuple(nodes)
        return self._outputs(names, self._infer(batch, tuple(dict.fromkeys(names))))

    def forward_train(self, batch: Batch) -> list[Array]:
        """The outputs in training mode. It moves the running statistics."""
        return self._forward(batch, None)

    def backward(
        self, output_grads: OutputGrads | None = None, accumulate: bool = False
    ) -> dict[str, Array]:
        """Works out the gradients of the last `forward_train`, and gives those of `input_grads`.

        `output_grads` has, by position or by name, the gradient of the batch's mean loss for each
        output that is not itself a loss. With `accumulate`, the next update uses the mean over
        all samples since the last one.
        """
        return self._passes.backward(output_grads, accumulate)

    def update(self, optimizer: Optimizer) -> None:
        """Applies the gradients of `backward`."""
        lr = self._updater.check(optimizer, self._binding)
        if not self._passes.is_waiting:
            raise ConfigError("update has no new gradients. Call forward_train and backward first.")
        self._apply(optimizer, lr)

    def get_params(self) -> dict[str, Array]:
        """Every parameter, running statistics included, in MXNet's layouts."""
        return self._replica.read()

    def set_params(self, mapping: Mapping[str, Any]) -> None:
        """Replaces the parameters that `mapping` names, fixed ones too."""
        self._write(check_values(self._binding, mapping, "set_params"), "set_params")

    def get_grads(self) -> dict[str, Array]:
        """The gradient of the mean loss for each trainable parameter, before clipping and decay."""
        return self._passes.mean_gradients()

    def load_state(self, path: PathLike, skip: Iterable[str] = ()) -> LoadReport:
        """Loads every parameter outside the name rules in `skip`, or else none."""
        weights = read_weights(path)
        report = load_arrays(self, weights.arrays, skip=skip, source=str(path))
        if weights.info is not None and not report.fresh:
            self.info = weights.info
        return report

    def save_state(self, path: PathLike, info: ModelInfo | None = None) -> None:
        """Writes the weights, the graph and `info`, which is `self.info` unless given."""
        save_weights(path, self._weights(self.info if info is None else info))

    @classmethod
    def load(cls, path: PathLike, **config: Any) -> Self:
        """A session from a file of `save_state`, or from MXNet's with its symbol JSON beside it.

        Keywords are fields of `Config`. MXNet's files need `data`, as they hold no input shape.
        """
        weights = read_weights(path)
        graph = graph_of(weights, path)
        session = cls(graph.outputs, config_of(weights, graph, path, config))
        load_arrays(session, weights.arrays, source=str(path))
        session.info = weights.info
        return session

    def save_checkpoint(self, path: PathLike) -> None:
        """Writes what `save_state` does, with the optimizer's state, the step and the seed."""
        write_checkpoint(path, self._checkpoint())

    def load_checkpoint(self, path: PathLike) -> None:
        """Goes back to the state of `save_checkpoint`, so that training continues exactly."""
        self._restore(read_checkpoint(path), str(path))

    def reconfigure(self, **changes: Any) -> Self:
        """Changes fields of the `Config` in place, and gives this session.

        Weights and step stay, and so does the optimizer's state for what stays trainable.
        """
        self._rebind(self._binding.changed(changes))
        return self

    def plan(self, optimizer: Optimizer | None = None) -> Plan:
        """Describes a step without running or compiling it. `optimizer` adds its state's memory."""
        slots = 0
        if optimizer is not None:
            self._updater.check(optimizer, self._binding)
            slots = len(rule_of(optimizer).slots)
        return make_plan(self._binding, self._replica, self._sources, slots)

    # `fit` and `evaluate` use the methods below too.

    def _outputs(self, names: Sequence[str], values: Mapping[str, Array]) -> Outputs:
        return Outputs(names, values, self._binding.objectives, self._binding.usual_label)

    def _infer(self, batch: Batch, nodes: tuple[str, ...]) -> dict[str, Array]:
        inputs = check_batch(self._binding, batch, self._binding.inputs_for(nodes))
        return dict(zip(nodes, self._replica.infer(inputs, nodes), strict=True))

    def _score(self, batch: Batch, meter: Meter) -> bool:
        """Counts `batch` in inference mode, and tells whether its outputs were finite."""
        values = self._infer(batch, self._binding.with_outputs(meter._nodes()))
        meter.update(batch, self._outputs(self._binding.outputs, values))
        return first_not_finite(values) is None

    def _forward(self, batch: Batch, meter: Meter | None) -> Outputs:
        inputs = check_batch(self._binding, batch, self._binding.training_inputs())
        nodes = self._binding.with_outputs(meter._nodes() if meter else ())
        values = self._passes.forward(inputs, nodes, self.step)
        outputs = self._outputs(self._binding.outputs, values)
        if meter:
            meter.update(batch, outputs)
        self._passes.accept(len(next(iter(inputs.values()))), values)
        return outputs

    def _learn(self, batch: Batch, meter: Meter | None, *, accumulate: bool) -> int:
        """Both passes. Gives the number of samples in `batch`."""
        if not isinstance(meter, Meter | None):
            raise ConfigError(f"meter must be a metrics.Meter, not {meter!r}. Wrap it in one.")
        self._passes.require_loss()
        self._forward(batch, meter)
        self._passes.backward(None, accumulate)
        return self._passes.batch_samples

    def _apply(self, optimizer: Optimizer, lr: float) -> None:
        self._updater.apply(optimizer, lr, self._replica, self._passes.samples)
        self._passes.end_step()

    def _write(self, values: Mapping[str, Array], source: str) -> None:
        self._replica.write(values)
        self._sources |= dict.fromkeys(values, source)
        self._passes.forget_forward()
        self._generation += 1

    def _rebind(self, binding: Binding) -> None:
        if binding.runs_like(self._binding):
            self._binding = self._passes.binding = binding
            return
        replica = place(binding)
        replica.write(self._replica.read())
        self._updater.restore(replica, self._replica.read_state())
        if self._passes.is_waiting:
            logger.warning("reconfigure drops the gradients that were waiting for an update.")
        self._binding, self._replica, self._passes = binding, replica, Passes(binding, replica)
        self._generation += 1

    def _check_finite(self, params: Mapping[str, Array] | None = None) -> None:
        """Looks at `params`, or else at all that training changes."""
        if params is None:
            params = self._replica.read([*self._replica.trainable, *self._binding.adapting])
        if broken := first_not_finite(params):
            raise DivergenceError(
                f"{broken} holds NaN or infinity after {self.step} updates, so nothing is saved. "
                "Start again from good weights with a lower learning rate or clip_norm."
            )

    def _weights(self, info: ModelInfo | None) -> Weights:
        self._check_finite(params := self.get_params())
        return Weights(params, self._binding.graph, info, self.config.data)

    def _checkpoint(self) -> Checkpoint:
        if self._passes.is_waiting:
            logger.warning("A checkpoint leaves out the gradients that wait for an update.")
        updater = self._updater
        training = TrainingState(
            step=updater.step,
            last_lr=updater.last_lr,
            seed=self.config.seed,
            optimizer=updater.kind,
            updates=updater.updates,
        )
        return Checkpoint(self._weights(self.info), training, self._replica.read_state())

    def _restore(self, checkpoint: Checkpoint, source: str, **changes: Any) -> None:
        state = checkpoint.training
        binding = self._binding.changed({"seed": state.seed, **changes})
        values, slots = match_checkpoint(binding, checkpoint, source)
        self._rebind(binding)
        self._write(values, source)
        self._passes = Passes(binding, self._replica)
        self._updater = Updater(state.step, state.last_lr, state.optimizer, state.updates)
        self._updater.restore(self._replica, slots)
        self.info = checkpoint.weights.info or self.info
