"""The forward and backward passes of training, in terms of the mean loss.

The engine works with the loss summed over samples. Whoever reads or applies its gradient divides by
`Passes.samples`, and nothing else does.
"""

import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

from session.backends.base import Memory
from session.base.arrays import Array, as_array, as_floats, first_not_finite
from session.errors import ConfigError, DataError, DivergenceError, did_you_mean
from session.graph.op import Shape
from session.parallel.base import Ranks
from session.runtime.binding import Binding
from session.runtime.replicas import Replicas

OutputGrads: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Passes:
    """Keeps the calls in order, and counts the samples behind the gradient."""

    def __init__(self, binding: Binding, replicas: Replicas) -> None:
        self.binding = binding
        self._replicas = replicas
        self._micro_batch = 0
        self._shapes: dict[str, Shape] = {}  # of this rank's results in the last forward pass
        self._is_open = False  # whether that pass awaits backward
        self._thread = threading.current_thread()  # that made the pass
        self.batch_samples = 0
        self.samples = 0
        self.is_waiting = False  # whether the gradient has yet to be applied

    def forward(
        self, inputs: dict[str, Array], nodes: Sequence[str], step: int
    ) -> dict[str, Array]:
        """The values of `nodes`. Nothing changes until `accept` is called."""
        self._begin()
        values = self._replicas.forward(inputs, nodes, self._noise_key(step))
        self._shapes = {name: array.shape for name, array in values.items()}
        return values

    def start_forward(self, inputs: dict[str, Array], nodes: Sequence[str], step: int) -> Memory:
        """`forward`, leaving the values on the device."""
        self._begin()
        return self._replicas.start_forward(inputs, nodes, self._noise_key(step))

    def _begin(self) -> None:
        thread, is_unfinished = threading.current_thread(), self._is_open or self.is_waiting
        if is_unfinished and self._thread is not thread and self._thread.is_alive():
            raise ConfigError(
                f"The thread {self._thread.name!r} has begun a training step, which this batch "
                "would spoil. Let it reach its update, or train from one thread."
            )
        self._thread, self._is_open = thread, False

    def _noise_key(self, step: int) -> tuple[int, ...]:
        return (self.binding.config.seed, step, self._micro_batch)

    def accept(self, samples: int) -> None:
        """`samples` counts those of all ranks."""
        self._replicas.commit_statistics()
        self._micro_batch += 1
        self.batch_samples, self._is_open = samples, True

    def forget_forward(self) -> None:
        """For when parameters change, which makes the saved activations stale."""
        self._is_open = False

    def require_forward(self) -> None:
        if not self._is_open:
            raise ConfigError(
                "backward needs a forward_train of its own, with no change of parameters between."
            )

    def summed(self, output_grads: OutputGrads | None, ranks: Ranks) -> dict[str, Array]:
        """From a user's gradients of the mean loss, this rank's rows of the summed loss's."""
        self.require_forward()
        everyones = [part for part in ranks.gather(self._shapes, "starting backward") if part]
        edges = {n: [0, *accumulate(part[n][0] for part in everyones)] for n in everyones[0]}
        shapes = {name: (edges[name][-1], *shape[1:]) for name, shape in everyones[0].items()}
        given = self._check_output_grads(output_grads, shapes)
        if not given:
            self.require_loss()
        return {
            name: gradient[slice(*edges[name][ranks.rank : ranks.rank + 2])] * self.batch_samples
            for name, gradient in given.items()
            if self._shapes
        }

    def backward(self, output_grads: dict[str, Array], adds: bool) -> dict[str, Array]:
        """Takes and gives this rank's rows of the summed loss's gradients."""
        adding = adds and self.is_waiting
        input_grads = self._replicas.backward(output_grads, accumulate=adding)
        self.samples = self.batch_samples + (self.samples if adding else 0)
        self._is_open, self.is_waiting = False, True
        return input_grads

    def require_loss(self) -> None:
        if not self.binding.objectives:
            raise ConfigError(
                "The network has no loss. End it in one, such as layers.softmax_output, or give "
                "backward the output_grads."
            )

    def mean_gradients(self) -> dict[str, Array]:
        if not self.samples:
            raise ConfigError("There are no gradients yet. Call forward_train and backward first.")
        return {
            name: total / self.samples for name, total in self._replicas.read_gradients().items()
        }

    def end_step(self) -> None:
        self._micro_batch, self._is_open, self.is_waiting = 0, False, False

    def _check_output_grads(
        self, given: OutputGrads | None, shapes: Mapping[str, Shape]
    ) -> dict[str, Array]:
        names = self.binding.outputs
        if isinstance(given, Mapping):
            pairs = list(given.items())
        elif isinstance(given, list | tuple) and len(given) == len(names):
            pairs = list(zip(names, given, strict=True))
        elif given is None:
            pairs = []
        else:
            raise ConfigError(
                f"output_grads: give a list with an array or None for each of {list(names)}, or a "
                "dict by those names."
            )
        checked: dict[str, Array] = {}
        for name, value in pairs:
            if value is not None:  # a node that is listed twice gets the sum
                checked[name] = checked.get(name, 0) + self._check_output_grad(name, value, shapes)
        return checked

    def _check_output_grad(self, name: str, value: object, shapes: Mapping[str, Shape]) -> Array:
        what = f"output_grads: {name!r}"
        if name not in self.binding.outputs:
            raise ConfigError(f"{what} is no output.{did_you_mean(name, self.binding.outputs)}")
        if name in self.binding.objectives:
            raise ConfigError(f"{what} is a loss, which makes its own gradient. Give None for it.")
        gradient = as_floats(as_array(value, what), self.binding.host_dtype)
        if gradient.shape != shapes[name]:
            raise DataError(f"{what} has shape {gradient.shape}, its output {shapes[name]}.")
        if first_not_finite({name: gradient}):
            raise DivergenceError(f"{what} holds NaN or infinity.")
        return gradient
