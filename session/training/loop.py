"""The ready-made training loop."""

import logging
import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path

from session.base.arrays import Batch
from session.base.checks import require_path, whole_number
from session.callbacks import Callback, Progress
from session.errors import ConfigError, DataError, DivergenceError
from session.metrics import Metric
from session.metrics.meter import Meter, Results
from session.models.model import Model
from session.optim import Optimizer
from session.runtime.ahead import LateDivergenceError
from session.training.evaluation import score
from session.training.feature_cache import FeatureCache
from session.training.feeds import Feed
from session.training.resuming import RunFile
from session.weights.stored import PathLike

logger = logging.getLogger(__name__)


def fit(
    model: Model,
    train: Iterable[Batch],
    val: Iterable[Batch] | None = None,
    *,
    optimizer: Optimizer | None = None,
    epochs: int,
    metric: Metric,
    callbacks: Iterable[Callback] = (),
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float | None = 300,
    resume: bool = False,
    begin_epoch: int = 0,
    accumulate: int = 1,
    cache_bytes: int = 1 << 30,
) -> list[Results]:
    """Trains `model` until `epochs` epochs are done in all, and validates after each.

    Args:
        model: A `Session` or a `Chain`.
        train: A `Loader`, or any batches that can be gone through more than once.
        val: The same, for validation.
        optimizer: For a chain, that of the stages that have none of their own.
        checkpoint: A file to write after each epoch, and when a callback stops the run.
        checkpoint_seconds: Inside an epoch it is also written after the first update that ends
            this long after the last time. None turns that off.
        resume: Go on from `checkpoint`, at the batch after the last one that it counted. If that
            file does not exist yet, start from the beginning.
        begin_epoch: How many epochs count as done, for weights that were saved after them. If the
            model has done no update yet, its step moves there too, so that schedules go on.
        accumulate: How many batches make one update. An epoch's last update takes what is left.
        cache_bytes: The memory for keeping the outputs of frozen layers; 0 turns that off.

    Returns:
        A row for each whole epoch, those before a resume too: `epoch` (from 1), the metrics with
        the prefixes `train_` and `val_`, and `lr`, the rate of the epoch's last update.
    """
    if not isinstance(model, Model):
        raise ConfigError(f"fit: model must be a Session or a Chain, not a {type(model).__name__}.")
    epochs = whole_number("fit: epochs", epochs, 0)
    begin_epoch = whole_number("fit: begin_epoch", begin_epoch, 0)
    accumulate = whole_number("fit: accumulate", accumulate, 1)
    cache_bytes = whole_number("fit: cache_bytes", cache_bytes, 0)
    interval = math.inf if checkpoint_seconds is None else checkpoint_seconds
    if not (isinstance(interval, Real) and interval >= 0):
        raise ConfigError(f"fit: checkpoint_seconds must be 0 or more, or None, not {interval!r}.")
    if checkpoint is not None:
        require_path(checkpoint)
    elif resume:
        raise ConfigError("fit: resume=True needs checkpoint=, the file to go on from.")
    if not isinstance(callbacks, Iterable):
        raise ConfigError(f"fit: callbacks must be a list, not {callbacks!r}.")
    hooks = tuple(callbacks)
    for callback in hooks:
        if not isinstance(callback, Callback):
            raise ConfigError(f"fit: {callback!r} is not an instance of callbacks.Callback.")
    model._check_optimizer(optimizer)

    meter = Meter(metric, "train")
    cache = FeatureCache(model, meter, cache_bytes)
    feed = Feed("train", train, model, cache, epochs - begin_epoch)
    val_feed = None if val is None else Feed("val", val, model, cache, epochs - begin_epoch)
    progress = Progress(model, epochs=epochs, batches=feed.length)
    progress._begin_epoch = begin_epoch
    file = None
    if checkpoint is not None:
        file = RunFile(
            Path(checkpoint), interval, progress, feed, meter, hooks, optimizer, accumulate
        )
    if file and resume:
        file.resume()
    if progress._begin_epoch and not model.step and feed.length:
        for session in model._sessions.values():
            session._updater.step = progress._begin_epoch * math.ceil(feed.length / accumulate)
    loop = _Loop(model, progress, optimizer, accumulate, hooks, meter, Meter(metric, "val"), file)
    loop.run(feed, val_feed)
    return progress.history


