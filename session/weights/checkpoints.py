"""A checkpoint: a weights file that also holds the state of training.

Its trailer adds `training` (a `TrainingState`) and, when `fit` wrote it, `loop` (packed state).
Optimizer state is stored as `opt:SLOT:NAME`, the running statistics of each of several replicas as
`replica:N:NAME`, and the loop's arrays as `state:N`. MXNet passes over them, because it looks only
for `arg:` and `aux:`.

A chain's checkpoint has each stage's keys behind `STAGE/`, and each stage's trailer in `stages`.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from session.base.patterns import some_of
from session.errors import WeightsError
from session.formats.container import StoredFile
from session.runtime.engine import Engine, Trainable, Values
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


def weights_in(engine: Engine, info: ModelInfo | None = None) -> Weights:
    engine.refuse_broken(params := engine.read())
    info = engine.info if info is None else info
    return Weights(params, engine.binding.graph, info, engine.binding.config.data)


def encode_checkpoint(core: Trainable) -> StoredFile:
    with core.lock:
        parts = {prefix: _encode(engine) for prefix, engine in core.engines.items()}
    if isinstance(core, Engine):
        return parts[""]
    arrays = {prefix + key: x for prefix, part in parts.items() for key, x in part.arrays.items()}
    trailers = {prefix.removesuffix("/"): part.metadata for prefix, part in parts.items()}
    return StoredFile(arrays, {"stages": trailers})


def restore(core: Trainable, stored: StoredFile, source: str, rules: Sequence[str] | None) -> None:
    """Takes the state in `stored`, and any `rules` as the model's `fixed_params`."""
    with core.lock:
        parts = {"": stored} if isinstance(core, Engine) else _split(stored, core.engines, source)
        resumes = [
            _prepare_resume(engine, prefix, parts[prefix], source, rules)
            for prefix, engine in core.engines.items()
        ]
        for resume in resumes:
            resume()


def _encode(engine: Engine) -> StoredFile:
    arrays, trailer = encode_weights(weights_in(engine))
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


def _prepare_resume(
    engine: Engine, prefix: str, stored: StoredFile, source: str, rules: Sequence[str] | None
) -> Callable[[], None]:
    """All that can go wrong with a checkpoint goes wrong here, before the call that applies it."""
    where = f"{source}, stage {prefix.removesuffix('/')!r}" if prefix else source
    trailer = stored.metadata or {}
    if "training" not in trailer and "stages" not in trailer:
        raise WeightsError(
            f"{where}: holds weights but no state of training, so it is not a checkpoint. "
            "Read it with load_state."
        )
    weights = weights_of(stored, where)
    state = parse_record(TrainingState, trailer["training"], where)
    fixed = engine.binding.config.fixed_params
    if rules is not None:
        fixed = tuple(rule.removeprefix(prefix) for rule in rules if rule.startswith(prefix))
    binding = engine.binding.changed({"seed": state.seed, "fixed_params": fixed})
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

    def resume() -> None:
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
        engine.info = weights.info or engine.info

    return resume


def _split(stored: StoredFile, prefixes: Iterable[str], source: str) -> dict[str, StoredFile]:
    names = [prefix.removesuffix("/") for prefix in prefixes]
    trailers = parse_record(_ChainTrailer, stored.metadata or {}, source).stages
    if trailers.keys() != set(names):
        found = f"the stages {list(trailers)}" if trailers else "no stages"
        raise WeightsError(
            f"{source}: is not a checkpoint of this chain: it has {found}, and the chain has "
            f"{names}."
        )
    return {f"{name}/": StoredFile(_behind(stored, f"{name}/"), trailers[name]) for name in names}


def _behind(stored: StoredFile, prefix: str) -> Values:
    arrays = stored.arrays.items()
    return {key.removeprefix(prefix): array for key, array in arrays if key.startswith(prefix)}


def _groups(stored: StoredFile, prefix: str) -> dict[str, Values]:
    groups: dict[str, Values] = {}
    for key, array in _behind(stored, prefix).items():
        group, _, name = key.partition(":")
        groups.setdefault(group, {})[name] = array
    return groups
