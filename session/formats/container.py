"""Our stored file: an MXNet `.params` list, then a trailer with JSON and a checksum.

docs/formats.md gives the layout.
"""

import json
import os
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from session.base.records import record
from session.errors import FormatError
from session.formats import npz, params, pytorch
from session.formats.atomic import atomic_write, write_promptly
from session.formats.binary import Reader, open_binary, size_of
from session.formats.safetensors import read_safetensors

VERSION = 2
MAX_METADATA_BYTES = 256 << 20
_TRAILER_MAGIC = b"FEISESSN"
_CHECKSUM = struct.Struct("<I")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


@record
class StoredFile:
    arrays: dict[str, NDArray[Any]]
    metadata: dict[str, Any] | None
    """None for a file that another program wrote."""


def write_file(
    path: str | os.PathLike[str],
    arrays: Mapping[str, NDArray[Any]],
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes atomically. Without metadata, the bytes are exactly those that MXNet writes."""
    pieces = params.encode_list(arrays)
    length = 0
    if metadata is not None:
        pieces.append(_encode_trailer(metadata, path))
        length = params.HEADER_BYTES + sum(map(len, pieces)) + _CHECKSUM.size
    with atomic_write(path) as stream:
        checksum = 0
        for piece in (params.encode_header(length), *pieces):
            checksum = zlib.crc32(piece, checksum)
            write_promptly(stream, piece)
        if metadata is not None:
            stream.write(_CHECKSUM.pack(checksum))


def read_file(path: str | os.PathLike[str]) -> StoredFile:
    """Reads our files, MXNet's, PyTorch's, NumPy's and safetensors, whatever their names."""
    with open_binary(path) as stream:
        start = stream.read(512)
        if start.startswith(params.MAGIC):
            stream.seek(0)
            return _decode(Reader(stream, size_of(stream), str(path)))
    if start[4:9] == b"\0\0\0\0{":
        return StoredFile(read_safetensors(path), None)
    if start.startswith(npz.ZIP_MAGIC) and pytorch.is_torch_zip(path, start):
        return StoredFile(pytorch.read_zip(path), None)
    if start.startswith(npz.ZIP_MAGIC):
        return StoredFile(npz.read_npz(path), None)
    if start.startswith(npz.NPY_MAGIC):
        return StoredFile({"0": npz.read_npy(path)}, None)
    if start.startswith(_PICKLE_STARTS) and pytorch.LEGACY_MAGIC in start[:32]:
        return StoredFile(pytorch.read_legacy(path), None)
    if start.startswith(_PICKLE_STARTS):
        raise npz.pickle_error(path)
    raise FormatError(f"{path}: is not a .params, .pth or safetensors file. {_what_it_is(start)}")


def _what_it_is(start: bytes) -> str:
    if not start:
        return "It is empty."
    if params.MAGIC.startswith(start):
        return "It is cut short. Get a fresh copy of the file."
    if start.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer. Fetch the real file with `git lfs pull`."
    if start[257:262] == b"ustar":
        return "It is a tar archive. Unpack it or, if an early PyTorch wrote it, save it anew."
    if start.lstrip().startswith(b"<"):
        return "It looks like a web page. Download the file itself."
    if start.lstrip().startswith(b"{"):
        return "It looks like JSON, such as a symbol file. Give the weights that belong to it."
    return f"It starts with {start[:16]!r}."


def _encode_trailer(metadata: Mapping[str, Any], path: str | os.PathLike[str]) -> bytes:
    try:
        text = json.dumps(dict(metadata), separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise FormatError(f"{path}: the state to be stored is not JSON: {error}.") from error
    _check_metadata_size(len(text), str(path))
    return struct.pack("<8sIQ", _TRAILER_MAGIC, VERSION, len(text)) + text


def _decode(reader: Reader) -> StoredFile:
    size = reader.left
    length = params.decode_header(reader)
    if length not in (0, size):
        raise FormatError(
            f"{reader.source}: is cut short or damaged: it has {size:,} bytes, and was written "
            f"with {length:,}. Get a fresh copy of the file."
        )
    arrays = params.decode_list(reader)
    return StoredFile(arrays, _decode_trailer(reader) if length else None)


def _decode_trailer(reader: Reader) -> dict[str, Any]:
    magic, version = reader.unpack("<8sI", "the trailer")
    if magic != _TRAILER_MAGIC or version == 0:
        raise reader.damaged("no trailer follows the arrays")
    if version > VERSION:
        raise FormatError(
            f"{reader.source}: has format version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade fei-session."
        )
    (length,) = reader.unpack("<Q", "the trailer")
    reader.require(length, "the trailer")
    _check_metadata_size(length, reader.source)
    text = reader.take(length, "the trailer")
    computed = reader.checksum
    if reader.unpack(_CHECKSUM.format, "the checksum") != (computed,) or reader.left:
        raise reader.damaged("its checksum does not match its contents")
    try:
        metadata = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise reader.damaged("its trailer is not JSON") from error
    if not isinstance(metadata, dict):
        raise reader.damaged("its trailer is not a JSON object")
    return metadata


def _check_metadata_size(length: int, source: str) -> None:
    if length > MAX_METADATA_BYTES:
        raise FormatError(
            f"{source}: its trailer has {length:,} bytes; the limit is {MAX_METADATA_BYTES:,}."
        )
