"""Rows of results, written as they come, so that a fault loses none and none is held."""

import shutil
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from experiments.terminal.screen import Screen
from session.formats.atomic import atomic_write, write_error

_ROWS_ALIGNED = 1000


def show_table(headings: Sequence[str], rows: Iterator[list[str]], right: Collection[int]) -> None:
    """A page at a time, since columns are as wide as their widest cell."""
    screen = Screen()
    for number, first in enumerate(rows):
        page = [first]
        try:
            page.extend(islice(rows, _ROWS_ALIGNED - 1))
        finally:
            screen.table(headings, page, right=right, is_headed=number == 0)


def write_npz(path: Path, rows: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """`files` and `embeddings`. The rows wait in a file, as an array's length must come first."""
    names: list[str] = []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=path.parent) as waiting:
            try:
                for name, row in rows:
                    waiting.write(row.astype("<f4").tobytes())
                    names.append(name)
            finally:
                _pack(path, names, waiting)
    except OSError as error:
        raise write_error(path, error) from error


def _pack(path: Path, names: list[str], values: IO[bytes]) -> None:
    shape = (len(names), values.tell() // 4 // max(len(names), 1))
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        with archive.open("files.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(names))
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            values.seek(0)
            shutil.copyfileobj(values, member)
