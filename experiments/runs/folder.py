"""A run's folder, and the files in it."""

import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from experiments.settings.config_file import encode_experiment
from experiments.settings.experiment import Experiment
from session.errors import ConfigError, FormatError
from session.formats.atomic import atomic_write, unless_in_use, write_error
from session.formats.text import read_text

RUNS = Path("runs")
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "experiment.toml"
        self.metrics = path / "metrics.jsonl"
        self.best = path / "best.params"
        self.last = path / "last.params"
        self.checkpoint = path / "checkpoint.params"
        self.report = path / "report.html"
        self.predictions = path / "val_predictions.csv"
        self.audit_page = path / "audit.html"
        self.audit_table = path / "audit.csv"
        weights = self.best, self.last, self.checkpoint
        self.results = self.metrics, *weights, self.report, self.predictions
        self.bad_pictures = path / "bad_pictures.json"

    def has_results(self) -> bool:
        return any(path.exists() for path in self.results)

    def latest_weights(self) -> Path | None:
        """In the first epoch, a run has only its checkpoint, or nothing."""
        return next((path for path in (self.last, self.checkpoint) if path.exists()), None)

    def require_no_run(self) -> None:
        if self.settings.exists() or self.has_results():
            raise ConfigError(
                f"--out {self.path} holds a run already. Go on with it by adding --resume, or "
                "name another folder."
            )

    @contextmanager
    def running(self, experiment: Experiment) -> Iterator[None]:
        """Keeps other runs out. A new run that ends with nothing to show leaves nothing behind."""
        was_there = self.path.exists()
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise ConfigError(f"{self.path}: another process is training there.") from None
        except OSError as error:
            raise write_error(self.path, error) from error
        is_new = False
        try:
            if not experiment.resume:
                self.require_no_run()
                is_new = True
                self.write_settings(experiment)
            for result in self.results:  # what a process left that was killed during a save
                for unfinished in self.path.glob(f".{result.name}*.tmp"):
                    unfinished.unlink()
            yield
        finally:
            is_barren = is_new and not self.has_results()
            if is_barren:
                self.settings.unlink(missing_ok=True)
            lock.release()
            with suppress(OSError):
                (self.path / _LOCK).unlink(missing_ok=True)
                if is_barren and not (was_there and experiment.out):
                    self.path.rmdir()

    def write_settings(self, experiment: Experiment) -> None:
        with atomic_write(self.settings) as stream:
            stream.write(encode_experiment(experiment))

    def write_metrics(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """All rows each time, so that an epoch done again after a crash is not listed twice."""
        with unless_in_use(), atomic_write(self.metrics) as stream:
            for row in rows:
                finite = {key: x if math.isfinite(x) else None for key, x in row.items()}
                stream.write(json.dumps(finite).encode() + b"\n")

    def read_metrics(self) -> list[dict[str, float]]:
        """The rows so far, with NaN where JSON had to say null."""
        lines = read_text(self.metrics).split("\n") if self.metrics.exists() else []
        return [self._row(line, number) for number, line in enumerate(lines, 1) if line.strip()]

    def _row(self, line: str, number: int) -> dict[str, float]:
        with suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and "epoch" in row:
                row = {key: math.nan if x is None else x for key, x in row.items()}
                if all(isinstance(x, int | float) for x in row.values()):
                    return row
        raise FormatError(f"{self.metrics}, line {number}: is not an epoch's results.")


def new_folder(model: str | None) -> RunFolder:
    """Makes a folder under runs/ that no other run has. Names sort by time."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{Path(model or 'model').stem}"
    path, attempts = RUNS / name, count(2)
    try:
        RUNS.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return RunFolder(path)
            path = RUNS / f"{name}-{next(attempts)}"
    except OSError as error:
        raise write_error(path, error) from error


def check_writable(flag: str, path: Path, *, is_folder: bool = False) -> None:
    """Finds the usual faults before any work is spent."""
    if path.exists() and path.is_dir() != is_folder:
        found, wanted = ("file", "folder") if is_folder else ("folder", "file")
        raise ConfigError(f"{flag} {path} is a {found}. Give the name of a {wanted}.")
    above = [path, *path.absolute().parents] if is_folder else path.absolute().parents
    nearest = next(folder for folder in above if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ConfigError(f"{flag} {path} cannot be written: {nearest} is not a writable folder.")


def copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as reading, atomic_write(target) as writing:
        shutil.copyfileobj(reading, writing)


def link_file(source: Path, target: Path) -> None:
    """Gives `source`'s bytes a second name. They stay, as a later save replaces the first name."""
    temporary = target.with_name(f".{target.name}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        os.link(source.resolve(), temporary)
        temporary.replace(target)
    except OSError:  # FAT and many network disks have no hard links
        temporary.unlink(missing_ok=True)
        copy_file(source, target)
