"""Where the images of a data set are kept: in an array, in files or in records."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from session.data.decoding import decode, measure
from session.formats.binary import open_binary
from session.formats.recordio import ImageRecord, read_record


class ArrayStore:
    """Samples along the first axis of one array, which may be mapped from a file."""

    def __init__(self, array: NDArray[Any], origin: str | None = None) -> None:
        self.array = array
        self._origin = origin

    def __len__(self) -> int:
        return len(self.array)

    def name(self, row: int) -> str:
        return f"{self._origin}, sample {row}" if self._origin else f"sample {row}"

    def image(self, row: int) -> NDArray[Any]:
        image: NDArray[Any] = self.array[row]
        return image


class EncodedStore(ABC):
    """Pictures that are read and decoded when they are asked for."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, row: int) -> str: ...

    @abstractmethod
    def encoded(self, row: int) -> bytes: ...

    def image(self, row: int, least_side: int | None = None) -> NDArray[Any]:
        return decode(self.encoded(row), self.name(row), least_side)

    def size(self, row: int) -> tuple[int, int]:
        return measure(self.encoded(row), self.name(row))


class FileStore(EncodedStore):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._names = [str(path) for path in paths]
        self._start = Path.cwd()  # the program may change its folder before it reads them

    def __len__(self) -> int:
        return len(self._names)

    def name(self, row: int) -> str:
        return self._names[row]

    def encoded(self, row: int) -> bytes:
        with open_binary(self._start / self._names[row]) as stream:
            return stream.read()


class RecordStore(EncodedStore):
    def __init__(self, path: Path, offsets: Sequence[int], origin: str | None = None) -> None:
        self._origin = origin or str(path)
        self._path = path.absolute()
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def name(self, row: int) -> str:
        return f"{self._origin}, record {row}"

    def encoded(self, row: int) -> bytes:
        payload = read_record(self._path, self._offsets[row])
        return ImageRecord.unpack(payload, self.name(row)).image


Store = ArrayStore | EncodedStore
