"""Pictures named in a list: a CSV file or one of MXNet's `.lst` files."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from session.data.columns import Entry, read_entries
from session.data.dataset import Dataset
from session.data.folders import is_picture, list_folder
from session.data.labels import Labels, encode_names, encode_values, is_number, listed
from session.data.parts import PART_WORDS, TRAIN_WORDS, VAL_WORDS, Parts, Reading
from session.data.stores import FileStore
from session.errors import DataError
from session.formats.tables import parse_number

SUFFIXES = (".lst", ".csv", ".tsv", ".txt")
# What spreadsheets, R, pandas and databases write for a missing value. "None" may be a class.
_MISSING = re.compile(r"|-|\?|#?n/?a|nan|null|\\n|#[a-z/0]+[!?]", re.IGNORECASE)
_IMPLIED_SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".JPG", ".JPEG", ".PNG")
_PROBED_ENTRIES = 20


def read_list(path: Path, reading: Reading) -> Parts:
    is_lst = path.suffix.lower() == ".lst"
    entries = read_entries(path, reading, is_lst=is_lst)
    base = _base_folder(path, entries)

    def read(chosen: list[Entry]) -> Dataset:
        labels, classes = _encode(chosen, path, numbers_are_indices=is_lst)
        return Dataset(FileStore(_locate(chosen, base, path, reading)), labels, classes)

    train, val = _divide(entries, path, reading)
    counts = Counter(entry.file for entry in train + val)
    if repeated := [name for name, count in counts.items() if count > 1]:
        reading.notes.append(f"{path}: lists {listed(repeated, 3)} more than once.")
    return Parts(read(train), read(val) if val else None)


def _divide(entries: list[Entry], path: Path, reading: Reading) -> tuple[list[Entry], list[Entry]]:
    """The training and validation entries, by the list's own column of parts."""
    parts = {entry.part for entry in entries}
    if len(parts) == 1:
        return entries, []
    for entry in entries:
        if entry.part not in PART_WORDS:
            raise DataError(
                f"{path}, line {entry.line}: expected train, val or test, found {entry.part!r}."
            )
    train = [entry for entry in entries if entry.part in TRAIN_WORDS]
    if not train:
        raise DataError(f"{path}: marks its rows as {listed(sorted(parts))}, and none as train.")
    word = next((word for word in VAL_WORDS if word in parts), None)
    val = [entry for entry in entries if entry.part == word]
    if unused := len(entries) - len(train) - len(val):
        reading.notes.append(f"{path}: left out {unused:,} row(s) not marked train or {word}.")
    return train, val


def _encode(
    entries: list[Entry], path: Path, *, numbers_are_indices: bool
) -> tuple[Labels, tuple[str, ...]]:
    for entry in entries:
        if any(map(_MISSING.fullmatch, entry.labels)):
            raise DataError(
                f"{path}, line {entry.line}: {entry.file} has no label (found "
                f"{' '.join(entry.labels)!r}). Fill it in, or remove the row."
            )
    numbers = [[parse_number(label) for label in entry.labels] for entry in entries]
    words = [entry for entry, row in zip(entries, numbers, strict=True) if None in row]
    if not words:
        values = np.array(numbers, np.float64)
        if numbers_are_indices or (values % 1 != 0).any():
            return encode_values(values[:, 0] if values.shape[1] == 1 else values, str(path))
        # "007" stays as it is, like a folder of that name; "7.0" is a spreadsheet's 7.
        spelled = zip((entry.labels[0] for entry in entries), values[:, 0], strict=True)
        names = [label if is_number(label) else f"{value:.0f}" for label, value in spelled]
    elif _are_slips(words, len(entries), numbers_are_indices):
        raise DataError(
            f"{path}, line {words[0].line}: expected numbers as labels, found {words[0].labels}."
        )
    else:
        names = [unicodedata.normalize("NFC", " ".join(e.labels[0].split())) for e in entries]
    _refuse_respellings(names, entries, path)
    return encode_names(names)


def _are_slips(words: list[Entry], rows: int, numbers_are_indices: bool) -> bool:
    """Whether the labels that are not numbers are faults, rather than the names of classes."""
    if numbers_are_indices:
        return len(words) < rows or len(words[0].labels) > 1
    return len(words) == 1 and rows > 4


def _refuse_respellings(names: list[str], entries: list[Entry], path: Path) -> None:
    """Names that differ only in case or a full stop are most likely a slip. Glyphs are not."""
    first: dict[str, tuple[str, int]] = {}
    for name, entry in zip(names, entries, strict=True):
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".") if name[1:] else name
        key = str(int(key)) if is_number(key) else key
        spelling, line = first.setdefault(key, (name, entry.line))
        if spelling != name:
            raise DataError(
                f"{path}, line {entry.line}: has the class {name!r}, and line {line} has "
                f"{spelling!r}. Spell them alike, or give them clearly different names."
            )


def _base_folder(path: Path, entries: list[Entry]) -> Path:
    """The folder that the list's names start from."""

    def holds_pictures(folder: Path) -> bool:
        return any(_find(folder, entry.file) for entry in entries[:_PROBED_ENTRIES])

    for folder in (path.parent, path.with_suffix(""), Path()):
        if holds_pictures(folder):
            return folder
    fitting = list(filter(holds_pictures, list_folder(path.parent).folders))
    if len(fitting) > 1:
        raise DataError(
            f"{path}: its pictures could be in any of {listed(fitting)}. Put the folder in front "
            "of each name."
        )
    if not fitting:
        raise DataError(
            f"{path}, line {entries[0].line}: there is no picture {entries[0].file!r}. Names are "
            f"looked for in {path.parent.absolute()}, its folders and the current folder."
        )
    return fitting[0]


def _locate(entries: list[Entry], base: Path, path: Path, reading: Reading) -> list[Path]:
    found = [_find(base, entry.file) for entry in entries]
    missing = [entry for entry, file in zip(entries, found, strict=True) if file is None]
    if missing and not reading.skip_bad:
        more = f", nor those of {len(missing) - 1:,} more row(s)" if missing[1:] else ""
        raise DataError(
            f"{path}, line {missing[0].line}: there is no picture {missing[0].file!r} in "
            f"{base.absolute()}{more}. Mend the row or remove it."
        )
    return [file or base / entry.file for entry, file in zip(entries, found, strict=True)]


def _find(base: Path, name: str) -> Path | None:
    """The file, also when the list has Windows' slashes, another form of accents, or no suffix."""
    portable = name.replace("\\", "/")
    forms = (unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))
    # Through bytes, a UTF-8 name is also found where the locale claims another encoding.
    spellings = [name, *(os.fsdecode(form.encode()) for form in forms)]
    if not is_picture(Path(name)):
        spellings += [portable + suffix for suffix in _IMPLIED_SUFFIXES]
    # Unlike `Path.is_file`, this answers False for a name that is too long.
    return next((base / file for file in spellings if os.path.isfile(base / file)), None)  # noqa: PTH113
