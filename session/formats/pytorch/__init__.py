"""The weights in a file of `torch.save`, read without unpickling it.

Both layouts have a pickle that describes tensors, and beside it the raw storages that they view.
"""

import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from session.errors import FormatError
from session.formats.binary import Reader, open_binary, size_of
from session.formats.npz import ZIP_ERRORS
from session.formats.pytorch.records import Global, read_pickle
from session.formats.pytorch.state_dicts import choose_state_dict
from session.formats.pytorch.tensors import Tensor, describe, dtype_of

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
MAX_PICKLE_BYTES = 64 << 20
MAX_TENSORS = 100_000
# A zip's members, and the tensors, may each take the larger of these: a multiple of the file's
# size, or a fixed amount.
MAX_EXPANSION = 16
ALWAYS_ALLOWED_BYTES = 256 << 20

_PICKLE_NAME = re.compile(r"[^/]+/data\.pkl")


def is_torch_zip(path: str | os.PathLike[str], start: bytes) -> bool:
    with open_binary(path) as stream:
        try:
            return any(map(_PICKLE_NAME.fullmatch, zipfile.ZipFile(stream).namelist()))
        except ZIP_ERRORS:  # The list of members is at the end, so a file cut short has none.
            return b"/data.pkl" in start


def read_zip(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The layout since PyTorch 1.6: one folder with `data.pkl`, and `data/KEY` for each storage."""
    with _reading(path) as stream, zipfile.ZipFile(stream) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "constants.pkl" in members:
            raise FormatError(
                f"{path}: is TorchScript, a program. Where PyTorch is installed, save its "
                "weights: torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)."
            )
        _check_room(sum(info.file_size for info in members.values()), stream, "unpacked, it")

        def read(name: str) -> NDArray[np.uint8]:
            info = members.get(name)
            if not info or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name[:40]!r} is missing, or compressed as PyTorch never does")
            if name == "data.pkl" and info.file_size > MAX_PICKLE_BYTES:
                raise ValueError(f"its pickle has more than {MAX_PICKLE_BYTES:,} bytes")
            with archive.open(info) as member:
                reader = Reader(cast(io.BufferedIOBase, member), info.file_size, str(path))
                return reader.array([info.file_size], np.uint8, repr(name))

        tensors = _tensors_in(read_pickle(io.BytesIO(read("data.pkl").data))[0], stream)
        keys = dict.fromkeys(tensor.storage for tensor in tensors.values())
        big_endian = "byteorder" in members and read("byteorder").tobytes() == b"big"
        return _arrays(tensors, ((key, read(f"data/{key}")) for key in keys), big_endian)


def read_legacy(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Five pickles, then each storage's length and values, little-endian from any machine."""
    with _reading(path) as stream:
        pickles = io.BytesIO(stream.read(min(size_of(stream), MAX_PICKLE_BYTES)))
        for _ in ("magic", "version", "machine"):
            read_pickle(pickles)
        saved, persistent_ids = read_pickle(pickles)
        keys, _ = read_pickle(pickles)
        tensors = _tensors_in(saved, stream)
        kinds = {}
        for persistent_id in persistent_ids:
            match persistent_id:
                case ("storage", Global(_, kind), str(key), *_):
                    kinds[key] = kind
        if not (isinstance(keys, list) and all(type(key) is str and key in kinds for key in keys)):
            raise ValueError("its list of storages does not match its tensors")
        reader = Reader(stream, size_of(stream) - stream.seek(pickles.tell()), str(path))

        def read(key: str) -> NDArray[np.uint8]:
            (count,) = reader.unpack("<q", "a storage's length")
            size = count * dtype_of(kinds[key], str(path)).itemsize
            return reader.array([size], np.uint8, "a storage")

        return _arrays(tensors, ((key, read(key)) for key in keys), big_endian=False)


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    with open_binary(path) as stream:
        try:
            yield stream
        except (*ZIP_ERRORS, IndexError) as error:
            raise FormatError(
                f"{path}: is cut short, damaged or past a limit ({str(error)[:200]}). Get a fresh "
                "copy, or save the weights alone: torch.save(model.state_dict(), FILE)."
            ) from error
        except MemoryError as error:
            raise FormatError(f"{path}: its tensors do not fit in memory.") from error


def _tensors_in(saved: Any, stream: io.BufferedReader) -> dict[str, Tensor]:
    records = choose_state_dict(saved, stream.name)
    if len(records) > MAX_TENSORS:
        raise ValueError(f"it has more than {MAX_TENSORS:,} tensors")
    tensors = {name: describe(name, record, stream.name) for name, record in records.items()}
    _check_room(sum(tensor.nbytes for tensor in tensors.values()), stream, "as arrays, it")
    return tensors


def _check_room(needed: int, stream: io.BufferedReader, what: str) -> None:
    room = max(size_of(stream) * MAX_EXPANSION, ALWAYS_ALLOWED_BYTES)
    if needed > room:
        raise ValueError(f"{what} takes {needed:,} bytes, and a file of its size may take {room:,}")


def _arrays(
    tensors: dict[str, Tensor], storages: Iterable[tuple[str, NDArray[np.uint8]]], big_endian: bool
) -> dict[str, NDArray[Any]]:
    """Each tensor with memory of its own. The storages are held one at a time."""
    names = defaultdict(list)
    for name, tensor in tensors.items():
        names[tensor.storage].append(name)
    arrays = {
        name: tensors[name].copy_from(storage, big_endian=big_endian)
        for key, storage in storages
        for name in names.pop(key, [])
    }
    if names:
        raise ValueError("a tensor has no storage")
    return {name: arrays[name] for name in tensors}
