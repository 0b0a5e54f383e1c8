"""The forward and backward passes of training, in terms of the mean loss.

The engine works with the loss summed over samples. Whoever reads or applies its gradient divides by
`Passes.samples`, and nothing else does.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from session.arrays import Array, as_array, as_floats, first_not_finite
from session.binding import Binding
from session.errors import ConfigError, DataError, DivergenceError, did_you_mean
from session.replica import Replica

OutputGrads: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Passes:
    """Keeps the calls in order, and counts the samples behind the gradient."""

    def __init__(self, binding: Binding, replica: Replica) -> None:
        self.binding = binding
        self._replica = replica
        self._micro_batch = 0
        self._open: dict[str, Array] | None = None  # the results of a pass that awaits backward
        self.batch_samples = 0
        self.samples = 0
        self.is_waiting = False  # whether the gradient has yet to be applied

    def forward(
        self, inputs: dict[str, Array], nodes: Sequence[str], step: int
    ) -> dict[str, Array]:
        """The values of `nodes`. Nothing changes until `accept` is called with them."""
        self._open = None
        noise_key = (self.binding.config.seed, step, self._micro_batch, 0)  # the last: the replica
        arrays = self._replica.forward(inputs, noise_key=noise_key, outputs=nodes)
        values = dict(zip(nodes, arrays, strict=True))
        if broken := first_not_finite(values):
            raise DivergenceError(
                f"{broken} holds NaN or infinity after {step} updates, so this batch changed "
                "nothing. Start again from good weights with a lower learning rate or clip_norm, "
                "and check the scale of the inputs."
            )
        return values

    def accept(self, samples: int, values: dict[str, Array]) -> None:
        self._replica.commit_statistics()
        self._micro_batch += 1
        self.batch_samples, self._open = samples, values

    def forget_forward(self) -> None:
        """For when parameters change, which makes the saved activations stale."""
        self._open = None

    def backward(self, output_grads: OutputGrads | None, accumulate: bool) -> dict[str, Array]:
        if self._open is None:
            raise ConfigError(
                "backward needs a forward_train of its own, with no change of parameters between."
            )
        samples, given = self.batch_samples, self._check_output_grads(output_grads, self._open)
        if not given:
            self.require_loss()
        adding = accumulate and self.is_waiting
        summed = {name: gradient * samples for name, gradient in given.items()}
        input_grads = self._replica.backward(summed, accumulate=adding)
        self.samples = samples + (self.samples if adding else 0)
        self._open, self.is_waiting = None, True
        return {name: gradient / samples for name, gradient in input_grads.items()}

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
            name: total / self.samples for name, total in self._replica.read_gradients().items()
        }

    def end_step(self) -> None:
        self._micro_batch, self._open, self.is_waiting = 0, None, False

    def _check_output_grads(
        self, given: OutputGrads | None, values: Mapping[str, Array]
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
                checked[name] = checked.get(name, 0) + self._check_output_grad(name, value, values)
        return checked

    def _check_output_grad(self, name: str, value: object, values: Mapping[str, Array]) -> Array:
        what = f"output_grads: {name!r}"
        if name not in self.binding.outputs:
            raise ConfigError(f"{what} is no output.{did_you_mean(name, self.binding.outputs)}")
        if name in self.binding.objectives:
            raise ConfigError(f"{what} is a loss, which makes its own gradient. Give None for it.")
        gradient = as_floats(as_array(value, what), self.binding.config.dtype)
        if gradient.shape != values[name].shape:
            raise DataError(f"{what} has shape {gradient.shape}, its output {values[name].shape}.")
        if first_not_finite({name: gradient}):
            raise DivergenceError(f"{what} holds NaN or infinity.")
        return gradient
