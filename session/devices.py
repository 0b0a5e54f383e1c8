"""Putting a network on its devices: the one place that knows how many there are."""

import zlib
from collections import Counter

from session.backends.select import select_backend
from session.binding import Binding
from session.errors import ConfigError, DeviceError
from session.parallel.base import Ranks
from session.parallel.replicas import Replicas
from session.replica import Replica


def place(binding: Binding, ranks: Ranks) -> Replicas:
    """The engine for `binding`, with its parameters still to be written."""
    config = binding.config
    contexts = (config.context,) if isinstance(config.context, str) else config.context
    _check_list(contexts)
    if len(contexts) * ranks.size > 1:
        binding.require_separable()
    local = [
        Replica(
            binding.graph,
            binding.parameter_shapes,
            fixed=binding.fixed,
            input_grads=config.input_grads,
            backend=select_backend(
                context,
                config.backend,
                config.dtype,
                tf32=config.tf32,
                cuda_graph=config.cuda_graph,
                local_rank=ranks.local_rank,
            ),
        )
        for context in contexts
    ]
    traits = {
        "number of contexts": len(contexts),
        "dtype": config.dtype,
        "network": zlib.crc32(repr(binding.parameter_shapes).encode()),
        "fixed_params": sorted(binding.fixed),
        "kind of device": zlib.crc32(local[0].gradient_layout().encode()),
    }
    everyones = ranks.gather(traits, "setting up a session")
    for trait in traits:
        if odd := [rank for rank, its in enumerate(everyones) if its[trait] != everyones[0][trait]]:
            raise ConfigError(
                f"Ranks 0 and {odd[0]} differ in their {trait}. The ranks of a job train one "
                "model together, so give them all the same."
            )
    return Replicas(local, ranks, binding.adapting)


def _check_list(contexts: tuple[str, ...]) -> None:
    kinds = {context.partition(":")[0] for context in contexts}
    if len(contexts) > 1 and (len(kinds) > 1 or "auto" in kinds):
        raise DeviceError(
            f"context: the devices of a list must be all 'cpu:N' or all 'gpu:N', not "
            f"{list(contexts)}."
        )
    numbered = Counter(name if ":" in name else f"{name}:0" for name in contexts)
    if repeated := [name for name, uses in numbered.items() if uses > 1]:
        raise DeviceError(f"context: lists {repeated[0]!r} twice. Give each device its own number.")
