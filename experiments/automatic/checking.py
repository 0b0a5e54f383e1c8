"""The audit inside the automatic recipe, and what follows from it for the score."""

from collections.abc import Callable, Iterator

import numpy as np

from experiments.auditing.examining import Examiner
from experiments.auditing.findings import Pictures
from experiments.auditing.page import write_audit
from experiments.automatic.preparing import Start
from experiments.probing.ridge import Ridge
from experiments.runs.folder import RunFolder
from experiments.terminal.screen import Screen
from experiments.terminal.text import counted, result_text
from experiments.training.recording import Validation
from experiments.training.tasks import task_of
from session.base.arrays import Array
from session.data import Dataset
from session.parallel import ranks


class Check:
    """It reads the first backbone's features, and gives nothing back to the model."""

    def __init__(self, start: Start, folder: RunFolder, screen: Screen) -> None:
        self._start, self._folder, self._screen = start, folder, screen
        self._is_held_out = start.provenance.is_held_out
        self._examiner = Examiner(start.backbone, len(start.train) + len(start.val))
        self._is_copied = np.zeros(len(start.val), np.bool_)
        self._train: Dataset

    def see_training(self, features: Array, train: Dataset, ridges: tuple[Ridge, ...]) -> None:
        self._train = train
        self._examiner.see_training(features, train, ridges)

    def finish(self, features: Array, val: Dataset, has_time: Callable[[], bool]) -> None:
        def on_one_rank() -> Array:
            self._examiner.see_validation(features, val)
            audit = self._examiner.audit(Pictures(self._train, val, self._is_held_out), has_time)
            # A run that resumes may find a table that its user has edited.
            if not (self._start.is_decided and self._folder.audit_table.exists()):
                write_audit(self._folder, audit, self._start.experiment)
            where = f"; see {self._folder.audit_page}" if audit.findings else ""
            self._screen.say("Audit", audit.sentence() + where)
            return audit.is_copied

        self._is_copied = ranks().on_first(on_one_rank, "auditing the data")

    def scored(self, val: Dataset) -> Array:
        """Which of `val` count. In a split of our own, a training picture's copies do not."""
        is_copied = self._is_copied[: len(val)]
        is_left_out = is_copied & self._is_held_out & (not is_copied.all())
        return np.flatnonzero(~is_left_out)

    def notes(self, val: Dataset) -> Iterator[str]:
        if count := len(val) - len(self.scored(val)):
            yield (
                f"The score leaves out {counted(count, 'held-out picture')} of which training has "
                "a copy."
            )

    def warnings(self, val: Dataset, outputs: Array, judged: Validation) -> Iterator[str]:
        is_copied = self._is_copied[: len(val)]
        if is_copied.all():
            yield "Every validation picture is a copy of a training picture, so the score is void."
        elif is_copied.any() and not self._is_held_out:
            score = task_of(val).scores[0]
            rest = Validation.of_outputs(
                outputs[~is_copied], val.subset(~is_copied), judged.thresholds
            )
            yield (
                f"Training has copies of {is_copied.sum():,} of the {len(val):,} validation "
                f"pictures. Without these leaks, {score} is "
                f"{result_text(score, rest.results[score])}."
            )
