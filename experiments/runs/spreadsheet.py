"""CSV files that are safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from session.formats.atomic import FileInUseError, write_error

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """UTF-8. A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", 1, encoding="utf-8", errors="backslashreplace", newline="") as stream:
            csv.writer(stream).writerows(map(_inert, row) for row in chain([headings], rows))
    except OSError as error:
        failure = write_error(path, error)
        # A spreadsheet on Windows locks the file that it shows.
        is_locked = isinstance(error, PermissionError) and os.path.isfile(path)  # noqa: PTH113
        raise (FileInUseError(str(failure)) if is_locked else failure) from error


def tag_headings(tags: Iterable[str], others: Sequence[str]) -> list[str]:
    """A reader that goes by headings would lose one of two columns with the same."""
    return [f"{tag} (tag)" if tag in others else tag for tag in tags]


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
