"""MNIST's idx files, gzipped or not."""

import gzip
import os
import zlib

import numpy as np
from numpy.typing import NDArray

from session.errors import FormatError
from session.formats.binary import GZIP_MAGIC, MAX_DEFLATE_RATIO, Reader, open_binary, size_of

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_BYTES_MAGIC = b"\0\0\x08"


def read_idx(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """Labels as (N,), or images as (N, H, W)."""
    with open_binary(path) as file:
        if not file.peek(2).startswith(GZIP_MAGIC):
            return _decode(Reader(file, size_of(file), str(path)))
        try:
            with gzip.GzipFile(fileobj=file) as stream:
                array = _decode(Reader(stream, size_of(file) * MAX_DEFLATE_RATIO, str(path)))
                stream.read(1)  # gzip checks its sum on reaching the end
                return array
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FormatError(
                f"{path}: is cut short or damaged ({error}). Get a fresh copy of the file."
            ) from error


def _decode(reader: Reader) -> NDArray[np.uint8]:
    magic, axes = reader.unpack(">3sB", "the header")
    if magic != _BYTES_MAGIC or axes not in (1, 3):
        raise FormatError(
            f"{reader.source}: is not an idx file of labels or images: it starts with "
            f"{magic.hex()}{axes:02x}, where 00000801 or 00000803 was expected."
        )
    return reader.array(reader.unpack(f">{axes}I", "the header"), np.uint8, "the data")
