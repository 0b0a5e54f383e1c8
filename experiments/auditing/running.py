"""The `audit` command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from experiments.auditing.examining import Examiner
from experiments.auditing.findings import Audit, Pictures
from experiments.auditing.page import write_audit
from experiments.probing.features import Extractor, Pass, table_dtype
from experiments.probing.heads import bytes_a_picture, companies_of, fit_ridges
from experiments.probing.opening import FIRST, open_first_backbone
from experiments.probing.reading import read_data
from experiments.report.labels import labels_text
from experiments.report.summary import nearby
from experiments.runs.folder import RunFolder, check_writable
from experiments.settings.experiment import AUTO, Experiment
from experiments.settings.resolving import backbone_named, contexts
from experiments.terminal.screen import Screen
from experiments.terminal.shell import command_line
from experiments.terminal.text import counted
from experiments.training.tasks import task_of
from session.base.arrays import Array
from session.data import Dataset
from session.data.dataset import fair_order
from session.errors import ConfigError, DataError
from zoo.backbones import Backbone

_LOT_BYTES = 300 << 20
_LINES_A_PASS = 10

#: Gives a row for each picture.
Features = Callable[[Dataset], Array]


def run_audit(experiment: Experiment) -> None:
    screen, folder = Screen(is_dispensable=True), _checked_folder(experiment)
    source = experiment.backbones[0] if experiment.backbones else AUTO
    source = FIRST if source == AUTO else backbone_named(source)
    with screen.relaying_logs():
        experiment, splits, provenance = read_data(experiment, screen)
        train, val = splits.train.subset(fair_order(splits.train)), splits.val
        if not np.ptp(train.labels, axis=0).any():
            raise DataError("All training pictures have the same label, so none can be judged.")
        pictures = Pictures(train, val, provenance.is_held_out)
        amount = f"{counted(len(pictures), 'picture')}, {task_of(train).describe(train)}"
        screen.say("Data", f"{nearby(str(experiment.data))}: {amount}")
        screen.say("Labels", labels_text(train, val))
        with screen.busy(f"Fetching {source}"):
            backbone, notes = open_first_backbone(source, experiment, train)
        screen.note(*splits.notes, *notes)
        with screen.busy("Looking at the pictures"):
            passes = _Passes(experiment, backbone, pictures, screen)
            audit = examine(pictures, backbone, passes.training, passes.validation)
    write_audit(folder, audit, experiment)
    screen.say("Found", audit.sentence())
    screen.say("Pictures", str(folder.audit_page))
    screen.say("Table", str(folder.audit_table))
    if audit.findings:
        flags = command_line(["--exclude", str(folder.audit_table)])
        screen.note(f"To train without them, delete the rows that are fine and give {flags}.")


def examine(
    pictures: Pictures, backbone: Backbone, of_training: Features, of_validation: Features
) -> Audit:
    """Holds one lot's features at a time. Any stretch of training must be a fair sample."""
    examiner = Examiner(backbone, len(pictures))
    for lot in _lots(pictures.train, backbone, value_bytes=2):
        features = of_training(lot)
        companies = companies_of(features, backbone.averages, lot)
        examiner.see_training(features, lot, fit_ridges(backbone, features, lot, companies))
        del features
    for lot in _lots(pictures.val, backbone, value_bytes=12):  # with a ridge's two copies
        examiner.see_validation(of_validation(lot), lot)
    return examiner.audit(pictures)


def _lots(part: Dataset, backbone: Backbone, value_bytes: int) -> list[Dataset]:
    needed = len(part) * bytes_a_picture(backbone, part, value_bytes)
    lots = np.array_split(np.arange(len(part)), -(-needed // _LOT_BYTES))
    return list(map(part.subset, lots))


def _checked_folder(experiment: Experiment) -> RunFolder:
    assert experiment.out is not None
    check_writable("--out", experiment.out, is_folder=True)
    folder = RunFolder(experiment.out)
    for flag, given in ("--exclude", experiment.exclude), ("--data", experiment.data):
        if isinstance(given, str) and folder.audit_table.resolve() == Path(given).resolve():
            raise ConfigError(f"The audit would overwrite {flag} {given}. Give another --out.")
    return folder


class _Passes:
    """With the number types of the automatic recipe, so that each finds the other's features."""

    def __init__(
        self, experiment: Experiment, backbone: Backbone, pictures: Pictures, screen: Screen
    ) -> None:
        self._extractor = partial(
            Extractor,
            backbone,
            context=contexts(experiment.context),
            batch_size=experiment.batch_size,
        )
        self._frozen_dtype = experiment.frozen_dtype or "auto"
        self._title, self._total, self._screen = backbone.title, len(pictures), screen
        self._kept_as = table_dtype(len(pictures.train))
        self._done = self._lines = 0

    def training(self, lot: Dataset) -> Array:
        return self._run(self._extractor(frozen_dtype=self._frozen_dtype), lot, self._kept_as)

    def validation(self, lot: Dataset) -> Array:
        return self._run(self._extractor(frozen_dtype="float32"), lot, np.float32)

    def _run(self, extractor: Extractor, lot: Dataset, dtype: type[np.floating]) -> Array:
        features = extractor.features(lot, dtype, self._show)
        self._done += len(lot)
        return features

    def _show(self, progress: Pass) -> bool:
        done = self._done + progress.done
        if (lines := _LINES_A_PASS * done // self._total) > self._lines:
            self._lines = lines
            self._screen.say("", f"{self._title} {done:,}/{self._total:,}")
        return True
