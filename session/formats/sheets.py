"""Spreadsheets, as the rows that their text would have."""

import os

from session.formats.binary import open_binary
from session.formats.tables import Row, damage_explained, row_of


def read_sheet(path: str | os.PathLike[str], notes: list[str]) -> list[Row]:
    """The rows of the longest visible sheet. Other sheets with rows are named in `notes`."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    finding = f"{path}: cannot be read as a spreadsheet"
    with open_binary(path) as stream, damage_explained(finding, "Save it again, or as CSV."):
        book = CalamineWorkbook.from_filelike(stream)
        shown = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.height]
    if not sheets:
        return []
    longest = max(sheets, key=lambda sheet: sheet.height)
    if others := [repr(sheet.name) for sheet in sheets if sheet is not longest]:
        notes.append(f"{path}: the sheet {longest.name!r} is read, and not {', '.join(others)}.")
    lines = enumerate(longest.to_python(skip_empty_area=False), 1)
    rows = (row_of(line, map(_text, values)) for line, values in lines)
    return [row for row in rows if row.cells]


def _text(value: object) -> str:
    """A spreadsheet keeps every number as a float."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)
