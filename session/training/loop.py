"""The ready-made training loop."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path

from session.base.arrays import Batch
from session.base.checks import require_path, whole_number
from session.callbacks import Callback, Control, Progress, control_of, explain_divergence
from session.errors import ConfigError, DataError, DivergenceError, FormatError
from session.metrics import Metric
from session.metrics.meter import Results, Totals
from session.models.model import Model, core_of
from session.models.session import Session
from session.optim import Optimizer
from session.runtime.ahead import LateDivergenceError
from session.runtime.engine import Trainable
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
    mended: bool = False,
) -> list[Results]:
    """Trains `model` until `epochs` epochs are done in all, and validates after each.

    Args:
        model: A `Session` or a `Chain`.
        train: A `Loader`, or any batches that can be gone through more than once.
        val: The same, for validation.
        optimizer: For a chain, that of the stages that have none of their own.
        checkpoint: A file to write after each epoch, when a callback stops the run, and when a
            batch cannot be read.
        checkpoint_seconds: Inside an epoch it is also written after the first update that ends
            this long after the last time. None turns that off.
        resume: Go on from `checkpoint`, at the batch after the last one that it counted. If that
            file does not exist yet, start from the beginning.
        begin_epoch: How many epochs count as done, for weights that were saved after them. If the
            model has done no update yet, its step moves there too, so that schedules go on.
        accumulate: How many batches make one update. An epoch's last update takes what is left.
        cache_bytes: The memory for keeping the outputs of frozen layers; 0 turns that off.
        mended: With `resume`, samples may have been replaced or removed. If they are fewer, the
            rest of an unfinished epoch is in another order.

    Returns:
        A row for each whole epoch, those before a resume too: `epoch` (from 1), the metrics with
        the prefixes `train_` and `val_`, and `lr`, the rate of the epoch's last update.
    """
    core = core_of(model)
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
    if optimizer is None and isinstance(model, Session):
        raise ConfigError("fit: a Session needs optimizer=, such as optim.SGD(0.1).")
    core.rates(optimizer)

    totals = Totals(metric, "train")
    cache = FeatureCache(core, totals, cache_bytes)
    feed = Feed("train", train, core, cache, epochs - begin_epoch)
    val_feed = None if val is None else Feed("val", val, core, cache, epochs - begin_epoch)
    progress = Progress(model, epochs=epochs, batches=feed.length)
    control = control_of(progress)
    control.begin_epoch = begin_epoch
    file = None
    if checkpoint is not None:
        order = feed.order | {"accumulate": accumulate}
        file = RunFile(Path(checkpoint), interval, progress, order, totals, hooks, optimizer)
    if file and resume:
        file.resume(mended=mended)
    if control.begin_epoch and not core.step and feed.length:
        core.move_to(control.begin_epoch * math.ceil(feed.length / accumulate))
    loop = _Loop(core, progress, control, optimizer, accumulate, hooks, metric, totals, file)
    loop.run(feed, val_feed)
    return progress.history


@dataclass
class _Loop:
    """Between hooks, the run's position is `_epochs_done` and `progress.batch`."""

    core: Trainable
    progress: Progress
    control: Control
    optimizer: Optimizer | None
    accumulate: int
    callbacks: tuple[Callback, ...]
    metric: Metric
    totals: Totals
    file: RunFile | None
    last_started: int = 0

    @property
    def _epochs_done(self) -> int:
        return self.control.begin_epoch + len(self.progress.history)

    def run(self, train: Feed, val: Feed | None) -> None:
        progress = self.progress
        while self._epochs_done < progress.epochs and not self.control.is_stopping:
            progress.epoch = self._epochs_done + 1
            try:
                is_whole = self._train(train)
                self.core.check_finite()
            except DivergenceError as error:
                if isinstance(error, LateDivergenceError):
                    progress.batch = self.last_started - error.later
                place = f"Epoch {progress.epoch}, batch {progress.batch}"
                clues = "".join(explain_divergence(each, progress.batch) for each in self.callbacks)
                raise DivergenceError(f"{place}: {error}{clues}") from None
            is_sound = self._finish_epoch(val) if is_whole else True
            if self.file and is_sound:
                self.file.save()

    def _train(self, feed: Feed) -> bool:
        """Goes through the rest of the epoch, and tells whether it reached the end."""
        progress = self.progress
        progress.results = self.totals.results()
        self._call("on_epoch_begin")
        if self.control.is_stopping:
            return False
        with closing(feed.epoch(progress.epoch - 1, progress.batch)) as batches:
            for batch in self._read(batches):
                if not self._train_on(batch, feed):
                    return False
        if not progress.batch:
            raise DataError(f"fit: train gave no batches in epoch {progress.epoch}.")
        if self.core.is_waiting and progress.batch % self.accumulate:
            self.core.update(self.optimizer)
        return True

    def _read(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        try:
            yield from batches
        except (DataError, FormatError):
            self.progress.batch -= self.progress.batch % self.accumulate
            self._keep_work()
            raise

    def _keep_work(self) -> None:
        """Saves before bad data ends the run. One rank of several cannot: all must take part."""
        if self.file and self.core.ranks.size == 1:
            self.core.check_finite()
            self.file.save()

    def _train_on(self, batch: Batch, feed: Feed) -> bool:
        """Tells whether to go on. A stop waits for an update, so a checkpoint loses no gradient."""
        progress = self.progress
        is_first = progress.batch % self.accumulate == 0
        progress.batch += 1
        place = (progress.epoch - 1, progress.batch - 1)
        self.control.read_batch = partial(feed.uncached, batch, *place)
        self._call("on_batch_begin")
        if self.control.is_stopping and is_first:
            progress.batch -= 1
            return False
        batch = feed.refreshed(batch, *place)
        is_last = progress.batch % self.accumulate == 0 or progress.batch == progress.batches
        progress.samples += self.core.train_step(
            batch, self.optimizer, self.totals, accumulate=not is_first, update=is_last
        )
        self.last_started = progress.batch
        progress.results = self.totals.results(wait=progress.batch == progress.batches)
        self._call("on_batch_end")
        if not is_last:
            return True
        if self.file and not self.control.is_stopping and self.file.is_due():
            self.core.check_finite()
            self.file.save()
        return not self.control.is_stopping

    def _finish_epoch(self, val: Feed | None) -> bool:
        """Validates and records the epoch, and tells whether the model gave finite outputs."""
        progress, is_sound = self.progress, True
        row: Results = {"epoch": progress.epoch, **self.totals.results()}
        if val is not None:
            val_totals = Totals(self.metric, "val")
            with closing(val.epoch(progress.epoch - 1, 0)) as batches:
                try:
                    is_sound = self.core.score(batches, val_totals)
                except (DataError, FormatError):
                    self._keep_work()
                    raise
            row |= val_totals.results()
        progress.results = row | {"lr": progress.model.last_lr}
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
        self.totals.reset()
        return is_sound

    def _call(self, hook: str) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self.progress)
        # A stop, such as one for a signal, may have been asked on one rank alone.
        asked = self.core.ranks.gather(self.control.is_stopping, f"at {hook}")
        self.control.is_stopping = any(asked)
