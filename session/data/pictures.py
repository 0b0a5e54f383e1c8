"""Pictures without labels, for prediction."""

from collections.abc import Iterable
from pathlib import Path

from session.data.dataset import Dataset
from session.data.folders import note_ignored, pictures_in
from session.data.parts import Reading
from session.data.screening import screen
from session.data.sources import Source, existing
from session.data.stores import FileStore
from session.errors import DataError


def load_pictures(
    paths: Iterable[Source], *, skip_bad: bool = False
) -> tuple[Dataset, tuple[str, ...]]:
    """The files, and the pictures at any depth in the folders, in order; and notes for the user."""
    reading = Reading(skip_bad)
    files: list[Path] = []
    ignored: list[Path] = []
    for path in map(existing, paths):
        found = pictures_in(path, ignored) if path.is_dir() else [path]
        if not found:
            raise DataError(f"{path}: holds no pictures.")
        files += found
    if not files:
        raise DataError("Give at least one picture, or a folder of them.")
    note_ignored(ignored, "file(s) not named as pictures", reading)
    dataset = screen(Dataset(FileStore(files), None), reading)
    return dataset, tuple(reading.notes)
