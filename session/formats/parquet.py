"""Parquet tables, with pictures inside as Hugging Face stores them."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from session.errors import FormatError
from session.formats.atomic import writing
from session.formats.binary import open_binary
from session.formats.tables import damage_explained

ROWS = "rows.jsonl"
#: The key of an unpacked picture's file. A list's reader prefers it to any other column.
PICTURE = "path"
_MAGIC = b"PAR1"
_BATCH_ROWS = 64
_SUFFIX = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?)$", re.IGNORECASE)


def unpack(path: Path, folder: Path) -> None:
    """Writes each row's first picture to `folder`, and its other cells to `ROWS` there."""
    with writing(folder), (folder / ROWS).open("w", encoding="utf-8") as table:
        for number, row in enumerate(_rows(path)):
            pictures = [key for key, cell in row.items() if _bytes_of(cell) is not None]
            if pictures:
                cell = row[pictures[0]]
                name = f"{number}{_suffix(cell, _bytes_of(cell) or b'')}"
                (folder / name).write_bytes(_bytes_of(cell) or b"")
                kept = (key for key in row if key not in (*pictures, PICTURE))
                # The name that a picture had on its maker's machine is no label.
                row = {PICTURE: name} | {k: row[k] for k in kept if not _SUFFIX.search(str(row[k]))}
            linked = {k: v["path"] for k, v in row.items() if isinstance(v, dict) and "path" in v}
            table.write(json.dumps(row | linked, default=str) + "\n")


def _bytes_of(cell: object) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def _suffix(cell: object, content: bytes) -> str:
    """Pictures are decoded by their content, so this need only be a picture's."""
    named = _SUFFIX.search(str(cell.get("path"))) if isinstance(cell, dict) else None
    return named[0] if named else ".png" if content.startswith(b"\x89PNG") else ".jpg"


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        from arro3.io import read_parquet
    except ImportError as error:
        raise FormatError(
            f"{path}: reading Parquet needs arro3. In the project's folder, run: "
            'python -m pip install ".[parquet]"'
        ) from error

    finding = f"{path}: is not Parquet, or is damaged"
    with open_binary(path) as stream, damage_explained(finding, "Get a fresh copy."):
        stream.seek(-len(_MAGIC), os.SEEK_END)
        if stream.read() != _MAGIC:  # a download that broke off, at which arro3 would panic aloud
            raise ValueError("it has no end mark")
        stream.seek(0)
        reader = read_parquet(stream, batch_size=_BATCH_ROWS)
        names = _class_names(reader.schema.metadata.get(b"huggingface", b"{}"))
        for batch in reader:
            columns: dict[str, Any] = {
                key: batch.column(key).to_pylist() for key in batch.schema.names
            }
            for key in names.keys() & columns.keys():
                columns[key] = [_named(cell, names[key]) for cell in columns[key]]
            for cells in zip(*columns.values(), strict=True):
                yield dict(zip(columns, cells, strict=True))


def _class_names(metadata: bytes) -> dict[str, list[str]]:
    """The names of each column's class numbers."""
    names = {}
    for key, feature in json.loads(metadata).get("info", {}).get("features", {}).items():
        match feature:
            case {"names": found} | {"feature": {"names": found}} | [{"names": found}]:
                names[key] = found
    return names


def _named(cell: Any, names: list[str]) -> list[str] | None:
    """A list even of one name, so that a name with commas stays whole. -1 stands for no label."""
    if cell is None or cell == -1:
        return None
    return [names[number] for number in (cell if isinstance(cell, list) else [cell])]
