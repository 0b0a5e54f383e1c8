"""Pictures in folders, one folder for each class."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from session.data.dataset import Dataset, Reading
from session.data.decoding import SUFFIXES
from session.data.labels import encode_names, listed
from session.data.stores import FileStore
from session.errors import DataError

# What operating systems, archivers and file servers leave about, besides names with a dot first.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


class Listing(NamedTuple):
    folders: list[Path]
    files: list[Path]


def list_folder(folder: Path) -> Listing:
    """What a person would see in the folder, sorted by name."""
    listing = Listing([], [])
    try:
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER:
                    kind = listing.folders if entry.is_dir() else listing.files
                    kind.append(folder / entry.name)
    except OSError as error:
        raise DataError(f"{folder}: cannot be read. {error.strerror}.") from error
    return listing


def walk(folder: Path) -> Iterator[Path]:
    """The files at any depth. Links are followed, and no folder is entered twice."""
    waiting, seen = [folder], set()
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = list_folder(current)
            yield from files
            waiting += reversed(folders)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def picture_folders(folder: Path) -> list[Path]:
    """The folder's own folders that hold a picture at any depth."""
    return [inner for inner in list_folder(folder).folders if any(map(is_picture, walk(inner)))]


def pictures_in(folder: Path, ignored: list[Path]) -> list[Path]:
    """The pictures at any depth. The other files are added to `ignored`."""
    pictures: list[Path] = []
    for path in walk(folder):
        (pictures if is_picture(path) else ignored).append(path)
    return pictures


def note_ignored(ignored: list[Path], why: str, reading: Reading) -> None:
    if ignored:
        reading.notes.append(f"Left out {len(ignored):,} {why}: {listed(ignored, 3)}.")


def read_class_folders(folder: Path, reading: Reading) -> Dataset:
    """`folder` must have at least one folder with pictures."""
    class_folders, loose = list_folder(folder)
    ignored: list[Path] = []
    pictures = {inner: pictures_in(inner, ignored) for inner in class_folders}
    paths = [path for found in pictures.values() for path in found]
    # macOS stores accents as separate characters; a class must be the same on any machine.
    names = [unicodedata.normalize("NFC", each.name) for each in pictures for _ in pictures[each]]
    empty = [inner for inner, found in pictures.items() if not found]
    note_ignored(empty, "folder(s) without pictures", reading)
    note_ignored(ignored, "file(s) not named as pictures", reading)
    note_ignored(list(filter(is_picture, loose)), "picture(s) in no class folder", reading)
    return Dataset(FileStore(paths), *encode_names(names))
