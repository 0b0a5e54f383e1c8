"""A checkpoint: a weights file that also holds the state of training.

Its trailer adds `training` (a `TrainingState`) and, when `fit` wrote it, `loop` (packed state).
Optimizer state is stored as `opt:SLOT:NAME`, the running statistics of each of several replicas as
`replica:N:NAME`, and the loop's arrays as `state:N`. MXNet passes over them, because it looks only
for `arg:` and `aux:`.

A chain's checkpoint has each stage's keys behind `STAGE/`, and each stage's trailer in `stages`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from session.base.arrays import Array
from session.base.patterns import some_of
from session.errors import WeightsError
from session.formats.container import StoredFile
from session.runtime.binding import Binding
from session.weights.matching import check_values
from session.weights.stored import Count, Weights, encode_weights, parse_record, weights_of


class TrainingState(BaseModel):
    """How far training has come. `updates` counts each parameter's since its state was zero."""

    step: Count
    last_lr: float
    seed: NonNegativeInt
    optimizer: str | None
    updates: dict[str, Count]
    replicas: PositiveInt = 1


class _ChainTrailer(BaseModel):
    stages: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    training: TrainingState
    slots: dict[str, dict[str, Array]]
    statistics: dict[int, dict[str, Array]]


def encode_checkpoint(checkpoint: Checkpoint) -> StoredFile:
    arrays, trailer = encode_weights(checkpoint.weights)
    for slot, values in checkpoint.slots.items():
        arrays |= {f"opt:{slot}:{name}": value for name, value in values.items()}
    for number, values in checkpoint.statistics.items():
        arrays |= {f"replica:{number}:{name}": value for name, value in values.items()}
    return StoredFile(arrays, trailer | {"training": checkpoint.training.model_dump()})


def decode_checkpoint(stored: StoredFile, source: str) -> Checkpoint:
    trailer = stored.metadata or {}
    if "training" not in trailer and "stages" not in trailer:
        raise WeightsError(
            f"{source}: holds weights but no state of training, so it is not a checkpoint. "
            "Read it with load_state."
        )
    replicas = _groups(stored, "replica:").items()
    return Checkpoint(
        weights_of(stored, source),
        parse_record(TrainingState, trailer["training"], source),
        _groups(stored, "opt:"),
        {int(number): own for number, own in replicas if number.isdecimal() and len(number) < 10},
    )


def match_checkpoint(binding: Binding, checkpoint: Checkpoint, source: str) -> Checkpoint:
    """The checkpoint with checked arrays, which must be those of this very network."""
    arrays = checkpoint.weights.arrays
    if strangers := sorted(arrays.keys() ^ binding.parameter_shapes.keys()):
        raise WeightsError(
            f"{source}: is a checkpoint of another network: only one of the two has "
            f"{some_of(strangers)}. To take the weights that fit, use load_state."
        )
    return Checkpoint(
        replace(checkpoint.weights, arrays=check_values(binding, arrays, source)),
        checkpoint.training,
        {slot: check_values(binding, state, source) for slot, state in checkpoint.slots.items()},
        {n: check_values(binding, own, source) for n, own in checkpoint.statistics.items()},
    )


def join_stages(stages: Mapping[str, StoredFile]) -> StoredFile:
    arrays = {
        f"{name}/{key}": array
        for name, part in stages.items()
        for key, array in part.arrays.items()
    }
    return StoredFile(arrays, {"stages": {name: part.metadata for name, part in stages.items()}})


def split_stages(stored: StoredFile, names: Collection[str], source: str) -> dict[str, StoredFile]:
    trailers = parse_record(_ChainTrailer, stored.metadata or {}, source).stages
    if trailers.keys() != set(names):
        found = f"the stages {list(trailers)}" if trailers else "no stages"
        raise WeightsError(
            f"{source}: is not a checkpoint of this chain: it has {found}, and the chain has "
            f"{list(names)}."
        )
    return {name: StoredFile(_behind(stored, f"{name}/"), trailers[name]) for name in names}


def _behind(stored: StoredFile, prefix: str) -> dict[str, Array]:
    arrays = stored.arrays.items()
    return {key.removeprefix(prefix): array for key, array in arrays if key.startswith(prefix)}


def _groups(stored: StoredFile, prefix: str) -> dict[str, dict[str, Array]]:
    groups: dict[str, dict[str, Array]] = {}
    for key, array in _behind(stored, prefix).items():
        group, _, name = key.partition(":")
        groups.setdefault(group, {})[name] = array
    return groups
