"""Where the images of a data set are kept: in an array, in files or in records."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.data.decoding import decode
from session.formats.binary import read_bytes
from session.formats.recordio import ImageRecord, read_record

# A checksum reads this much of a set, evenly spread, so that a large one starts no slower.
_SUMMED_BYTES = 1 << 28
_SUMMED_PICTURES = 64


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

    def checksum(self, rows: NDArray[np.int64]) -> int:
        """Of the length of every picture, and the bytes of some."""
        total = zlib.crc32(np.array([self._extent(row) for row in rows], "<i8").tobytes())
        for row in rows[:: math.ceil(len(rows) / _SUMMED_PICTURES)]:
            total = zlib.crc32(self.encoded(row), total)
        return total

    def image(self, row: int, least_side: int | None = None) -> Array:
        return decode(self.encoded(row), self.name(row), least_side)


class FileStore(EncodedStore):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._names = [str(path) for path in paths]
        self._start = Path.cwd()  # the program may change its folder before it reads them
        self.count = len(paths)

    def name(self, row: int) -> str:
        return self._names[row]

    def encoded(self, row: int) -> bytes:
        return read_bytes(self._start / self._names[row])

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
