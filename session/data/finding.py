"""Finding the pictures that a list names, wherever its maker kept them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from session.data.folders import is_picture, list_folder
from session.data.labels import is_number, listed
from session.data.names import is_no_class, part_of
from session.errors import DataError
from session.formats.file_names import storable

_IMPLIED_SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".JPG", ".JPEG", ".PNG")
_PROBED_NAMES = 20
_DEEPEST = 5
_ELSEWHERE = re.compile(r"(\w+:)?[/\\]")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before a file's own name


class Finder:
    """Looks in `images`; or else around the list, first by path and then by name alone."""

    def __init__(self, path: Path, images: Sequence[Path]) -> None:
        self._path = path
        self._images = list(images)
        self._roots = self._images or [path.parent]

    def find(self, names: Sequence[str], part: str | None) -> list[Path | None]:
        """`part` is the one that the names belong to, which decides between namesakes."""
        base = self._base(names)
        found = [base and _in_folder(base, name) for name in names]
        # Where the names are proper paths, a namesake in another folder is another picture.
        is_exact = base in (self._path.parent, Path()) and not self._images
        for row, name in enumerate(names):
            if found[row] is None and not (is_exact and is_picture(Path(name))):
                file = self._search(name, part)
                if not (is_exact and base and file and file.parent != (base / name).parent):
                    found[row] = file
        first: dict[Path, str] = {}
        for name, file in zip(names, found, strict=True):
            other = first.setdefault(file, name) if file else name
            if other != name and _steps(other)[:-1] != _steps(name)[:-1]:
                raise DataError(
                    f"{self._path}: both {other!r} and {name!r} lead to {file}. Mend the names, "
                    "or give the folder that they start from with --images."
                )
        return found

    def knows(self, name: str) -> bool:
        return bool(self._namesakes(name))

    def places(self) -> str:
        """Where pictures are looked for, as a phrase."""
        return f"{listed([root.absolute() for root in self._roots])} or the folders inside"

    def _base(self, names: Sequence[str]) -> Path | None:
        """The one folder that the names start from."""

        def holds_pictures(folder: Path) -> bool:
            return any(_in_folder(folder, name) for name in names[:_PROBED_NAMES] if name)

        folders = self._images
        if not folders:
            for folder in (self._path.parent, self._path.with_suffix(""), Path()):
                if holds_pictures(folder):
                    return folder
            folders = list_folder(self._path.parent).folders
        fitting = list(filter(holds_pictures, folders))
        return fitting[0] if len(fitting) == 1 else None

    def _search(self, name: str, part: str | None) -> Path | None:
        steps = _steps(name)[:-1]
        overlaps = {file: _overlap(steps, folders) for file, folders in self._namesakes(name)}
        if _ELSEWHERE.match(name):  # another machine's folders say little
            overlaps = {file: max(overlap, 0) for file, overlap in overlaps.items()}
        most = max(overlaps.values(), default=-1)
        files = [file for file, overlap in overlaps.items() if overlap == most >= 0]
        parts = {file: self._part_at(file) for file in files}
        if part == "train":
            files = [file for file in files if parts[file] in (None, "train")]
        if len(files) > 1:
            files = [file for file in files if parts[file] == (part or "train")] or files
        if len(files) > 1 and part not in (None, "train"):
            files = [file for file in files if parts[file] != "train"] or files
        if len(files) > 1:
            raise DataError(
                f"{self._path}: its picture {name!r} could be in any of {listed(files, 3)}. Give "
                "the folder with --images, or put it in front of each name."
            )
        return files[0] if files else None

    def _part_at(self, file: Path) -> str | None:
        root = next((root for root in self._roots if file.is_relative_to(root)), file.parent)
        folders = filter(is_no_class, file.relative_to(root).parts[:-1])
        return next(filter(None, map(part_of, folders)), None)

    def _namesakes(self, name: str) -> list[tuple[Path, list[str]]]:
        last = _steps(name)[-1]
        stem = last.rpartition(".")[0] if is_picture(Path(last)) else last
        keys = (last, unquote(last), _UPLOAD_MARK.sub("", unquote(last)), _unpadded(stem))
        return next((self._index[key] for key in keys if key in self._index), [])

    @cached_property
    def _index(self) -> dict[str, list[tuple[Path, list[str]]]]:
        """By name and by stem: each picture, with the folders that lead to it from its root."""
        pictures = [(root, file) for root in self._roots for file in _pictures(root, _DEEPEST)]
        if not pictures and not self._images:  # as with annotations/list.csv beside images/
            above = self._path.absolute().parent.parent
            self._roots += [each for each in list_folder(above).folders if is_no_class(each.name)]
            pictures = [(root, file) for root in self._roots for file in _pictures(root, _DEEPEST)]
        index = defaultdict(list)
        for file, root in {file: root for root, file in pictures}.items():
            *folders, name = _steps(str(file.relative_to(root)))
            for key in (name, _unpadded(name.rpartition(".")[0])):
                index[key].append((file, folders))
        return dict(index)


def _pictures(folder: Path, depth: int) -> Iterator[Path]:
    folders, files = list_folder(folder)
    yield from filter(is_picture, files)
    for inner in folders if depth else ():
        if os.access(inner, os.R_OK | os.X_OK):
            yield from _pictures(inner, depth - 1)


def _steps(name: str) -> list[str]:
    """The folders and the file of a path or an address, in one spelling."""
    steps = re.split(r"[/\\]|\?d=", unicodedata.normalize("NFC", name).casefold())
    return [storable(step).casefold() for step in steps if step not in ("", ".", "..")] or [""]


def _unpadded(stem: str) -> str:
    """A spreadsheet drops the zeros of 007."""
    return str(int(stem)) if is_number(stem) else stem


def _overlap(written: list[str], found: list[str]) -> int:
    """How many last folders two paths share; or -1, where cats/1.jpg would become dogs/1.jpg."""
    for count, (one, other) in enumerate(zip(reversed(written), reversed(found), strict=False)):
        if one != other:
            return count if count or is_no_class(other) else -1
    return min(len(written), len(found))


def _in_folder(base: Path, name: str) -> Path | None:
    """The file, also when the list has Windows' slashes, another form of accents, or no suffix."""
    portable = name.replace("\\", "/")
    forms = (unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))
    # Through bytes, a UTF-8 name is also found where the locale claims another encoding.
    spellings = [name, *(os.fsdecode(form.encode()) for form in forms)]
    unpacked = "/".join(map(storable, portable.split("/")))
    spellings.append(unpacked)
    if not is_picture(Path(name)):
        spellings += [
            stem + suffix for stem in (portable, unpacked) for suffix in _IMPLIED_SUFFIXES
        ]
    # Unlike `Path.is_file`, this answers False for a name that is too long.
    return next((base / file for file in spellings if os.path.isfile(base / file)), None)  # noqa: PTH113
