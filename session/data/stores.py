"""Where the images of a data set are kept: in an array, in files or in records."""

import io
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.data.decoding import HEAD_BYTES, check_head, decode, deep_values, may_be_deep
from session.data.draws import Purpose, permutation
from session.data.levels import Range, levels_for, span_of
from session.errors import DataError, SessionError
from session.formats.binary import open_binary, size_of
from session.formats.recordio import ImageRecord, read_record

# A checksum reads this much of a set, evenly spread, so that a large one starts no slower.
_SUMMED_BYTES = 1 << 28
_SUMMED_PICTURES = 64
# The levels of a set are judged from this many of its pictures, or fewer if they are large.
_SURVEYED_PICTURES, _LEAST_SURVEYED, _SURVEYED_VALUES = 2000, 16, 1 << 26
# A file that is longer than the first is read only if it starts as a picture does.
_LONG_FILE_BYTES, _MOST_FILE_BYTES = 32 << 20, 2 << 30


class ArrayStore:
    """Samples along the first axis of one array, which may be mapped from a file."""

    def __init__(self, array: Array, origin: str | None = None) -> None:
        self.array = array
        self.count = len(array)
        self._origin = origin

    def name(self, row: int) -> str:
        return f"{self._origin}, sample {row}" if self._origin else f"sample {row}"

    def image(self, row: int) -> Array:
        return np.asarray(self.array[row])

    def checksum(self, rows: NDArray[np.int64]) -> int:
        total = 0
        for row in rows[:: math.ceil(len(rows) * self.array[:1].nbytes / _SUMMED_BYTES) or 1]:
            total = zlib.crc32(self.array[row].tobytes(), total)
        return total


class EncodedStore(ABC):
    """Pictures that are read and decoded when they are asked for."""

    count: int

    @abstractmethod
    def name(self, row: int) -> str: ...

    @abstractmethod
    def encoded(self, row: int) -> bytes: ...

    @abstractmethod
    def _extent(self, row: int) -> int:
        """A number that follows from the lengths of pictures, found without reading one."""

    def opened(self, row: int) -> AbstractContextManager[IO[bytes]]:
        """The picture's bytes, for reading only some of them."""
        return io.BytesIO(self.encoded(row))

    def checksum(self, rows: NDArray[np.int64]) -> int:
        """Of the length of every picture, and the bytes of some."""
        total = zlib.crc32(np.array([self._extent(row) for row in rows], "<i8").tobytes())
        for row in rows[:: math.ceil(len(rows) / _SUMMED_PICTURES)]:
            with suppress(DataError):  # a file too long to read is known by its length
                total = zlib.crc32(self.encoded(row), total)
        return total

    def image(self, row: int, least_side: int | None = None, levels: Range | None = None) -> Array:
        encoded = self.encoded(row)
        if levels is None and may_be_deep(encoded):
            levels = self.levels
        return decode(encoded, self.name(row), least_side, levels)

    @cached_property
    def levels(self) -> Range | None:
        """Black and white for the pictures of more than 8 bits, or None if none is found."""
        spans: list[Range | None] = []
        seen = 0
        for row in permutation((Purpose.LIMIT,), self.count)[:_SURVEYED_PICTURES].tolist():
            with suppress(SessionError):  # a bad picture is reported where it is used
                if not may_be_deep(self._head(row)):
                    continue
                if (values := deep_values(self.encoded(row), self.name(row))) is not None:
                    spans.append(span_of(values))
                    seen += values.size
            if len(spans) >= _LEAST_SURVEYED and seen > _SURVEYED_VALUES:
                break
        return levels_for(spans) if spans else None

    def _head(self, row: int) -> bytes:
        with self.opened(row) as stream:
            return stream.read(HEAD_BYTES)


class FileStore(EncodedStore):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._names = [str(path) for path in paths]
        self._start = Path.cwd()  # the program may change its folder before it reads them
        self.count = len(paths)

    def name(self, row: int) -> str:
        return self._names[row]

    def encoded(self, row: int) -> bytes:
        with self.opened(row) as stream:
            if (size := size_of(stream)) > _LONG_FILE_BYTES:
                check_head(stream.peek(HEAD_BYTES)[:HEAD_BYTES], self.name(row))
            if size > _MOST_FILE_BYTES:
                raise DataError(
                    f"{self.name(row)}: has {size:,} bytes, and the limit for a picture is "
                    f"{_MOST_FILE_BYTES:,}. Replace it or remove it."
                )
            return stream.read(size)

    def opened(self, row: int) -> AbstractContextManager[io.BufferedReader]:
        return open_binary(self._start / self._names[row])

    def _extent(self, row: int) -> int:
        try:
            return (self._start / self._names[row]).stat().st_size
        except OSError:  # which reading it will report
            return -1


class RecordStore(EncodedStore):
    def __init__(self, path: Path, offsets: Sequence[int], origin: str | None = None) -> None:
        self._origin = origin or str(path)
        self._path = path.absolute()
        self._offsets = offsets
        self.count = len(offsets)

    def name(self, row: int) -> str:
        return f"{self._origin}, record {row}"

    def encoded(self, row: int) -> bytes:
        payload = read_record(self._path, self._offsets[row])
        return ImageRecord.unpack(payload, self.name(row)).image

    def _extent(self, row: int) -> int:
        return self._offsets[row]


Store = ArrayStore | EncodedStore
