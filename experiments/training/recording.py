"""What a run keeps of each epoch: its results, its weights and its guesses."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from experiments.runs.fingerprint import Fingerprint, changed_error, lasting_settings
from experiments.runs.folder import RunFolder, link_file
from experiments.settings.experiment import Experiment
from experiments.training.parts import Provenance
from session import Session, evaluate, metrics
from session.base.values import changes
from session.callbacks import Callback, Progress, improves
from session.data import Loader
from session.data.loader import checksums
from session.parallel import ranks

_KEPT = ("epoch", "train_ce", "train_acc", "val_ce", "val_acc", "val_f1", "lr")


@dataclass(frozen=True)
class Validation:
    """An epoch's scores and, for each validation sample, the class guessed and its probability."""

    epoch: int
    results: dict[str, float]
    guesses: NDArray[np.int64]
    confidences: NDArray[np.float32]


class _State(BaseModel):
    start: dict[str, int | float] | None
    best: dict[Literal["epoch", "results", "guesses", "confidences"], Any] | None = Field(
        min_length=4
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
    ) -> None:
        self.score = experiment.best_by
        self.metric = (
            metrics.CrossEntropy()
            + metrics.Accuracy()
            + metrics.F1()
            + metrics.Custom(self._note_guesses, name="guesses")
        )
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
        self._guesses: list[tuple[NDArray[np.int64], NDArray[np.float32]]] = []
        self._clock = time.monotonic()

    def evaluate_start(self, session: Session) -> dict[str, float]:
        """Scores the weights as they were loaded, as the epoch before the first."""
        self._clock = time.monotonic()
        results = evaluate(session, self._val, self.metric, prefix="val")
        self.start = _kept({"epoch": self._first_epoch, **results}) | {"seconds": self._lap()}
        return self.start

    def keep_start(self, session: Session) -> None:
        """Records epoch 0 as the whole of a run that only evaluates."""
        assert self.start is not None
        self.history = [self.start]
        self._keep(session, self.start)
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
        row = progress.results = _kept(progress.results)
        self._keep(progress.model, row)
        row["seconds"] = self._lap()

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

    def _keep(self, session: Session, row: dict[str, Any]) -> None:
        if not is_sound(row):
            return
        session.save_state(self.folder.last)
        record = self.best.results[self.score] if self.best else None
        if improves(row[self.score], record, self.score):
            if self._writes:
                link_file(self.folder.last, self.folder.best)
            by_batch = zip_longest(*ranks().gather(self._guesses, "collecting guesses"))
            in_order = (part for parts in by_batch for part in parts if part)
            guesses, confidences = map(np.concatenate, zip(*in_order, strict=True))
            self.best = Validation(row["epoch"], row, guesses, confidences)

    def _note_guesses(self, output: NDArray[Any], label: object) -> tuple[int, int]:
        self._guesses.append((output.argmax(axis=1), output.max(axis=1)))
        self.validated += len(output)
        return 0, 1

    def _forget_guesses(self) -> None:
        self._guesses, self.validated = [], 0

    def _lap(self) -> float:
        """Laps follow each other without a gap, so they count the writing of checkpoints too."""
        began, self._clock = self._clock, time.monotonic()
        return round(self._clock - began, 3)


def is_sound(row: Mapping[str, float]) -> bool:
    """Whether the weights of that epoch gave finite outputs."""
    return math.isfinite(row["val_ce"])


def _kept(results: Mapping[str, Any]) -> dict[str, Any]:
    return {name: results[name] for name in _KEPT if name in results}
