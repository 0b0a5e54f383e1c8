"""Which rows of a list are samples, and which columns hold their files, labels and the rest."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from session.data import decoding
from session.data.dataset import PART_WORDS, Reading
from session.data.finding import Finder
from session.data.labels import UnlabelledError, is_number, listed
from session.data.names import part_of
from session.errors import DataError
from session.formats.tables import Row, parse_truth, parse_whole

# Headings, in order of preference, without case, spaces or underscores.
_FILE_HEADINGS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imageid"),
    *("img", "picture", "photo", "id"),
)
LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target", "y")
_RARER_LABEL_HEADINGS = ("choice", "choices", "tags", "tag", "labelname", "classid", "labelid")
_PART_HEADINGS = ("split", "set", "subset", "part", "partition")
_VALIDATION_HEADINGS = ("isvalid", "isval", "isvalidation", "istest")
_INDEX_HEADINGS = ("", "id", "index", "idx", "no", "row", "unnamed0")
_REMARKS = re.compile(r"(remark|comment|note)s?", re.IGNORECASE)
_PICTURE_SUFFIXES = tuple(decoding.SUFFIXES)
_PROBED_ROWS = 200
_MOST_HEADINGS_SHOWN = 20


class Entry(NamedTuple):
    line: int
    file: str
    labels: list[str]
    part: str = ""
    group: str = ""


class Entries(NamedTuple):
    """`headings` are those of the labels' columns, and `others` those of the rest."""

    path: Path
    rows: list[Entry]
    headings: list[str]
    others: list[str]
    #: MXNet's lists count classes from 0. In others, a whole number is a name.
    has_indices: bool


class _Table(NamedTuple):
    path: Path
    header: Row | None
    rows: list[Row]
    file_column: int

    def cells(self, column: int) -> list[str]:
        return [_cell(row, column) for row in self.rows]

    def heading(self, column: int) -> str:
        return _cell(self.header, column) or f"number {column + 1}"


def read_entries(path: Path, rows: list[Row], finder: Finder, reading: Reading) -> Entries:
    """MXNet's `.lst` files have an index, one or more labels, then the file."""
    table, is_lst = _table_of(path, rows, finder, reading), path.suffix.lower() == ".lst"
    first = next((i for i in range(table.file_column) if any(table.cells(i))), table.file_column)
    # A .lst file may have another order too.
    if not is_lst or table.file_column - first < 2 or reading.label or reading.group:
        return _entries_by_column(table, reading)._replace(has_indices=is_lst)
    for row in table.rows:
        if len(row.cells) != table.file_column + 1:
            raise DataError(
                f"{path}, line {row.line}: expected an index, {table.file_column - first - 1} "
                f"label(s) and a file; found {row.cells}."
            )
    entries = [Entry(row.line, row.cells[-1], row.cells[first + 1 : -1]) for row in table.rows]
    return Entries(path, entries, [], [], has_indices=True)


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _table_of(path: Path, rows: list[Row], finder: Finder, reading: Reading) -> _Table:
    rows = [row for row in rows if not _is_comment(row)]
    start, column = _first_file(rows, finder)
    is_narrow = all(len(row.cells) == 1 for row in rows)
    above = [row for row in rows[:start] if len(row.cells) > 1 or is_narrow]
    known = (*LABEL_HEADINGS, *filter(None, [plain(reading.label or "")]))
    labelled = [row for row in above if _column(row, known) is not None]
    filed = [row for row in above if _column(row, _FILE_HEADINGS) is not None]
    header = next(iter(labelled or filed[-1:] or above[-1:]), None)  # a row of units may follow it
    if others := [row.line for row in rows[:start] if row is not header]:
        reading.notes.append(f"{path}: line(s) {listed(others)} name no picture, and were skipped.")
    if header and _column(header, (*_FILE_HEADINGS, *known)) is None:
        reading.notes.append(f"{path}: line {header.line}, {header.cells}, is taken as the header.")
    # Lists that were joined repeat their header.
    samples = [row for row in rows[start:] if header is None or row.cells != header.cells]
    if not samples:
        hint = " If its names have no suffix, give their folder with --images." if rows[2:] else ""
        raise DataError(
            f"{path}: lists no picture. Expected a row such as `cats/1.jpg,cat` for each.{hint}"
        )
    return _Table(path, header, samples, column)


