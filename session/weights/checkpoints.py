"""A checkpoint: a weights file that also holds the state of training.

Its trailer adds `training` (a `TrainingState`) and, when `fit` wrote it, `loop` (packed state).
Optimizer state is stored as `opt:SLOT:NAME`, the running statistics of each of several replicas as
`replica:N:NAME`, and the loop's arrays as `state:N`. MXNet passes over them, because it looks only
for `arg:` and `aux:`.

A chain's checkpoint has each stage's keys behind `STAGE/`, and each stage's trailer in `stages`.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from session.base.patterns import some_of
from session.errors import WeightsError
from session.formats.container import StoredFile
from session.runtime.engine import Engine, Values
from session.runtime.passes import Passes
from session.runtime.updates import Updater
from session.weights.matching import check_values
from session.weights.stored import (
    Count,
    ModelInfo,
    Weights,
    encode_weights,
    parse_record,
    weights_of,
)

logger = logging.getLogger(__name__)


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


def weights_in(engine: Engine, info: ModelInfo | None) -> Weights:
    engine.refuse_broken(params := engine.read())
    return Weights(params, engine.binding.graph, info, engine.binding.config.data)


def encode_checkpoint(engine: Engine, info: ModelInfo | None) -> StoredFile:
    arrays, trailer = encode_weights(weights_in(engine, info))
    if engine.is_waiting:
        logger.warning("A checkpoint leaves out the gradients that wait for an update.")
    updater, replicas = engine.updater, engine.replicas
    training = TrainingState(
        step=updater.step,
        last_lr=updater.last_lr,
        seed=engine.binding.config.seed,
        optimizer=updater.kind,
        updates=updater.updates,
        replicas=replicas.count,
    )
    for slot, values in replicas.first.read_state().items():
        arrays |= {f"opt:{slot}:{name}": value for name, value in values.items()}
    for number, values in replicas.statistics.by_replica().items():
        arrays |= {f"replica:{number}:{name}": value for name, value in values.items()}
    return StoredFile(arrays, trailer | {"training": training.model_dump()})


def prepare_resume(
    engine: Engine, stored: StoredFile, source: str, where: str, fixed_rules: Sequence[str] | None
) -> Callable[[], ModelInfo | None]:
    """The call that takes `engine` back to a checkpoint, and gives the checkpoint's info.

    All that can go wrong with a checkpoint goes wrong here, before anything changes. Errors
    cite `where`, which is `source` or a part of it.
    """
    trailer = stored.metadata or {}
    if "training" not in trailer and "stages" not in trailer:
        raise WeightsError(
            f"{where}: holds weights but no state of training, so it is not a checkpoint. "
            "Read it with load_state."
        )
    weights = weights_of(stored, where)
    state = parse_record(TrainingState, trailer["training"], where)
    rules = engine.binding.config.fixed_params if fixed_rules is None else fixed_rules
    binding = engine.binding.changed({"seed": state.seed, "fixed_params": rules})
    if strangers := sorted(weights.arrays.keys() ^ binding.parameter_shapes.keys()):
        raise WeightsError(
            f"{where}: is a checkpoint of another network: only one of the two has "
            f"{some_of(strangers)}. To take the weights that fit, use load_state."
        )
    checked = partial(check_values, binding, source=where)
    replicas = _groups(stored, "replica:").items()
    params = checked(weights.arrays)
    slots = {slot: checked(arrays) for slot, arrays in _groups(stored, "opt:").items()}
    statistics = {int(n): checked(own) for n, own in replicas if n.isdecimal() and len(n) < 10}

    def resume() -> ModelInfo | None:
        engine.rebind(binding)
        engine.write(params, source)
        if state.replicas == engine.replicas.count:
            engine.replicas.statistics.restore(statistics)
        else:
            logger.warning(
                "%s comes from %d replicas and this run has %d, so it will not repeat bit for bit.",
                *(source, state.replicas, engine.replicas.count),
            )
        engine.passes = Passes()
        engine.updater = Updater(state.step, state.last_lr, state.optimizer, state.updates)
        engine.updater.restore(engine.replicas, slots)
        return weights.info

    return resume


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


def _behind(stored: StoredFile, prefix: str) -> Values:
    arrays = stored.arrays.items()
    return {key.removeprefix(prefix): array for key, array in arrays if key.startswith(prefix)}


def _groups(stored: StoredFile, prefix: str) -> dict[str, Values]:
    groups: dict[str, Values] = {}
    for key, array in _behind(stored, prefix).items():
        group, _, name = key.partition(":")
        groups.setdefault(group, {})[name] = array
    return groups
