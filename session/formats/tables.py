"""Delimited text, with whichever separator its maker chose."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from session.errors import FormatError
from session.formats.text import read_text

_SEPARATORS = "\t;,| "  # a tie goes to the first, which is the least likely to be part of a value
_SNIFFED_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1.000 is one, or a thousand
_TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y", "x", "wahr"), True)
_TRUTHS |= dict.fromkeys(("0", "-1", "false", "f", "no", "n", "falsch"), False)


class Row(NamedTuple):
    line: int
    cells: list[str]
    #: Whether the text ended inside a quoted cell.
    is_open: bool = False


def row_of(line: int, cells: Iterable[str]) -> Row:
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return Row(line, stripped)


def read_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows that hold anything, each cell stripped, without the empty cells at their ends."""
    text = read_text(path)
    if hint := _EXCEL_HINT.match(text):
        separator, text = hint[1], text[hint.end() - 1 :]
    else:
        separator = _sniff(text[: 1 << 16])
    try:
        rows = list(_split(text, separator))
    except (csv.Error, ValueError) as error:
        raise FormatError(f"{path}: is not a table ({error}). Check its quotes.") from error
    if rows and rows[-1].is_open:
        raise FormatError(
            f"{path}, line {rows[-1].line}: opens a quote that is never closed. Close or remove it."
        )
    return rows


@contextmanager
def damage_explained(finding: str, remedy: str) -> Iterator[None]:
    """Readers written in Rust report damage as a bare `Exception`, or as a panic, which is none."""
    try:
        yield
    except BaseException as error:
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        raise FormatError(f"{finding} ({error}). {remedy}") from error


def _split(text: str, separator: str) -> Iterator[Row]:
    lines = [*io.StringIO(text), ""]  # only a row with an open quote takes in this last line
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if (row := row_of(line, cells)).cells:
            yield row._replace(is_open=reader.line_num == len(lines))
        line = reader.line_num + 1


def _sniff(start: str) -> str:
    """The separator that cuts most rows into one number of cells. `csv.Sniffer` picks letters."""

    def agreeing_rows(separator: str) -> float:
        widths = Counter(len(row.cells) for row in islice(_split(start, separator), _SNIFFED_ROWS))
        count = max((count for width, count in widths.items() if width > 1), default=0)
        if separator == " ":  # spaces are common inside values, so they need better evidence
            return count / 2 if 2 * count >= widths.total() else 0
        return count

    return max(_SEPARATORS, key=agreeing_rows)


def parse_number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma, or None."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def parse_truth(cell: str) -> bool | None:
    """Whether a cell says yes or no, in any common spelling, or None."""
    number = parse_number(cell)
    return _TRUTHS.get(cell.lower() if number is None else f"{number:g}")


def parse_whole(cell: str) -> int | None:
    """The whole number from 0 up in a cell, also when written as 3.000000, or None."""
    number = None if THOUSANDS.fullmatch(cell) else parse_number(cell)
    return int(number) if number is not None and number >= 0 and number.is_integer() else None
