"""CSV files that spreadsheets open as data."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from session.formats.atomic import atomic_write

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", errors="backslashreplace", newline="")
        try:
            writer = csv.writer(text)
            writer.writerow(headings)
            writer.writerows(map(_inert, row) for row in rows)
        finally:
            text.detach()  # or it would close the stream before that is synced


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
