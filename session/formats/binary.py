"""Reading binary files whose counts and sizes cannot be trusted."""

import io
import math
import os
import stat
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from session.errors import FormatError

GZIP_MAGIC = b"\x1f\x8b"
MAX_AXES = 32
# No deflate stream, the compression of zip and gzip, unpacks to more than this many times its size.
MAX_DEFLATE_RATIO = 1032
_CHUNK_BYTES = 1 << 20  # small enough to be summed while it is still in the processor's cache


@contextmanager
def open_binary(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    """The file, open for reading. The system's errors become a `FormatError` that names it."""
    file = path if isinstance(path, Path) else Path(path)
    try:
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(file.stat().st_mode):
            raise FormatError(f"{path}: is a folder or a device. Give the name of a file.")
        with file.open("rb") as stream:
            yield stream
    except FileNotFoundError as error:
        raise FormatError(f"{path}: there is no such file.") from error
    except OSError as error:
        raise FormatError(f"{path}: cannot be read. {error.strerror or error}.") from error


def read_bytes(path: str | os.PathLike[str], limit: float = math.inf, kind: str = "") -> bytes:
    """The whole file, unless it is longer than the `limit` for its `kind`."""
    with open_binary(path) as stream:
        check_size(path, size_of(stream), limit, kind)
        return stream.read()


def check_size(path: str | os.PathLike[str], size: int, limit: float, kind: str) -> None:
    if size > limit:
        raise FormatError(f"{path}: has {size:,} bytes; the limit for a {kind} file is {limit:,}.")


def size_of(stream: IO[bytes]) -> int:
    """The length in bytes of an open file."""
    return os.fstat(stream.fileno()).st_size


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array, without a copy."""
    return array.reshape(-1).view(np.uint8).data


def widen_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """bfloat16, which NumPy lacks, as the float32 whose upper half it is."""
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


class Reader:
    """Takes values from the next `size` bytes of a stream, and never allocates more than is left.

    `checksum` is the CRC-32 of all that has been taken. Each `what` names a value for messages.
    """

    def __init__(self, stream: io.BufferedIOBase, size: int, source: str) -> None:
        self._stream = stream
        self.left = size
        self.source = source
        self.checksum = 0

    def require(self, count: int, what: str) -> None:
        if count > self.left:
            raise self._cut_short(what, count, self.left)

    def take(self, count: int, what: str) -> bytes:
        self.require(count, what)
        taken = bytearray(count)
        self._fill(memoryview(taken), what)
        return bytes(taken)

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def array(self, shape: Sequence[int], dtype: DTypeLike, what: str) -> NDArray[Any]:
        # An empty array takes no bytes, yet NumPy cannot convert one whose other sides are vast.
        is_vast_void = 0 in shape and math.prod(filter(None, shape)) > 1 << 48
        if len(shape) > MAX_AXES or any(side < 0 for side in shape) or is_vast_void:
            raise self.damaged(f"{what} has the shape {tuple(shape)}")
        self.require(math.prod(shape) * np.dtype(dtype).itemsize, what)
        try:
            array = np.empty(shape, dtype)
        except MemoryError as error:
            raise FormatError(
                f"{self.source}: {what}, of shape {tuple(shape)}, does not fit in memory."
            ) from error
        self._fill(bytes_of(array), what)
        return array

    def damaged(self, finding: str) -> FormatError:
        return FormatError(f"{self.source}: is damaged: {finding}. Get a fresh copy of the file.")

    def _fill(self, buffer: memoryview, what: str) -> None:
        for start in range(0, len(buffer), _CHUNK_BYTES):
            chunk = buffer[start : start + _CHUNK_BYTES]
            count = self._stream.readinto(chunk)
            if count < len(chunk):
                raise self._cut_short(what, len(buffer), start + count)
            self.checksum = zlib.crc32(chunk, self.checksum)
        self.left -= len(buffer)

    def _cut_short(self, what: str, needed: int, left: int) -> FormatError:
        return FormatError(
            f"{self.source}: is cut short or damaged: {what} needs {needed:,} bytes, and "
            f"{left:,} are left. Get a fresh copy of the file."
        )