def _first_file(rows: list[Row], finder: Finder) -> tuple[int, int]:
    """The row and the column of the first picture's name."""
    votes = Counter(i for row in rows for i, cell in enumerate(row.cells) if _names_picture(cell))
    if votes:
        column = votes.most_common(1)[0][0]
        return next(i for i, row in enumerate(rows) if _names_picture(_cell(row, column))), column
    # The names have no suffix, so a heading or the pictures must say which column they are in.
    found = enumerate((_column(row, _FILE_HEADINGS) for row in rows), 1)
    start, headed = next(((i, at) for i, at in found if at is not None), (len(rows), 0))
    if any(finder.knows(_cell(row, headed)) for row in rows[start : start + _PROBED_ROWS]):
        return start, headed
    cells = dict.fromkeys(cell for row in rows[:_PROBED_ROWS] for cell in enumerate(row.cells))
    votes = Counter(column for column, cell in cells if finder.knows(cell))
    if not votes:
        return start, headed
    column = votes.most_common(1)[0][0]
    first = next(i for i, row in enumerate(rows) if finder.knows(_cell(row, column)))
    # The header is the first row of full width; pictures may be missing right below it.
    wide = next(i for i, row in enumerate(rows) if len(row.cells) >= len(rows[first].cells))
    return min(first, wide + 1), column


def _entries_by_column(table: _Table, reading: Reading) -> Entries:
    width = _checked_width(table)
    others = [i for i in range(width) if i != table.file_column and any(table.cells(i))]
    group = _group_column(table, width, reading)
    named = _named_columns(table, width, reading)
    taken: list[int | None] = [*named] if named else [_column(table.header, LABEL_HEADINGS)]
    spare = [column for column in others if column not in taken and len(others) > 1]
    part_column = next((column for column in spare if _holds_parts(table, column, reading)), None)
    others = [column for column in others if column not in (part_column, group)]
    columns = named or _label_columns(table, others, reading)
    headings = [table.heading(column) for column in columns]
    if len(others) > len(columns) and not named and not reading.learnt:
        reading.notes.append(
            f"{table.path}: the labels are taken from the column {listed(headings)}. For another, "
            "give --label."
        )
    entries = []
    for row in table.rows:
        file, labels = _cell(row, table.file_column), [_cell(row, column) for column in columns]
        if any("\n" in cell for cell in (file, *labels)):
            raise DataError(
                f"{table.path}, line {row.line}: a file or label goes on in the next line. Check "
                "the quotes."
            )
        part = "" if part_column is None else _part(table, row, part_column)
        entries.append(Entry(row.line, file, labels, part, _cell(row, group)))
    rest = [table.heading(column) for column in others if column not in columns]
    return Entries(table.path, entries, headings, rest if table.header else [], has_indices=False)


def _group_column(table: _Table, width: int, reading: Reading) -> int | None:
    column = _named(table, width, reading.group) if reading.group else None
    if reading.group and column is None and not reading.learnt:
        raise _no_such_column(table, "--group", reading.group)
    return column


def _named_columns(table: _Table, width: int, reading: Reading) -> list[int]:
    """The columns that `--label` names; in a validation list, those that training's list has."""
    if reading.learnt and table.header and not reading.as_released:
        same = [_named(table, width, heading) for heading in reading.learnt.headings]
        if same and None not in same:
            return [column for column in same if column is not None]
    if not reading.label or (reading.learnt and reading.learnt.headings and table.header):
        return []
    names = [reading.label]
    if _named(table, width, reading.label) is None:
        names = reading.label.split(",")
    columns = []
    for name in names:
        if (column := _named(table, width, name.strip())) is None:
            raise _no_such_column(table, "--label", name)
        if column == table.file_column:
            raise DataError(f"{table.path}: --label {name} is the column of the pictures.")
        columns.append(column)
    return columns


def _named(table: _Table, width: int, name: str) -> int | None:
    if table.header and name in table.header.cells:
        return table.header.cells.index(name)
    if plain(name) and (column := _column(table.header, (plain(name),))) is not None:
        return column
    return int(name) - 1 if is_number(name) and 0 < int(name) <= width else None


def _no_such_column(table: _Table, flag: str, name: str) -> DataError:
    return UnlabelledError(
        f"{table.path}: has no column {name!r}, which {flag} names. {_columns_text(table)}"
    )


def _columns_text(table: _Table) -> str:
    if table.header:
        headings = list(filter(None, table.header.cells))
        return f"Its columns are {listed(headings, _MOST_HEADINGS_SHOWN)}."
    return f"Line {table.rows[0].line} is {table.rows[0].cells}; columns are numbered from 1."


