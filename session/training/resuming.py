"""The checkpoint of a run of `fit`: the model's state, and the loop's on top of it."""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from session.base.arrays import Array
from session.base.values import changes
from session.callbacks import Callback, Progress, control_of
from session.errors import ConfigError, FormatError
from session.formats.container import StoredFile, read_file
from session.metrics.meter import Totals
from session.models.model import core_of
from session.optim import Optimizer
from session.weights.checkpoints import encode_checkpoint, restore
from session.weights.stored import Count, checking_trailer, parse_record, read_shared, write_shared

logger = logging.getLogger(__name__)

_CHANGE = "{name}={old}, and now has {name}={new}"
_OF_SAMPLES = ("samples", "labels_checksum", "images_checksum")
_OTHER_SAMPLES = (
    " With other samples, validation may be on some that the model has trained on. If version 0.1"
    ' began the run on a part from Dataset.split, give split by="position" to get the same parts.'
)


class _LoopState(BaseModel):
    history: list[dict[str, Any]]
    batch: Count
    samples: Count
    order: dict[str, Any]
    meter: dict[str, tuple[Any, float]]
    callbacks: dict[str, dict[str, Any]]
    fixed_at_start: list[str]
    fixed_params: list[str]
    begin_epoch: Count = 0
    optimizer: dict[str, Any] = {}


@dataclass
class RunFile:
    """Saves a run's position, and moves a new run to it."""

    path: Path
    interval: float
    progress: Progress
    order: dict[str, Any]
    totals: Totals
    callbacks: Sequence[Callback]
    optimizer: Optimizer | None

    def __post_init__(self) -> None:
        self._saved_at = time.monotonic()
        self._core = core_of(self.progress.model)
        engines = self._core.engines.items()
        self._fixed_at_start = sorted(p + name for p, its in engines for name in its.binding.fixed)
        self._core.ranks.on_first(lambda: _check_writable(self.path), "starting to fit")

    def is_due(self) -> bool:
        """Whether the interval has passed on any rank's clock, for all of them must save."""
        is_late = time.monotonic() - self._saved_at >= self.interval
        return any(self._core.ranks.gather(is_late, "looking at the clock"))

    def save(self) -> None:
        progress = self.progress
        state = _LoopState.model_construct(
            history=progress.history,
            batch=progress.batch,
            samples=progress.samples,
            order=self.order,
            optimizer=_described(self.optimizer),
            meter=self.totals.state(),
            callbacks={
                name: callback.get_state() for name, callback in _by_name(self.callbacks).items()
            },
            fixed_at_start=self._fixed_at_start,
            fixed_params=self._fixed_rules(),
            begin_epoch=control_of(progress).begin_epoch,
        )
        stored = encode_checkpoint(self._core)
        trailer = {**(stored.metadata or {}), "loop": pack(dict(state), stored.arrays, "fit")}
        write_shared(self.path, StoredFile(stored.arrays, trailer), self._core.ranks)
        self._saved_at = time.monotonic()

    def resume(self, *, mended: bool) -> None:
        source, progress, ranks = str(self.path), self.progress, self._core.ranks
        if not ranks.on_first(self.path.exists, "resuming"):
            logger.warning("%s does not exist yet, so the run starts from the beginning.", source)
            return
        stored = read_shared(self.path, ranks)
        if (loop := (stored.metadata or {}).get("loop")) is None:
            raise ConfigError(
                f"{source}: was not written by fit, so it has no position in the data. Read it "
                "with load_checkpoint or load_state, and call fit without resume."
            )
        state = parse_record(_LoopState, unpack(loop, stored.arrays, source), source)
        ranks.on_first(lambda: self._name_changes(state, mended), "resuming")
        self.totals.restore(state.meter)

        # A session set up as the run began takes over what the run's callbacks fixed or freed.
        is_as_it_began = self._fixed_at_start == state.fixed_at_start
        restore(self._core, stored, source, state.fixed_params if is_as_it_began else None)
        if self._fixed_rules() == state.fixed_params:
            self._fixed_at_start = state.fixed_at_start
        for name, callback in _by_name(self.callbacks).items():
            if name in state.callbacks:
                with checking_trailer(source):
                    callback.set_state(state.callbacks[name])
        progress.history, control_of(progress).begin_epoch = state.history, state.begin_epoch
        progress.batch, progress.samples = state.batch, state.samples
        done = state.begin_epoch + len(state.history)
        logger.info("Resuming after %d epochs and %d batches", done, state.batch)

    def _fixed_rules(self) -> list[str]:
        engines = self._core.engines.items()
        return [
            prefix + rule for prefix, its in engines for rule in its.binding.config.fixed_params
        ]

    def _name_changes(self, state: _LoopState, mended: bool) -> None:
        """Half an epoch cannot go on in another order. Any other change may well be meant."""
        order = {key: x for key, x in self.order.items() if not (mended and key in _OF_SAMPLES)}
        reordered = changes(state.order, order, _CHANGE)
        has_other_samples = any(state.order.get(key) != order.get(key) for key in _OF_SAMPLES)
        advice = _OTHER_SAMPLES if has_other_samples and not mended else ""
        if reordered and state.batch:
            raise ConfigError(
                f"{self.path}: the run stopped in mid-epoch with {'; '.join(reordered)}. Resume "
                "it with the same data, or with mended=True if only bad pictures have changed."
                + advice
            )
        if changed := reordered + changes(state.optimizer, _described(self.optimizer), _CHANGE):
            logger.warning("%s: the run had %s.%s", self.path, "; ".join(changed), advice)


