"""How a run's data falls into its two parts, given what its weights have been trained on."""

from functools import partial
from pathlib import Path

import numpy as np

from experiments.runs.bad_pictures import read_bad_pictures
from experiments.runs.fingerprint import Fingerprint, changed_error
from experiments.runs.folder import RunFolder
from experiments.runs.roster import PARTS, Roster, entries_of
from experiments.settings.experiment import Experiment
from experiments.training.excluding import without_excluded
from session import ModelInfo
from session.base.records import record
from session.data import Dataset, Loader
from session.data.dataset import Parts, Reading, marks_of
from session.data.loader import checksums
from session.data.marks import MOST_KEPT, decode_marks, encode_marks
from session.data.splits import VAL_FRACTION, Splits, divided
from session.parallel import ranks
from session.training.resuming import callback_state


@record
class Provenance:
    """What is known of a run's samples.

    Attributes:
        earlier: The roster of the checkpoint that it goes on from.
        trained_on: The marks for its weights: of its training pictures, and its ancestors'.
        leak: A warning, if validation pictures are among those.
        is_held_out: The data has no validation part of its own.
    """

    roster: Roster
    earlier: Roster | None
    trained_on: str | None
    leak: str | None
    is_held_out: bool

    @property
    def is_mended(self) -> bool:
        """Whether bad pictures have been replaced or left out since the checkpoint."""
        return self.earlier is not None and not self.roster.is_like(self.earlier)


class Division:
    """Divides a source for `load_splits`. `info` is of the starting weights, or the checkpoint."""

    def __init__(
        self, experiment: Experiment, info: ModelInfo | None, checkpoint: Path | None
    ) -> None:
        self.split_by = experiment.split_by or "content"
        self._experiment, self._info = experiment, info
        self._seen = decode_marks(info.trained_on or "" if info else "")
        self._state = callback_state(checkpoint, "Recorder") if checkpoint else {}
        self.may_remember = not checkpoint or bool(self._state.get("remembers"))
        self._earlier = None
        if checkpoint and (stored := self._state.get("roster")):
            self._earlier = Roster.from_state(stored, checkpoint)
        self._folder = RunFolder(experiment.out or Path())
        self._total = 0
        self._is_held_out = False

    def __call__(self, source: Parts, reading: Reading) -> Parts:
        experiment, folder = self._experiment, self._folder
        self._total = len(source.train) + len(source.val or ())
        self._is_held_out = source.val is None
        if self._earlier:
            read = partial(read_bad_pictures, folder.bad_pictures)
            bad = ranks().on_first(read, "reading the list of bad pictures")
            return Parts(*self._earlier.find(source, reading, bad, folder.latest_weights()))
        splits = experiment.epochs != 0 or experiment.val_fraction is not None
        if splits and source.val is None and self._has_unmarked_weights_for(source.train):
            self.split_by = "position"
            reading.notes.append(
                "The weights do not say which pictures they trained on, so the data is split by "
                "position, as their run would have. If pictures have come or gone since, the score "
                "may be too high."
            )
        parts = divided(
            source,
            reading,
            val_fraction=experiment.val_fraction or VAL_FRACTION,
            limit=experiment.limit,
            split=splits,
            by=self.split_by,
            trained_on=self._seen,
        )
        if experiment.exclude:
            parts = without_excluded(parts, source, Path(experiment.exclude), reading.notes)
        if experiment.skip_bad and self._state.get("settings", {}).get("skip_bad") == "false":
            self._earlier = self._roster_by_fingerprint(parts)
        return parts

    def provenance(self, splits: Splits) -> Provenance:
        val_marks = marks_of(splits.val)
        marks = val_marks if splits.train is splits.val else marks_of(splits.train)
        entries = entries_of(splits.train, marks), entries_of(splits.val, val_marks)
        roster = Roster(*entries, self._total)
        if self._experiment.epochs == 0:
            known, trained_on = self._seen, self._info.trained_on if self._info else None
        else:
            known = np.union1d(self._seen, marks)
            trained_on = encode_marks(known)
        leak = None
        if count := np.count_nonzero(np.isin(val_marks, known)):
            least = "At least " if len(self._seen) >= MOST_KEPT else ""
            leak = (
                f"{least}{count:,} of the {len(val_marks):,} validation pictures are ones that the "
                "model has trained on, so the score is higher than new pictures will give."
            )
        return Provenance(roster, self._earlier, trained_on, leak, self._is_held_out)

    def _has_unmarked_weights_for(self, train: Dataset) -> bool:
        """Whether the weights may well be from a run of the first release on this data."""
        info, is_open = self._info, self._experiment.split_by is None and train.groups is None
        return bool(is_open and info and info.trained_on is None and info.classes == train.classes)

    def _roster_by_fingerprint(self, parts: Parts) -> Roster:
        """For a run that kept no roster, and now skips pictures: its parts, before they are."""
        assert parts.val is not None
        for part, dataset in zip(PARTS, (parts.train, parts.val), strict=True):
            earlier = Fingerprint(*self._state["data"][part])
            if change := Fingerprint(*checksums(Loader(dataset, 1))).change_from(earlier):
                weights = self._folder.latest_weights()
                raise changed_error("the data", f": the {part} set {change}", weights)
        training, validation = (entries_of(p, marks_of(p)) for p in (parts.train, parts.val))
        return Roster(training, validation, self._total)
