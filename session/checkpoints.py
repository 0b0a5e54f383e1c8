"""A checkpoint: a weights file that also holds the state of training.

Its trailer adds `training` (a `TrainingState`) and, when `fit` wrote it, `loop` (packed state).
Optimizer state is stored as `opt:SLOT:NAME` and the loop's arrays as `state:N`; MXNet passes over
both, because it looks only for `arg:` and `aux:`.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from session.arrays import Array
from session.binding import Binding
from session.errors import WeightsError
from session.formats.container import read_file, write_file
from session.loading import check_values
from session.packing import pack, unpack
from session.rules import some_of
from session.stored import PathLike, Weights, encode_weights, parse_record, weights_of


class TrainingState(BaseModel):
    """How far training has come. `updates` counts each parameter's since its state was zero."""

    step: NonNegativeInt
    last_lr: float
    seed: NonNegativeInt
    optimizer: str | None
    updates: dict[str, NonNegativeInt]


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    training: TrainingState
    slots: dict[str, dict[str, Array]]
    loop: Any = None


def write_checkpoint(path: PathLike, checkpoint: Checkpoint) -> None:
    arrays, trailer = encode_weights(checkpoint.weights)
    for slot, values in checkpoint.slots.items():
        arrays |= {f"opt:{slot}:{name}": value for name, value in values.items()}
    trailer["training"] = checkpoint.training.model_dump()
    if checkpoint.loop is not None:
        trailer["loop"] = pack(checkpoint.loop, arrays, "fit")
    write_file(path, arrays, trailer)


def read_checkpoint(path: PathLike) -> Checkpoint:
    stored, source = read_file(path), str(path)
    trailer = stored.metadata or {}
    if "training" not in trailer:
        raise WeightsError(
            f"{source}: holds weights but no state of training, so it is not a checkpoint. "
            "Read it with load_state."
        )
    slots: dict[str, dict[str, Array]] = {}
    for key, array in stored.arrays.items():
        if key.startswith("opt:"):
            slot, _, name = key.removeprefix("opt:").partition(":")
            slots.setdefault(slot, {})[name] = array
    return Checkpoint(
        weights_of(stored, source),
        parse_record(TrainingState, trailer["training"], source),
        slots,
        unpack(trailer.get("loop"), stored.arrays, source),
    )


def match_checkpoint(
    binding: Binding, checkpoint: Checkpoint, source: str
) -> tuple[dict[str, Array], dict[str, dict[str, Array]]]:
    """The checked parameters and optimizer state, which must be those of this very network."""
    arrays = checkpoint.weights.arrays
    if strangers := sorted(arrays.keys() ^ binding.parameter_shapes.keys()):
        raise WeightsError(
            f"{source}: is a checkpoint of another network: only one of the two has "
            f"{some_of(strangers)}. To take the weights that fit, use load_state."
        )
    values = check_values(binding, arrays, source)
    slots = {slot: check_values(binding, state, source) for slot, state in checkpoint.slots.items()}
    return values, slots
