"""The order of the forward and backward passes, and the samples behind their gradient.

A replica works with the loss summed over samples. Whoever reads or applies its gradient divides by
`Passes.samples`, and nothing else does.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from session.base.arrays import Array, as_array, as_floats, first_not_finite
from session.errors import ConfigError, DataError, DivergenceError, did_you_mean
from session.graph.op import Shape
from session.runtime.binding import Binding

OutputGrads: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Passes:
    """Keeps the calls in order, and counts the samples behind the gradient."""

    def __init__(self) -> None:
        self._micro_batch = 0
        self.shapes: dict[str, Shape] = {}  # of this rank's results in the last forward pass
        self._is_open = False  # whether that pass awaits backward
        self._thread = threading.current_thread()  # that made the pass
        self.batch_samples = 0
        self.samples = 0
        self.is_waiting = False  # whether the gradient has yet to be applied

    def begin(self, seed: int, step: int) -> tuple[int, ...]:
        """The key of a forward pass's noise. The pass changes nothing until it is accepted."""
        thread, is_unfinished = threading.current_thread(), self._is_open or self.is_waiting
        if is_unfinished and self._thread is not thread and self._thread.is_alive():
            raise ConfigError(
                f"The thread {self._thread.name!r} has begun a training step, which this batch "
                "would spoil. Let it reach its update, or train from one thread."
            )
        self._thread, self._is_open = thread, False
        return seed, step, self._micro_batch

    def accept(self, samples: int) -> None:
        """`samples` counts those of all ranks."""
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

    def note_backward(self, *, added: bool) -> None:
        self.samples = self.batch_samples + (self.samples if added else 0)
        self._is_open, self.is_waiting = False, True

    def end_step(self) -> None:
        self._micro_batch, self._is_open, self.is_waiting = 0, False, False


def check_output_grads(
    binding: Binding, given: OutputGrads | None, shapes: Mapping[str, Shape]
) -> dict[str, Array]:
    names = binding.outputs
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
        if value is None:
            continue
        what = f"output_grads: {name!r}"
        if name not in names:
            raise ConfigError(f"{what} is no output.{did_you_mean(name, names)}")
        if name in binding.objectives:
            raise ConfigError(f"{what} is a loss, which makes its own gradient. Give None for it.")
        gradient = as_floats(as_array(value, what), binding.host_dtype)
        if gradient.shape != shapes[name]:
            raise DataError(f"{what} has shape {gradient.shape}, its output {shapes[name]}.")
        if first_not_finite({name: gradient}):
            raise DivergenceError(f"{what} holds NaN or infinity.")
        checked[name] = checked.get(name, 0) + gradient  # a node listed twice gets the sum
    return checked
