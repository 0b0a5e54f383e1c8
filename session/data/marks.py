"""Marks: numbers that tell pictures by their bytes, whatever their names, places and labels.

Stored weights and runs hold marks, so the way that they are worked out must not change.
"""

import base64
import hashlib
import io
from typing import IO

import numpy as np
from numpy.typing import NDArray

from session.data.stores import ArrayStore, Store
from session.errors import SessionError

Marks = NDArray[np.int64]

MARK_BYTES = 6
#: The most marks that go with a model's weights, where they take 2 MB.
MOST_KEPT = 250_000
# Of a large picture only this much is read, evenly spread.
_BLOCKS, _BLOCK_BYTES = 16, 1 << 14


def mark_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:MARK_BYTES], "little")


def read_marks(store: Store, rows: NDArray[np.int64]) -> Marks:
    return np.array([mark_of(_content(store, row)) for row in rows.tolist()], np.int64)


def encode_marks(marks: Marks) -> str:
    """A set of marks as text. Of too many the lowest are kept, which are a fair sample."""
    kept = np.unique(marks)[:MOST_KEPT].astype("<i8")
    return base64.b64encode(kept.view(np.uint8).reshape(-1, 8)[:, :MARK_BYTES].tobytes()).decode()


def decode_marks(text: str) -> Marks:
    packed = np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(-1, MARK_BYTES)
    return np.pad(packed, ((0, 0), (0, 8 - MARK_BYTES))).view("<i8")[:, 0].astype(np.int64)


def _content(store: Store, row: int) -> bytes:
    if isinstance(store, ArrayStore):
        return _sampled(io.BytesIO(store.array[row].tobytes()))
    try:
        with store.opened(row) as stream:
            return _sampled(stream)
    except SessionError:  # which decoding it will report
        return store.name(row).encode(errors="backslashreplace")


def _sampled(stream: IO[bytes]) -> bytes:
    size = stream.seek(0, io.SEEK_END)
    if size <= _BLOCKS * _BLOCK_BYTES:
        stream.seek(0)
        return stream.read()
    blocks = [size.to_bytes(8, "little")]
    for number in range(_BLOCKS):
        stream.seek(number * (size - _BLOCK_BYTES) // (_BLOCKS - 1))
        blocks.append(stream.read(_BLOCK_BYTES))
    return b"".join(blocks)
