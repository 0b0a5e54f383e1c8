"""What a run keeps of each epoch: its results, its weights and its guesses."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from experiments.runs.fingerprint import Fingerprint, changed_error, lasting_settings
from experiments.runs.folder import RunFolder, link_file
from experiments.settings.experiment import Experiment
from experiments.training.class_means import memory_from
from experiments.training.parts import Provenance
from experiments.training.tasks import task_of
from experiments.training.thresholds import choose_thresholds
from session import Session, evaluate, metrics
from session.base.arrays import Batch
from session.base.records import record
from session.base.values import changes
from session.callbacks import Callback, Progress, improves
from session.data import Dataset, Loader
from session.data.loader import checksums
from session.models.session import engine_of
from session.parallel import ranks
from session.weights.checkpoints import weights_in
from session.weights.stored import save_weights
from zoo.structure.units import in_users_units


@record
class Validation:
    """An epoch's scores, and what its weights said of each validation sample.

    Attributes:
        guesses: The class, the probability of each tag, or the number.
        confidences: The largest output, which for classes is the guess's probability.
        thresholds: Those of the tags.
    """

    epoch: int
    results: dict[str, float]
    guesses: NDArray[Any]
    confidences: NDArray[np.float32]
    thresholds: Sequence[float] = ()

    @classmethod
    def of_outputs(
        cls, outputs: NDArray[Any], val: Dataset, thresholds: Sequence[float] = ()
    ) -> Self:
        """Judges what `Predictor.predict` gives for `val`, by that data's task, as epoch 0.

        Tags need their `thresholds`.
        """
        task, outputs = task_of(val), outputs.reshape(len(val), -1)
        meter = metrics.Meter(task.metric, "val")
        meter.update({"y": val.labels}, [outputs])
        results = {"epoch": 0, **meter.results(), **_at_thresholds(outputs, val, thresholds)}
        row = {name: results[name] for name in task.results if name in results}
        return cls(0, row, task.guess(outputs), outputs.max(axis=1), thresholds)


def _at_thresholds(
    probabilities: NDArray[Any], val: Dataset, thresholds: Sequence[float]
) -> dict[str, float]:
    if not thresholds:
        return {}
    meter = metrics.Meter(metrics.TagF1(thresholds=tuple(thresholds), skip_empty=True), "val")
    meter.update({"y": val.labels}, [probabilities])
    return meter.results()


class _State(BaseModel):
    start: dict[str, int | float] | None
    best: dict[Literal["epoch", "results", "guesses", "confidences", "thresholds"], Any] | None = (
        Field(min_length=4)
    )
    data: dict[Literal["training", "validation"], Fingerprint] = Field(min_length=2)
    settings: dict[str, str] = {}
    seconds: float


class Recorder(Callback):
    """Writes `metrics.jsonl`, `last.params` and `best.params`.

    Its `metric` also notes each sample's guess, so that the report needs no validation of its own.
    Every rank has one, and rank 0's writes.
    """

    def __init__(
        self,
        folder: RunFolder,
        experiment: Experiment,
        train: Loader,
        val: Loader,
        provenance: Provenance,
        *,
        class_sums: metrics.Custom | None,
        keeps_thresholds: bool,
    ) -> None:
        self.task = task_of(train.dataset)
        self.score = self.task.best_by(experiment.best_by)
        self.metric = self.task.metric + metrics.Custom(self._note_guesses, name="guesses")
        self._learns_thresholds = self.task.has_thresholds and not keeps_thresholds
        self._remembers = class_sums is not None
        if class_sums is not None:
            self.metric += class_sums
        self.start: dict[str, float] | None = None
        self.best: Validation | None = None
        self.history: list[dict[str, Any]] = []
        self.validated = 0
        self.folder = folder
        self._writes = ranks().rank == 0
        self._unwritten = experiment if experiment.resume and self._writes else None
        self._val = val
        self._provenance = provenance
        self._settings = lasting_settings(experiment)
        self._first_epoch = (experiment.load_epoch or 0) if experiment.epochs else 0
        parts = {"training": train, "validation": val}
        self._data = {part: Fingerprint(*checksums(loader)) for part, loader in parts.items()}
        self._guesses: list[tuple[NDArray[Any], NDArray[np.float32]]] = []
        self._at_start: Validation | None = None
        self._clock = time.monotonic()

    def evaluate_start(self, session: Session, val: Iterable[Batch]) -> dict[str, float]:
        """Scores the weights as they were loaded, as the epoch before the first."""
        self._clock = time.monotonic()
        results = evaluate(session, val, self.metric, prefix="val")
        self._at_start = self._judged(session, {"epoch": self._first_epoch, **results})
        self.start = self._at_start.results
        self.start["seconds"] = self._lap()
        return self.start

    def keep_start(self, session: Session) -> None:
        """Records epoch 0 as the whole of a run that only evaluates."""
        assert self._at_start is not None
        self.history = [self._at_start.results]
        self._keep(session, self._at_start)
        if self._writes:
            self.folder.write_metrics(self.history)

    def on_epoch_begin(self, progress: Progress) -> None:
        if self._unwritten:  # its epochs may have grown, which counts once the resume has worked
            self.folder.write_settings(self._unwritten)
            self._unwritten = None
        # A checkpoint brings its own marks, which lack those of pictures mended since.
        if isinstance(session := progress.model, Session) and session.info:
            marks = {"trained_on": self._provenance.trained_on}
            session.info = session.info.model_copy(update=marks)
        self.history = progress.history
        self._forget_guesses()

    def on_batch_end(self, progress: Progress) -> None:
        self._forget_guesses()

    def on_validation_end(self, progress: Progress) -> None:
        session = progress.model
        if self._remembers:
            session.info = session.info.model_copy(update={"memory": memory_from(progress.results)})
        if self._learns_thresholds:
            counts = np.rint(progress.results["train_counts"] * progress.samples)
            session.info = session.info.model_copy(update={"thresholds": choose_thresholds(counts)})
        validation = self._judged(session, progress.results)
        self._keep(session, validation)
        progress.results = validation.results
        progress.results["seconds"] = self._lap()

    def on_epoch_end(self, progress: Progress) -> None:
        if self._writes:
            self.folder.write_metrics(progress.history)

    def get_state(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "best": self.best and vars(self.best),
            "settings": self._settings,
            "data": {part: list(found) for part, found in self._data.items()},
            "roster": vars(self._provenance.roster),
            "remembers": self._remembers,
            "seconds": time.monotonic() - self._clock,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        stored = _State.model_validate(state)
        folder, weights = self.folder, self.folder.latest_weights()
        of_data = [
            f"the {part} set {change}"
            for part, earlier in stored.data.items()
            if (change := self._data[part].change_from(earlier))
        ]
        if of_data and not self._provenance.is_mended:
            raise changed_error("the data", f": {', and '.join(of_data)}", weights)
        if edits := changes(stored.settings, self._settings, "{name} is {new}, and was {old}"):
            raise changed_error(folder.settings, f": {'; '.join(edits)}", weights)
        self.start = stored.start
        self.best = Validation(**state["best"]) if stored.best else None
        if (best := self.best) and (earlier := self._provenance.earlier):
            kept = self._provenance.roster.survivors(earlier.validation)
            self.best = replace(
                best, guesses=best.guesses[kept], confidences=best.confidences[kept]
            )
        self._clock = time.monotonic() - stored.seconds

    def is_sound(self, row: Mapping[str, float]) -> bool:
        """Whether the weights of that epoch gave finite outputs."""
        return math.isfinite(row[f"val_{self.task.error}"])

    def _judged(self, session: Session, results: Mapping[str, Any]) -> Validation:
        """The validation that has just ended, by the thresholds that the session now has."""
        by_batch = zip_longest(*ranks().gather(self._guesses, "collecting guesses"))
        in_order = (part for parts in by_batch for part in parts if part)
        guesses, confidences = map(np.concatenate, zip(*in_order, strict=True))
        thresholds = session.info.thresholds if session.info else ()
        results = {**results, **_at_thresholds(guesses, self._val.dataset, thresholds)}
        row = {name: results[name] for name in self.task.results if name in results}
        return Validation(row["epoch"], row, guesses, confidences, thresholds)

    def _keep(self, session: Session, validation: Validation) -> None:
        if not self.is_sound(validation.results):
            return
        weights = weights_in(engine_of(session), None)
        if self._writes:
            save_weights(self.folder.last, in_users_units(weights))
        score = validation.results[self.score]
        # A score may be undefined, as R² is on one sample. The latest weights then count as best.
        record = self.best.results[self.score] if self.best else math.nan
        if math.isnan(record) or improves(score, record, self.score):
            if self._writes:
                link_file(self.folder.last, self.folder.best)
            self.best = validation

    def _note_guesses(self, output: NDArray[Any], label: object) -> tuple[int, int]:
        self._guesses.append((self.task.guess(output), output.max(axis=1)))
        self.validated += len(output)
        return 0, 1

    def _forget_guesses(self) -> None:
        self._guesses, self.validated = [], 0

    def _lap(self) -> float:
        """Laps follow each other without a gap, so they count the writing of checkpoints too."""
        began, self._clock = self._clock, time.monotonic()
        return round(self._clock - began, 3)
