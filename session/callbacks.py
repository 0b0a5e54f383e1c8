"""Ways to watch and steer `fit`."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from pydantic import BaseModel

from session.base.arrays import Array, Batch, as_array
from session.base.checks import names_in, whole_number
from session.diagnostics.probing import Watched, root_mean_square
from session.errors import ConfigError, did_you_mean
from session.models.model import core_of
from session.runtime.engine import Engine
from session.weights.stored import Count

__all__ = ["Callback", "EarlyStopping", "Monitor", "Progress"]

logger = logging.getLogger(__name__)

#: More than a GPU can be behind when it reports that a batch has diverged.
_BATCHES_KEPT = 8
Mode = Literal["max", "min"]


@dataclass
class Control:
    """What `fit` and the hooks tell each other besides the position."""

    is_stopping: bool = False
    begin_epoch: int = 0
    read_batch: Callable[[], Batch] | None = None


@dataclass(eq=False)
class Progress:
    """Where a run stands. `fit` keeps one up to date and hands it to every hook.

    Attributes:
        model: The `Session` or `Chain` that is being trained.
        epoch: The current epoch, from 1.
        epochs: The number of the last epoch.
        batch: The current batch, from 1. In `on_epoch_begin` it is the number already done, which
            is 0 unless the run resumes in mid-epoch.
        batches: How many an epoch has, or None if the data has no length.
        samples: How many this epoch has trained on.
        results: The running training metrics, which on a GPU may be a few batches behind. After
            the last batch, the epoch's row of the history: what a callback adds to it stays in it.
        history: The rows of the finished epochs, those before a resume too.
    """

    model: Any
    epoch: int = 0
    epochs: int = 0
    batch: int = 0
    batches: int | None = None
    samples: int = 0
    results: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    _control: Control = field(default_factory=Control, init=False, repr=False)

    def stop(self) -> None:
        """Ends the run as soon as no gradient waits for its update, and writes the checkpoint."""
        self._control.is_stopping = True


def control_of(progress: Progress) -> Control:
    return progress._control


class Callback:
    """Override the hooks that you need."""

    def on_epoch_begin(self, progress: Progress) -> None:
        """Before an epoch's first batch, and again if the run resumes inside that epoch."""

    def on_batch_begin(self, progress: Progress) -> None:
        """Before a training batch."""

    def on_batch_end(self, progress: Progress) -> None:
        """After a training batch and, unless gradients are accumulating, its update."""

    def on_validation_end(self, progress: Progress) -> None:
        """After validation, where there is any."""

    def on_epoch_end(self, progress: Progress) -> None:
        """Last in an epoch, before the checkpoint is written."""

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint must keep: numbers, text, None and arrays, in lists and dicts."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Takes back what `get_state` gave, when a run resumes."""


class _Patience(BaseModel):
    monitor: str
    best: float | None
    waited: Count


class EarlyStopping(Callback):
    """Stops after `patience` epochs in a row in which `monitor` has not improved.

    An improvement is one of more than `min_delta`, and NaN is never one. Without a `mode`, the
    names of the built-in metrics say whether more or less is better.
    """

    def __init__(
        self,
        monitor: str = "val_acc",
        *,
        patience: int = 3,
        mode: Mode | None = None,
        min_delta: float = 0.0,
    ) -> None:
        is_margin = isinstance(min_delta, Real) and min_delta >= 0
        if not (isinstance(monitor, str) and is_margin and mode in ("max", "min", None)):
            raise ConfigError(
                "EarlyStopping needs the name of a result, a min_delta of 0 or more and a mode of "
                f"'max' or 'min', not {monitor!r}, {min_delta!r} and {mode!r}."
            )
        self._monitor = monitor
        self._patience = whole_number("EarlyStopping: patience", patience, 1)
        self._mode = mode or _usual_mode(monitor)
        self._min_delta = min_delta
        self._best: float | None = None
        self._waited = 0

    def on_epoch_begin(self, progress: Progress) -> None:
        if not progress.history:
            self._best, self._waited = None, 0
        elif self._waited >= self._patience:  # a run that ended this way has been resumed
            logger.info("Not going on: the patience with %s had already run out", self._monitor)
            progress.stop()

    def on_epoch_end(self, progress: Progress) -> None:
        numbers = {key: value for key, value in progress.results.items() if isinstance(value, Real)}
        if self._monitor not in numbers:
            raise ConfigError(
                f"EarlyStopping: the epoch's results have no number called {self._monitor!r}."
                + did_you_mean(self._monitor, numbers)
            )
        value = float(numbers[self._monitor])
        if improves(value, self._best, self._monitor, mode=self._mode, min_delta=self._min_delta):
            self._best, self._waited = value, 0
            return
        self._waited += 1
        if self._waited >= self._patience:
            best_epoch = progress.epoch - self._waited
            logger.info("Stopping: %s has not improved since epoch %d", self._monitor, best_epoch)
            progress.stop()

    def get_state(self) -> dict[str, Any]:
        return {"monitor": self._monitor, "best": self._best, "waited": self._waited}

    def set_state(self, state: dict[str, Any]) -> None:
        stored = _Patience.model_validate(state)
        if stored.monitor == self._monitor:
            self._best, self._waited = stored.best, stored.waited