def callback_state(path: Path, kind: str) -> dict[str, Any]:
    """What a checkpoint holds for its first callback of that class; empty if there was none."""
    stored = read_file(path)
    if (loop := (stored.metadata or {}).get("loop")) is None:
        return {}
    state = parse_record(_LoopState, unpack(loop, stored.arrays, str(path)), str(path))
    return state.callbacks.get(f"{kind}.0", {})


def _described(optimizer: Optimizer | None) -> dict[str, Any]:
    """A schedule goes by its class alone, since more epochs stretch it."""
    if optimizer is None:
        return {}
    plain = int | float | str | None
    settings = {name: x if isinstance(x, plain) else type(x).__name__ for name, x in optimizer}
    return {"optimizer": settings.pop("kind"), **settings}


def _by_name(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """Keys that stay the same when callbacks of other classes are added or left out."""
    kinds = [type(callback).__name__ for callback in callbacks]
    return {f"{kind}.{kinds[:n].count(kind)}": callbacks[n] for n, kind in enumerate(kinds)}


def _check_writable(path: Path) -> None:
    """Finds the usual faults before an epoch's work is spent."""
    nearest = next(folder for folder in path.absolute().parents if os.access(folder, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FormatError(f"{path}: cannot be written, as {nearest} is no writable folder.")
    if path.is_dir():
        raise FormatError(f"{path}: is a folder. Give checkpoint= the name of a file.")


def pack(state: object, arrays: dict[str, Array], where: str) -> Any:
    """Strict JSON for `state`. Its arrays go to `arrays`, by key, and tuples become lists."""
    match state:
        case np.generic() | np.ndarray(ndim=0):
            return pack(state.item(), arrays, where)
        case np.ndarray():
            if not state.size:  # MXNet's lists cannot hold an empty array
                return {"$empty": [state.shape, state.dtype.str]}
            key = f"state:{len(arrays)}"
            arrays[key] = state
            return {"$array": key}
        case float() if not math.isfinite(state):
            return {"$float": str(state)}
        case None | int() | float() | str():
            return state
        case list() | tuple():
            return [pack(item, arrays, where) for item in state]
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in state):
            return {key: pack(item, arrays, f"{where}.{key}") for key, item in state.items()}
    raise ConfigError(
        f"{where}: a checkpoint cannot hold this {type(state).__name__}. Use numbers, text, None "
        "and arrays, in lists and in dicts whose keys are text that does not start with '$'."
    )


def unpack(packed: Any, arrays: Mapping[str, Array], source: str) -> Any:
    """The state that `pack` was given."""
    try:
        match packed:
            case {"$array": str(key)}:
                return arrays[key].copy()
            case {"$empty": [list(shape), str(dtype)]} if 0 in shape:
                return np.empty(shape, dtype)
            case {"$float": str(text)}:
                return float(text)
            case dict():
                return {key: unpack(item, arrays, source) for key, item in packed.items()}
            case list():
                return [unpack(item, arrays, source) for item in packed]
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"{source}: the stored state of the run is damaged.") from error
    return packed
