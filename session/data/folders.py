"""Pictures in folders, one folder for each class."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from session.data.dataset import VAL_WORDS, Dataset, Reading
from session.data.decoding import SUFFIXES
from session.data.labels import UnlabelledError, encode_names, listed
from session.data.names import is_batch, is_no_class, is_place, part_of
from session.data.stores import FileStore
from session.errors import DataError

# What operating systems, archivers and file servers leave about, besides names with a dot first.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
#: What `label` may say where there is no list.
FOLDER_LABELS = ("folder", "subfolder", "filename")
_NUMBERED_NAME = re.compile(r"(.*?[^\W\d_])[\W_]*\d[\W\d_]*")


class Listing(NamedTuple):
    folders: list[Path]
    files: list[Path]


def list_folder(folder: Path) -> Listing:
    """What a person would see in the folder, sorted by name."""
    return Listing(*([folder / name for name in names] for names in _names_in(folder)))


def _names_in(folder: Path) -> tuple[list[str], list[str]]:
    """Those of its folders, and of its files."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER:
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DataError(f"{folder}: cannot be read. {error.strerror}.") from error
    return sorted(folders), sorted(files)


def walk(folder: Path) -> Iterator[Path]:
    """The files at any depth. Links are followed, and no folder is entered twice."""
    waiting, seen = [folder], set()
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = _names_in(current)
            # Paths are slow to make, and many callers stop at the first picture.
            yield from (current / name for name in files)
            waiting += (current / name for name in reversed(folders))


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


def read_class_folders(folder: Path, reading: Reading, but: Sequence[Path] = ()) -> Dataset:
    """`folder` must have at least one folder with pictures. `but` leaves out some of its lots."""
    class_folders, loose = list_folder(folder)
    origin = f"the folders in {folder.name}" if part_of(folder.name) else "the folders' names"
    if _are_lots(outer := picture_folders(folder), reading):
        outer = [lot for lot in outer if lot not in but]
        listings = [list_folder(lot) for lot in outer]
        class_folders = [inner for listing in listings for inner in listing.folders]
        loose += [file for listing in listings for file in listing.files]
        origin = f"the folders in {listed([lot.name for lot in outer], 3)}"
    ignored: list[Path] = []
    pictures = {inner: pictures_in(inner, ignored) for inner in class_folders}
    paths = [path for found in pictures.values() for path in found]
    # macOS stores accents as separate characters; a class must be the same on any machine.
    names = [unicodedata.normalize("NFC", each.name) for each in pictures for _ in pictures[each]]
    if not paths:
        raise DataError(f"--label subfolder: the folders in {folder} have no folders of pictures.")
    empty = [inner for inner, found in pictures.items() if not found]
    note_ignored(empty, "folder(s) without pictures", reading)
    note_ignored(ignored, "file(s) not named as pictures", reading)
    note_ignored(list(filter(is_picture, loose)), "picture(s) in no class folder", reading)
    return Dataset(FileStore(paths), *encode_names(names), origin=origin)


def shares_classes(folders: list[Path]) -> list[str]:
    """The names of the inner folders that several of `folders` have, if all have some."""
    inner = [{each.name for each in picture_folders(folder)} for folder in folders]
    counts = Counter(name for names in inner for name in names)
    shared = sorted(name for name, count in counts.items() if count > 1)
    is_filing = all(is_no_class(name) and not part_of(name) for name in shared)
    return shared if all(inner) and len(counts) > 1 and not is_filing else []


def has_classes(folder: Path) -> bool:
    inner = picture_folders(folder)
    return not all(is_no_class(each.name) for each in inner) or bool(shares_classes(inner))


def _are_lots(folders: list[Path], reading: Reading) -> bool:
    """Whether the classes are a level further down, as in fold_0/cat and fold_1/cat."""
    if reading.label in FOLDER_LABELS:
        return reading.label == "subfolder"
    if _are_lots_like_the_training_part(folders, reading):
        return True
    if not (shared := shares_classes(folders)):
        return len(folders) > 1 and all(is_no_class(f.name) and has_classes(f) for f in folders)
    names, has_parts = [folder.name for folder in folders], any(map(part_of, shared))
    if all(map(is_batch, names)):
        if has_parts and all(map(part_of, shared)):
            raise DataError(
                f"{folders[0].parent}: each of {listed(names, 3)} has its own {listed(shared)}. "
                "Give the path of one of them."
            )
        return True
    if all(map(is_place, names)) and not (has_parts or reading.as_released):
        reading.notes.append(
            f"The classes are the folders inside {listed(names, 3)}. If those places are the "
            "classes, give --label folder."
        )
        return True
    remedy = "" if has_parts else " If those are the classes, give --label subfolder."
    if parts := [folder for folder in folders if part_of(folder.name) in VAL_WORDS]:
        remedy = f" To validate on one, give the other as --data, and --val {parts[0]}."
    reading.notes.append(
        f"The classes are {listed(names, 3)}, and the folders that they share, "
        f"{listed(shared, 3)}, are merged.{remedy}"
    )
    return False


def _are_lots_like_the_training_part(folders: list[Path], reading: Reading) -> bool:
    """A validation part may be a single lot, such as one site, whose inner folders tell."""
    known = set(reading.learnt.classes) if reading.learnt else set()
    is_lot = (is_batch(each.name) or is_place(each.name) for each in folders)
    if not known or not all(is_lot) or known.intersection(each.name for each in folders):
        return False
    return any(inner.name in known for each in folders for inner in picture_folders(each))


def read_file_names(folder: Path, reading: Reading) -> Dataset:
    """Each picture's class is its name up to a last number, as in cat.12.jpg or sea_lion_3.jpg."""
    ignored: list[Path] = []
    paths = pictures_in(folder, ignored)
    names = [_NUMBERED_NAME.fullmatch(unicodedata.normalize("NFC", path.stem)) for path in paths]
    if not paths or None in names:
        found = paths[names.index(None)] if paths else folder
        raise (DataError if any(names) else UnlabelledError)(
            f"{found}: --label filename expects a class and then a number, as in cat.1.jpg."
        )
    note_ignored(ignored, "file(s) not named as pictures", reading)
    encoded = encode_names([name[1] for name in names if name])
    return Dataset(FileStore(paths), *encoded, origin="the files' names")
