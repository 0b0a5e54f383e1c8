"""`--exclude`: leaving out the pictures that a table names, as a rule an audit's."""

import filecmp
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.terminal.text import counted
from session.base.patterns import some_of
from session.data import Dataset
from session.data.dataset import Parts, storage_of
from session.data.lists import SHEET_SUFFIXES
from session.data.stores import ArrayStore
from session.errors import DataError
from session.formats.sheets import read_sheet
from session.formats.tables import read_rows

_Steps = tuple[str, ...]


class _Row(NamedTuple):
    line: int
    file: str
    problem: str


def names_of(train: Dataset, val: Dataset | None) -> tuple[list[str], list[str]]:
    """What a table calls each sample of the two parts."""
    training, validation = (
        [part.name_of(index) for index in range(len(part))] if part else [] for part in (train, val)
    )
    if val and isinstance(store := storage_of(val)[0], ArrayStore):
        other = storage_of(train)[0]
        if store is not other and store.name(0) == other.name(0):  # arrays that came from no file
            validation = [f"validation {name}" for name in validation]
    return training, validation


def without_excluded(parts: Parts, source: Parts, table: Path, notes: list[str]) -> Parts:
    """`parts` were taken from `source`. They lose pictures, and the others keep their sides."""
    rows = _read(table, notes)
    finder = _Finder([name for names in names_of(*source) for name in names])
    problems: dict[str, set[str]] = defaultdict(set)
    unknown = []
    for row in rows:
        if len(found := finder.find(row.file)) > 1:
            raise DataError(
                f"{table}, line {row.line}: {row.file} could be any of {some_of(found)}. Give "
                "more of its path."
            )
        if found:
            problems[found[0]].add(row.problem)
        else:
            unknown.append(row.file)
    if unknown and not problems:
        raise DataError(
            f"--exclude {table}: names no picture of this data, but {some_of(unknown)}. Give the "
            "table of this data's audit, or leave --exclude out."
        )

    kept: list[Dataset] = []
    seen: set[str] = set()
    for kind, part, names in zip(("training", "validation"), parts, names_of(*parts), strict=True):
        if part is None:
            continue
        stays = np.fromiter(_staying(names, problems, finder.repeated, seen), np.bool_)
        if not stays.any():
            raise DataError(
                f"--exclude {table}: leaves no {kind} picture. Delete some of its rows."
            )
        kept.append(part.subset(stays))
    gone = sum(len(part) for part in parts if part) - sum(map(len, kept))
    notes.append(f"{table.name} leaves out {counted(gone, 'picture')}.")
    if unknown:
        notes.append(
            f"{table.name} also names {counted(len(unknown), 'picture')} that the data does not "
            f"have: {some_of(unknown)}."
        )
    return Parts(*kept)


def _staying(
    names: Sequence[str], problems: dict[str, set[str]], repeated: set[str], seen: set[str]
) -> Iterator[bool]:
    """A file that is listed twice is its own copy, and then its first listing stays."""
    for name in names:
        is_original = name in repeated and name not in seen
        seen.add(name)
        yield name not in problems or (is_original and problems[name] <= {"duplicate", "leak"})


def _read(table: Path, notes: list[str]) -> list[_Row]:
    is_sheet = table.suffix.lower() in SHEET_SUFFIXES
    lines = iter(read_sheet(table, notes) if is_sheet else read_rows(table))
    for line in lines:
        if "file" in (headings := [cell.lower() for cell in line.cells]):
            break
    else:
        raise DataError(
            f"--exclude {table}: has no column with the heading file, as audit.csv has."
        )
    records = ((line.line, dict(zip(headings, line.cells, strict=False))) for line in lines)
    return [
        _Row(number, cells["file"], cells.get("problem", "").lower())
        for number, cells in records
        if cells.get("file", "").lower() not in ("", "file")
    ]


class _Finder:
    """Knows a picture from any working folder, and after the data has been moved or copied.

    Attributes:
        repeated: The names that several samples have.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.repeated: set[str] = set()
        self._by_file: dict[str, dict[str, _Steps]] = defaultdict(dict)
        here = Path.cwd()
        for name in names:
            steps = _steps(os.path.join(here, name))  # noqa: PTH118 (Path is slow for so many)
            if name in (alike := self._by_file[steps[-1]]):
                self.repeated.add(name)
            alike[name] = steps
        folders = {steps[:-1] for alike in self._by_file.values() for steps in alike.values()}
        levels = zip(*folders, strict=False)
        self._root_depth = len([*takewhile(lambda step: len(set(step)) == 1, levels)])

    def find(self, file: str) -> list[str]:
        # An apostrophe in front keeps a spreadsheet from running a name, and may be saved with it.
        return self._find(file) or self._find(file.removeprefix("'"))

    def _find(self, file: str) -> list[str]:
        """The pictures whose paths end in `file`, or the one whose place in the data ends it."""
        wanted = _steps(file)
        alike = self._by_file.get(wanted[-1], {})
        exact = _steps(os.path.abspath(file))  # noqa: PTH100
        found = [name for name, steps in alike.items() if steps == exact]
        if found := found or [n for n, steps in alike.items() if steps[-len(wanted) :] == wanted]:
            return found
        inner = {name: steps[self._root_depth :] for name, steps in alike.items()}
        moved = [name for name, steps in inner.items() if wanted[-len(steps) :] == steps]
        moved = sorted(moved, key=lambda name: len(inner[name]))[-1:]
        # A file that is still there, and differs, is another picture with a like name.
        return [name for name in moved if not _differ(file, name)]


def _differ(first: str, second: str) -> bool:
    return all(map(os.path.isfile, (first, second))) and not filecmp.cmp(first, second, False)


def _steps(path: str) -> _Steps:
    """Spelt as a table has it, whichever system wrote that."""
    text = unicodedata.normalize("NFC", path.encode(errors="backslashreplace").decode())
    return tuple(posixpath.normpath(text.replace("\\", "/")).split("/"))