def _label_columns(table: _Table, others: list[int], reading: Reading) -> list[int]:
    if reading.learnt and not reading.as_released:
        others = [i for i in others if table.heading(i) not in reading.learnt.others]
    if not reading.as_released:
        others = [i for i in others if not _REMARKS.fullmatch(table.heading(i))] or others
    headed = _column(table.header, LABEL_HEADINGS)
    marks = [i for i in others if _cell(table.header, i) and _holds_marks(table, i)]
    unnumbered = [i for i in others if i in marks or not _counts_rows(table, i)]
    # A class may be called "target" or "no".
    is_one_hot = len(marks) > 1 and marks == unnumbered and not reading.as_released
    if is_one_hot and (headed is None or table.path.name == "_classes.csv"):
        return marks
    if headed is not None and headed != table.file_column:
        return [headed]
    unnumbered = [column for column in others if not _counts_rows(table, column)]
    candidates = others if len(others) == 1 and not table.header else unnumbered
    if len(candidates) > 1 and reading.learnt:
        known = set(reading.learnt.classes)
        candidates = [i for i in candidates if known.issuperset(table.cells(i))] or candidates
    if len(candidates) == 1:
        return candidates
    if (rarer := _column(table.header, _RARER_LABEL_HEADINGS)) in candidates:
        return [column for column in candidates if column == rarer]
    if not candidates:
        raise UnlabelledError(
            f"{table.path}: has no labels: line {table.rows[0].line} is {table.rows[0].cells}. "
            "Give each picture its class, in a column with the heading `label`."
        )
    several = ",".join(map(table.heading, marks[:3])) + (",..." if marks[3:] else "")
    raise DataError(
        f"{table.path}: has several columns that could be the label. {_columns_text(table)} Name "
        "one with --label" + (f", or those of 0 and 1 as --label {several}" if marks[1:] else ".")
    )


def _checked_width(table: _Table) -> int:
    """A row with a cell too many has a separator inside a value, and would be misread."""
    usual = Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    width = len(table.header.cells) if table.header else usual
    for row in table.rows:
        if len(row.cells) > width:
            raise DataError(
                f"{table.path}, line {row.line}: has {len(row.cells)} cells where {width} are "
                f"expected: {row.cells}. Put quotes around a value that holds the separator."
            )
    return width


def _holds_marks(table: _Table, column: int) -> bool:
    """Whether the column says yes or no; its few other values are reported later."""
    counts = Counter(filter(None, table.cells(column)))
    odd = sum(count for cell, count in counts.items() if parse_truth(cell) is None)
    return odd <= min(counts.total() // 5, 1 + counts.total() // 50)


def _holds_parts(table: _Table, column: int, reading: Reading) -> bool:
    """Whether the column says train, val or test; its few other values are reported later."""
    cells = table.cells(column)
    is_headed = _column(table.header, _PART_HEADINGS) == column
    if not reading.as_released and _column(table.header, _VALIDATION_HEADINGS) == column:
        return _holds_marks(table, column)
    if not reading.as_released and is_headed:
        return any(map(part_of, set(cells)))
    count = sum(cell.lower() in PART_WORDS for cell in cells)
    return count > (0 if is_headed else len(cells) / 2)


def _part(table: _Table, row: Row, column: int) -> str:
    cell = _cell(row, column)
    if _column(table.header, _VALIDATION_HEADINGS) == column:
        return {True: "val", False: "train", None: cell}[parse_truth(cell or "0")]
    return part_of(cell) or cell.lower()


def _counts_rows(table: _Table, column: int) -> bool:
    if table.header:
        return plain(_cell(table.header, column)) in _INDEX_HEADINGS
    numbers = {parse_whole(cell) for cell in table.cells(column)}
    return column == 0 and None not in numbers and len(numbers) == len(table.rows)


def _column(header: Row | None, headings: tuple[str, ...]) -> int | None:
    found = [plain(cell) for cell in header.cells] if header else []
    return next((found.index(heading) for heading in headings if heading in found), None)


def _cell(row: Row | None, column: int | None) -> str:
    return row.cells[column] if row and column is not None and column < len(row.cells) else ""


def _names_picture(cell: str) -> bool:
    return cell.lower().endswith(_PICTURE_SUFFIXES)


def _is_comment(row: Row) -> bool:
    if not row.cells[0].startswith(("#", "```")):
        return False
    return _column(row, LABEL_HEADINGS) is None and not any(map(_names_picture, row.cells))