@dataclass(frozen=True)
class _Loop:
    """Between hooks, the run's position is `progress._epochs_done` and `progress.batch`."""

    model: Model
    progress: Progress
    optimizer: Optimizer | None
    accumulate: int
    callbacks: tuple[Callback, ...]
    meter: Meter
    val_meter: Meter
    file: RunFile | None

    def run(self, train: Feed, val: Feed | None) -> None:
        progress = self.progress
        while progress._epochs_done < progress.epochs and not progress._stopping:
            progress.epoch = progress._epochs_done + 1
            try:
                is_whole = self._train(train)
                self.model._check_finite()
            except DivergenceError as error:
                if isinstance(error, LateDivergenceError):
                    progress.batch = progress._last_started - error.later
                place = f"Epoch {progress.epoch}, batch {progress.batch}"
                clues = "".join(callback._explain(progress) for callback in self.callbacks)
                raise DivergenceError(f"{place}: {error}{clues}") from None
            is_sound = self._finish_epoch(val) if is_whole else True
            if self.file and is_sound:
                self.file.save()

    def _train(self, feed: Feed) -> bool:
        """Goes through the rest of the epoch, and tells whether it reached the end."""
        progress = self.progress
        progress.results = self.meter.results()
        self._call("on_epoch_begin")
        if progress._stopping:
            return False
        with closing(feed.epoch(progress.epoch - 1, progress.batch)) as batches:
            for batch in batches:
                if not self._train_on(batch, feed):
                    return False
        if not progress.batch:
            raise DataError(f"fit: train gave no batches in epoch {progress.epoch}.")
        if self.model._is_waiting and progress.batch % self.accumulate:
            self.model._update(self.optimizer)
        return True

    def _train_on(self, batch: Batch, feed: Feed) -> bool:
        """Tells whether to go on. A stop waits for an update, so a checkpoint loses no gradient."""
        progress, model = self.progress, self.model
        is_first = progress.batch % self.accumulate == 0
        progress.batch += 1
        progress._read_batch = partial(feed.uncached, batch, progress.epoch - 1, progress.batch - 1)
        self._call("on_batch_begin")
        if progress._stopping and is_first:
            progress.batch -= 1
            return False
        batch = feed.refreshed(batch, progress.epoch - 1, progress.batch - 1)
        is_last = progress.batch % self.accumulate == 0 or progress.batch == progress.batches
        with model._turn:
            progress.samples += model._learn(batch, self.meter, accumulate=not is_first)
            progress._last_started = progress.batch
            if is_last:
                model._update(self.optimizer)
        progress.results = self.meter._results(wait=progress.batch == progress.batches)
        self._call("on_batch_end")
        if not is_last:
            return True
        if self.file and not progress._stopping and self.file.is_due():
            model._check_finite()
            self.file.save()
        return not progress._stopping

    def _finish_epoch(self, val: Feed | None) -> bool:
        """Validates and records the epoch, and tells whether the model gave finite outputs."""
        progress, is_sound = self.progress, True
        row: Results = {"epoch": progress.epoch, **self.meter.results()}
        if val is not None:
            self.val_meter.reset()
            with closing(val.epoch(progress.epoch - 1, 0)) as batches:
                is_sound = score(self.model, batches, self.val_meter)
            row |= self.val_meter.results()
        progress.results = row | {"lr": self.model.last_lr}
        if not is_sound:
            logger.warning(
                "Epoch %d: validation gave outputs that are not finite, so no checkpoint is "
                "written for it. Lower the learning rate.",
                progress.epoch,
            )
        elif lost := [key for key, x in row.items() if isinstance(x, float) and math.isnan(x)]:
            logger.warning("Epoch %d: %s came out as NaN.", progress.epoch, ", ".join(lost))
        if val is not None:
            self._call("on_validation_end")
        progress.history.append(progress.results)
        self._call("on_epoch_end")
        progress.batch = progress.samples = 0
        self.meter.reset()
        return is_sound

    def _call(self, hook: str) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self.progress)
        # A stop, such as one for a signal, may have been asked on one rank alone.
        asked = self.model._ranks.gather(self.progress._stopping, f"at {hook}")
        self.progress._stopping = any(asked)
