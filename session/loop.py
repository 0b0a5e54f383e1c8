"""The ready-made training loop."""

import logging
import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from session.arrays import Batch
from session.callbacks import Callback, Progress
from session.errors import ConfigError, DataError, DivergenceError
from session.evaluation import score
from session.feature_cache import FeatureCache
from session.feeds import Feed
from session.meter import Meter, Results
from session.metrics import Metric
from session.optim import Optimizer
from session.resuming import RunFile
from session.session import Session
from session.stored import PathLike

logger = logging.getLogger(__name__)


def fit(
    model: Session,
    train: Iterable[Batch],
    val: Iterable[Batch] | None = None,
    *,
    optimizer: Optimizer | None = None,
    epochs: int,
    metric: Metric,
    callbacks: Iterable[Callback] = (),
    checkpoint: PathLike | None = None,
    resume: bool = False,
    accumulate: int = 1,
    cache_bytes: int = 1 << 30,
) -> list[Results]:
    """Trains `model` until `epochs` epochs are done in all, and validates after each.

    Args:
        train: A `Loader`, or any batches that can be gone through more than once.
        val: The same, for validation.
        checkpoint: A file to write after each epoch, and when a callback stops the run.
        resume: Go on from `checkpoint`, at the batch after the last one that it counted. If that
            file does not exist yet, start from the beginning.
        accumulate: How many batches make one update. An epoch's last update takes what is left.
        cache_bytes: The memory for keeping the outputs of frozen layers; 0 turns that off.

    Returns:
        A row for each whole epoch, those before a resume too: `epoch` (from 1), the metrics with
        the prefixes `train_` and `val_`, and `lr`, the rate of the epoch's last update.
    """
    if optimizer is None:
        raise ConfigError("fit: a Session needs optimizer=, such as optim.SGD(0.1).")
    for name, number, least in [
        ("epochs", epochs, 0),
        ("accumulate", accumulate, 1),
        ("cache_bytes", cache_bytes, 0),
    ]:
        if not number >= least or number % 1:
            raise ConfigError(f"fit: {name} must be a whole number from {least}, not {number!r}.")
    if resume and checkpoint is None:
        raise ConfigError("fit: resume=True needs checkpoint=, the file to go on from.")
    hooks = tuple(callbacks)
    for callback in hooks:
        if not isinstance(callback, Callback):
            raise ConfigError(f"fit: {callback!r} is not an instance of callbacks.Callback.")
    model._updater.check(optimizer, model._binding)

    meter = Meter(metric, "train")
    cache = FeatureCache(model, meter._reads(model._binding.graph.inputs), cache_bytes)
    feed = Feed("train", train, model._binding, cache, epochs)
    val_feed = None if val is None else Feed("val", val, model._binding, cache, epochs)
    progress = Progress(model, epochs=epochs, batches=feed.length)
    file = None if checkpoint is None else RunFile(Path(checkpoint), progress, feed, meter, hooks)
    if file and resume:
        file.resume()
    loop = _Loop(progress, optimizer, accumulate, hooks, meter, Meter(metric, "val"))
    loop.run(feed, val_feed, file)
    return progress.history


@dataclass(frozen=True)
class _Loop:
    """Between hooks, the run's position is `len(progress.history)` epochs and `progress.batch`."""

    progress: Progress
    optimizer: Optimizer
    accumulate: int
    callbacks: tuple[Callback, ...]
    meter: Meter
    val_meter: Meter

    def run(self, train: Feed, val: Feed | None, file: RunFile | None) -> None:
        progress = self.progress
        while len(progress.history) < progress.epochs and not progress._stopping:
            progress.epoch = len(progress.history) + 1
            try:
                is_whole = self._train(train)
                progress.model._check_finite()
            except DivergenceError as error:
                place = f"Epoch {progress.epoch}, batch {progress.batch}"
                raise DivergenceError(f"{place}: {error}") from None
            is_sound = self._finish_epoch(val) if is_whole else True
            if file and is_sound:
                file.save()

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
        if progress.model._passes.is_waiting and progress.batch % self.accumulate:
            progress.model.update(self.optimizer)
        return True

    def _train_on(self, batch: Batch, feed: Feed) -> bool:
        """Tells whether to go on. A stop waits for an update, so a checkpoint loses no gradient."""
        progress, model = self.progress, self.progress.model
        is_first = progress.batch % self.accumulate == 0
        progress.batch += 1
        self._call("on_batch_begin")
        if progress._stopping and is_first:
            progress.batch -= 1
            return False
        batch = feed.refreshed(batch, progress.epoch - 1, progress.batch - 1)
        progress.samples += model._learn(batch, self.meter, accumulate=not is_first)
        is_last = progress.batch % self.accumulate == 0 or progress.batch == progress.batches
        if is_last:
            model.update(self.optimizer)
        progress.results = self.meter.results()
        self._call("on_batch_end")
        return not (progress._stopping and is_last)

    def _finish_epoch(self, val: Feed | None) -> bool:
        """Validates and records the epoch, and tells whether the model gave finite outputs."""
        progress, is_sound = self.progress, True
        row: Results = {"epoch": progress.epoch, **self.meter.results()}
        if val is not None:
            self.val_meter.reset()
            with closing(val.epoch(progress.epoch - 1, 0)) as batches:
                is_sound = score(progress.model, batches, self.val_meter)
            row |= self.val_meter.results()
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
        self.meter.reset()
        return is_sound

    def _call(self, hook: str) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self.progress)
