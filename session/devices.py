"""Putting a network on its devices: the one place that knows how many there are."""

from session.backends.select import select_backend
from session.binding import Binding
from session.errors import DeviceError
from session.replica import Replica


def place(binding: Binding) -> Replica:
    """The engine for `binding`, with its parameters still to be written."""
    config = binding.config
    contexts = (config.context,) if isinstance(config.context, str) else config.context
    if len(contexts) > 1:
        raise DeviceError(
            f"context: this version runs on one device, but {len(contexts)} are listed. Give one; "
            "a single 'cpu' uses every core."
        )
    return Replica(
        binding.graph,
        binding.parameter_shapes,
        fixed=binding.fixed,
        input_grads=config.input_grads,
        backend=select_backend(contexts[0], config.backend, config.dtype),
    )
