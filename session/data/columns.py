"""Which rows of a list are samples, and which of its columns hold their files and labels."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from session.data.decoding import SUFFIXES
from session.data.labels import listed
from session.data.parts import PART_WORDS, Reading
from session.errors import DataError
from session.formats.tables import Row, parse_whole, read_rows

# Headings, in order of preference, without case, spaces or underscores.
_FILE_HEADINGS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imageid"),
    *("img", "picture", "photo", "id"),
)
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "y")
_PART_HEADINGS = ("split", "set", "subset", "part", "partition")
_INDEX_HEADINGS = ("", "id", "index", "idx", "no", "row", "unnamed0")
_PICTURE_SUFFIXES = tuple(SUFFIXES)


class Entry(NamedTuple):
    line: int
    file: str
    labels: list[str]
    part: str = ""


class _Table(NamedTuple):
    header: Row | None
    rows: list[Row]
    file_column: int


def read_entries(path: Path, reading: Reading, *, is_lst: bool) -> list[Entry]:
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
        found = enumerate((_find(row, _FILE_HEADINGS) for row in rows), 1)
        start, column = next(((i, at) for i, at in found if at is not None), (len(rows), 0))
    above = [row for row in rows[:start] if len(row.cells) > 1]
    labelled = (row for row in above if _find(row, _LABEL_HEADINGS) is not None)
    header = next(labelled, above[-1] if above else None)
    if others := [row.line for row in rows[:start] if row is not header]:
        reading.notes.append(f"{path}: line(s) {listed(others)} name no picture, and were skipped.")
    if header and _find(header, (*_FILE_HEADINGS, *_LABEL_HEADINGS)) is None:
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
    label_column = _find(table.header, _LABEL_HEADINGS)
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
    return count > (0 if _find(table.header, _PART_HEADINGS) == column else len(table.rows) / 2)


def _counts_rows(table: _Table, column: int) -> bool:
    if table.header:
        return _plain(_cell(table.header, column)) in _INDEX_HEADINGS
    numbers = {parse_whole(cell) for cell in _cells(table, column)}
    return column == 0 and None not in numbers and len(numbers) == len(table.rows)


def _find(header: Row | None, headings: tuple[str, ...]) -> int | None:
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
    headed = _find(row, _LABEL_HEADINGS) is not None
    return row.cells[0].startswith("#") and not headed and not any(map(_names_picture, row.cells))