class Monitor(Callback):
    """Logs a statistic of outputs, gradients and weights, on updates 1, `every` + 1 and so on.

    `names` are name rules for layers and parameters; in a chain they may start with `STAGE/`.
    `stat` turns an array into a number, and is the root mean square unless given. Weights are read
    after the update. If training diverges, the error names the first node that is not finite.
    Watching changes no result.

    Attributes:
        records: A dict for each number: `epoch`, `batch`, `kind` ("output", "gradient" or
            "weight"), `name` and `value`.
    """

    def __init__(
        self,
        every: int = 100,
        *,
        names: str | Iterable[str] = "*",
        stat: Callable[[Array], float] | None = None,
    ) -> None:
        if not (stat is None or callable(stat)):
            raise ConfigError(f"Monitor: stat must be a function of an array, not {stat!r}.")
        self.records: list[dict[str, Any]] = []
        self._every = whole_number("Monitor: every", every, 1)
        self._rules = names_in("Monitor: names", names)
        self._stat = stat or root_mean_square
        self._step_before = 0
        self._recent: dict[int, Callable[[], Batch]] = {}

    def on_epoch_begin(self, progress: Progress) -> None:
        self._watched = Watched(core_of(progress.model), self._rules)
        self._recent.clear()

    def on_batch_begin(self, progress: Progress) -> None:
        if read_batch := progress._control.read_batch:
            self._recent[progress.batch] = read_batch
            self._recent.pop(progress.batch - _BATCHES_KEPT, None)
        self._step_before = progress.model.step
        if self._step_before % self._every == 0 and read_batch:
            self._record(progress, "output", self._watched.outputs(read_batch()))

    def on_batch_end(self, progress: Progress) -> None:
        if self._step_before % self._every == 0 and progress.model.step > self._step_before:
            self._record(progress, "gradient", self._watched.parameters(Engine.mean_gradients))
            self._record(progress, "weight", self._watched.parameters(Engine.read))

    def _record(self, progress: Progress, kind: str, arrays: dict[str, Array]) -> None:
        place = {"epoch": progress.epoch, "batch": progress.batch, "kind": kind}
        for name, array in arrays.items():
            result = as_array(self._stat(array), "Monitor: the result of stat", ConfigError)
            if result.size != 1:
                raise ConfigError(f"Monitor: stat must give one number, not shape {result.shape}.")
            value = float(result.item())
            self.records.append(place | {"name": name, "value": value})
            logger.info("Epoch %d, batch %d: %s %s %.6g", *place.values(), name, value)


def explain_divergence(callback: Callback, batch: int) -> str:
    """What a callback can add to the message when `batch` has diverged."""
    if not (isinstance(callback, Monitor) and batch in callback._recent):
        return ""
    broken = callback._watched.first_broken_node(callback._recent[batch]())
    return f" The first node that is not finite is {broken}." if broken else ""


def improves(
    value: float, best: float | None, monitor: str, mode: Mode | None = None, min_delta: float = 0.0
) -> bool:
    """Whether `value` of the result called `monitor` beats `best`. Only a finite value can."""
    sign = 1 if (mode or _usual_mode(monitor)) == "max" else -1
    if not math.isfinite(value):
        return False
    return best is None or not math.isfinite(best) or sign * (value - best) > min_delta


def _usual_mode(monitor: str) -> Mode:
    metric = monitor.rpartition("_")[2]
    if metric in ("ce", "loss", "mse", "mae"):
        return "min"
    if metric in ("acc", "f1", "auc", "map", "r2") or metric.rstrip("0123456789") == "top":
        return "max"
    raise ConfigError(f"Is more or less of {monitor!r} better? Say so with mode='max' or 'min'.")
