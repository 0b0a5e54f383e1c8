"""Pictures named in a list: a CSV file or one of MXNet's `.lst` files."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from session.data import decoding
from session.data.dataset import PART_WORDS, TRAIN_WORDS, VAL_WORDS, Dataset, Parts, Reading
from session.data.folders import is_picture, list_folder
from session.data.labels import Labels, encode_names, encode_values, is_number, listed
from session.data.stores import FileStore
from session.errors import DataError
from session.formats.tables import Row, parse_number, parse_whole, read_rows

SUFFIXES = (".lst", ".csv", ".tsv", ".txt")
# What spreadsheets, R, pandas and databases write for a missing value. "None" may be a class.
_MISSING = re.compile(r"|-|\?|#?n/?a|nan|null|\\n|#[a-z/0]+[!?]", re.IGNORECASE)
_IMPLIED_SUFFIXES = (".jpg", ".png", ".jpeg", ".tif", ".JPG", ".JPEG", ".PNG")
_PROBED_ENTRIES = 20
# Headings, in order of preference, without case, spaces or underscores.
_FILE_HEADINGS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imageid"),
    *("img", "picture", "photo", "id"),
)
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "y")
_PART_HEADINGS = ("split", "set", "subset", "part", "partition")
_INDEX_HEADINGS = ("", "id", "index", "idx", "no", "row", "unnamed0")
_PICTURE_SUFFIXES = tuple(decoding.SUFFIXES)


class Entry(NamedTuple):
    line: int
    file: str
    labels: list[str]
    part: str = ""


class _Table(NamedTuple):
    header: Row | None
    rows: list[Row]
    file_column: int


def read_list(path: Path, reading: Reading) -> Parts:
    is_lst = path.suffix.lower() == ".lst"
    entries = _read_entries(path, reading, is_lst=is_lst)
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


def _read_entries(path: Path, reading: Reading, *, is_lst: bool) -> list[Entry]:
    """MXNet's `.lst` files have an index, one or more labels, then the file."""
    table = _read_table(path, reading)
    first = next((i for i in range(table.file_column) if any(_cells(table, i))), table.file_column)
    if not is_lst or table.file_column - first < 2:  # a .lst file may have another order too
        return _entries_by_column(table, path, reading)
    for row in table.rows:
        if len(row.cells) != table.file_column + 1:
            raise DataError(
                f"{path}, line {row.line}: expected an index, {table.file_column - first - 1} "
                f"label(s) and a file; found {row.cells}."
            )
    return [Entry(row.line, row.cells[-1], row.cells[first + 1 : -1]) for row in table.rows]


def _read_table(path: Path, reading: Reading) -> _Table:
    rows = [row for row in read_rows(path) if not _is_comment(row)]
    votes = Counter(i for row in rows for i, cell in enumerate(row.cells) if _names_picture(cell))
    if votes:
        column = votes.most_common(1)[0][0]
        start = next(i for i, row in enumerate(rows) if _names_picture(_cell(row, column)))
    else:  # the names have no suffix, so a heading must say which column they are in
        found = enumerate((_column(row, _FILE_HEADINGS) for row in rows), 1)
        start, column = next(((i, at) for i, at in found if at is not None), (len(rows), 0))
    above = [row for row in rows[:start] if len(row.cells) > 1]
    labelled = (row for row in above if _column(row, _LABEL_HEADINGS) is not None)
    header = next(labelled, above[-1] if above else None)
    if others := [row.line for row in rows[:start] if row is not header]:
        reading.notes.append(f"{path}: line(s) {listed(others)} name no picture, and were skipped.")
    if header and _column(header, (*_FILE_HEADINGS, *_LABEL_HEADINGS)) is None:
        reading.notes.append(f"{path}: line {header.line}, {header.cells}, is taken as the header.")
    # Lists that were joined repeat their header.
    samples = [row for row in rows[start:] if header is None or row.cells != header.cells]
    if not samples:
        raise DataError(
            f"{path}: lists no picture. Expected a row such as `cats/1.jpg,cat` for each."
        )
    return _Table(header, samples, column)


def _entries_by_column(table: _Table, path: Path, reading: Reading) -> list[Entry]:
    width = _checked_width(table, path)
    others = [i for i in range(width) if i != table.file_column and any(_cells(table, i))]
    label_column = _column(table.header, _LABEL_HEADINGS)
    spare = [column for column in others if column != label_column and len(others) > 1]
    part_column = next((column for column in spare if _holds_parts(table, column)), None)
    others = [column for column in others if column != part_column]
    if label_column is None or label_column == table.file_column:
        unnumbered = [column for column in others if not _counts_rows(table, column)]
        candidates = others if len(others) == 1 and not table.header else unnumbered
        if len(candidates) != 1:
            found = "several columns that could be the label" if candidates else "no labels"
            raise DataError(
                f"{path}: has {found}: line {table.rows[0].line} is {table.rows[0].cells}. "
                "Give each picture its class, in a column with the heading `label`."
            )
        label_column = candidates[0]
    if len(others) > 1:
        heading = _cell(table.header, label_column) or f"number {label_column + 1}"
        reading.notes.append(f"{path}: the labels are taken from the column {heading}.")
    entries = []
    for row in table.rows:
        file, label = _cell(row, table.file_column), _cell(row, label_column)
        if "\n" in file + label:
            raise DataError(
                f"{path}, line {row.line}: a file or label goes on in the next line. Check the "
                "quotes."
            )
        part = "" if part_column is None else _cell(row, part_column).lower()
        entries.append(Entry(row.line, file, [label], part))
    return entries


def _checked_width(table: _Table, path: Path) -> int:
    """A row with a cell too many has a separator inside a value, and would be misread."""
    usual = Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    width = len(table.header.cells) if table.header else usual
    for row in table.rows:
        if len(row.cells) > width:
            raise DataError(
                f"{path}, line {row.line}: has {len(row.cells)} cells where {width} are expected: "
                f"{row.cells}. Put quotes around a value that holds the separator."
            )
    return width


def _holds_parts(table: _Table, column: int) -> bool:
    """Whether the column says train, val or test; its few other values are reported later."""
    count = sum(cell.lower() in PART_WORDS for cell in _cells(table, column))
    return count > (0 if _column(table.header, _PART_HEADINGS) == column else len(table.rows) / 2)


def _counts_rows(table: _Table, column: int) -> bool:
    if table.header:
        return _plain(_cell(table.header, column)) in _INDEX_HEADINGS
    numbers = {parse_whole(cell) for cell in _cells(table, column)}
    return column == 0 and None not in numbers and len(numbers) == len(table.rows)


def _column(header: Row | None, headings: tuple[str, ...]) -> int | None:
    found = [_plain(cell) for cell in header.cells] if header else []
    return next((found.index(heading) for heading in headings if heading in found), None)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _cell(row: Row | None, column: int) -> str:
    return row.cells[column] if row and column < len(row.cells) else ""


def _cells(table: _Table, column: int) -> list[str]:
    return [_cell(row, column) for row in table.rows]


def _names_picture(cell: str) -> bool:
    return cell.lower().endswith(_PICTURE_SUFFIXES)


def _is_comment(row: Row) -> bool:
    headed = _column(row, _LABEL_HEADINGS) is not None
    return row.cells[0].startswith("#") and not headed and not any(map(_names_picture, row.cells))
