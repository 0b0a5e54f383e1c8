"""MXNet's RecordIO: `.rec` files, their `.idx` indexes, and the image records inside."""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from session.base.records import record
from session.errors import FormatError
from session.formats.atomic import atomic_write
from session.formats.binary import open_binary, size_of
from session.formats.tables import parse_whole, read_rows

MAGIC = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")  # the magic; a flag in the top 3 bits, and the length
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_IMAGE = struct.Struct("<IfQQ")  # the number of array labels, the lone label, two ids


@record
class ImageRecord:
    label: float | tuple[float, ...]
    image: bytes
    """A whole JPEG or PNG file."""
    id: int = 0
    id2: int = 0

    def pack(self) -> bytes:
        if isinstance(self.label, tuple):
            head = _IMAGE.pack(len(self.label), 0, self.id, self.id2)
            return head + struct.pack(f"<{len(self.label)}f", *self.label) + self.image
        return _IMAGE.pack(0, self.label, self.id, self.id2) + self.image

    @classmethod
    def unpack(cls, payload: bytes, source: str) -> "ImageRecord":
        count = int.from_bytes(payload[:4], "little")
        start = _IMAGE.size + 4 * count
        if len(payload) < start:
            raise FormatError(
                f"{source}: is not an image record: it has {len(payload):,} bytes, and its "
                f"header and labels need {start:,}."
            )
        _, label, first_id, second_id = _IMAGE.unpack_from(payload)
        if count:
            label = struct.unpack_from(f"<{count}f", payload, _IMAGE.size)
        return cls(label, payload[start:], first_id, second_id)


def iter_records(path: str | os.PathLike[str]) -> Iterator[tuple[int, bytes]]:
    """Each record's offset and payload, in the file's order."""
    with open_binary(path) as stream:
        size = size_of(stream)
        while (offset := stream.tell()) < size:
            yield offset, _read_record(stream, size, path)


def read_record(path: str | os.PathLike[str], offset: int) -> bytes:
    """The payload at an offset. No handle is kept, so threads and forks share nothing."""
    with open_binary(path) as stream:
        size = size_of(stream)
        stream.seek(min(offset, size))
        return _read_record(stream, size, path)


def _read_record(stream: IO[bytes], size: int, path: str | os.PathLike[str]) -> bytes:
    parts: list[bytes] = []
    while True:
        offset = stream.tell()
        head = stream.read(_PART.size)
        if not MAGIC.startswith(head[:4]):
            raise FormatError(
                f"{path}: is damaged, or is not a RecordIO file: no record starts at "
                f"byte {offset:,}."
            )
        flag, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
        if offset + _PART.size + length > size:
            raise FormatError(
                f"{path}: is cut short in the record at byte {offset:,}. Get a fresh copy."
            )
        if flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise FormatError(f"{path}: is damaged: the part at byte {offset:,} is out of order.")
        parts.append(stream.read(length))
        stream.read(-length % 4)
        if flag in (_WHOLE, _LAST):
            return MAGIC.join(parts)


def write_records(
    path: str | os.PathLike[str], payloads: Iterable[bytes], keys: Sequence[int] | None = None
) -> None:
    """Writes a `.rec` file, and its `.idx` beside it. The keys count from 0 unless given."""
    offsets: list[int] = []
    with atomic_write(path) as stream:
        for payload in payloads:
            if len(payload) >> _LENGTH_BITS:
                raise FormatError(
                    f"{path}: record {len(offsets)} has {len(payload):,} bytes; RecordIO holds "
                    f"fewer than {1 << _LENGTH_BITS:,}."
                )
            offsets.append(stream.tell())
            stream.writelines(_encode_parts(payload))
        keys = range(len(offsets)) if keys is None else keys
        if not len(keys) == len(set(keys)) == len(offsets):
            raise FormatError(
                f"{path}: {len(offsets):,} records need as many different keys, and "
                f"{len(set(keys)):,} were given."
            )
    with atomic_write(Path(path).with_suffix(".idx")) as stream:
        stream.writelines(b"%d\t%d\n" % entry for entry in zip(keys, offsets, strict=True))


def _encode_parts(payload: bytes) -> Iterator[bytes]:
    """A payload is split wherever it holds the magic on a word boundary."""
    parts, start, found = [], 0, -1
    while (found := payload.find(MAGIC, found + 1)) >= 0:
        if found % 4 == 0:
            parts.append(payload[start:found])
            start = found + len(MAGIC)
    parts.append(payload[start:])
    flags = [_FIRST, *[_MIDDLE] * (len(parts) - 2), _LAST] if len(parts) > 1 else [_WHOLE]
    for flag, part in zip(flags, parts, strict=True):
        yield _PART.pack(MAGIC, flag << _LENGTH_BITS | len(part)) + part + bytes(-len(part) % 4)


def read_index(path: str | os.PathLike[str]) -> dict[int, int]:
    """The byte offset of each key in an `.idx` file."""
    offsets: dict[int, int] = {}
    for row in read_rows(path):
        numbers = [parse_whole(cell) for cell in row.cells if cell]
        if not offsets and all(number is None for number in numbers):
            continue  # a header
        match numbers:
            case [int(key), int(offset)] if key not in offsets:
                offsets[key] = offset
            case _:
                raise FormatError(
                    f"{path}, line {row.line}: expected a new key and a byte offset, found "
                    f"{row.cells}. The index is optional: mend it or delete it."
                )
    return offsets
