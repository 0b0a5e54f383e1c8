"""MXNet's `.params` list of arrays: every layout is read, and V2 is written."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from session.base.arrays import Array
from session.errors import FormatError
from session.formats.binary import MAX_AXES, Reader, bytes_of, widen_bfloat16

MAGIC = struct.pack("<Q", 0x112)
HEADER_BYTES = 16  # the magic and the reserved word
MAX_ARRAYS = 1_000_000

_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_SPARSE = {1: "row-sparse", 2: "CSR"}
_CPU = 1
# By type flag. MXNet 1.9.1's Python has no arrays of the types that are only read.
_WRITTEN = [np.dtype(code) for code in ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?")]
_READ = _WRITTEN + [np.dtype(code) for code in ("<i2", "<u2", "<u4", "<u8", "<u2")]
_BFLOAT16 = 12


def encode_header(reserved: int = 0) -> bytes:
    return MAGIC + struct.pack("<Q", reserved)


def encode_list(
    arrays: Mapping[str, Array] | Sequence[Array],
) -> list[bytes | memoryview]:
    """What follows the header, in pieces that share the arrays' memory. A sequence has no names."""
    named = isinstance(arrays, Mapping)
    by_name = arrays if isinstance(arrays, Mapping) else {str(i): a for i, a in enumerate(arrays)}
    pieces: list[bytes | memoryview] = [struct.pack("<Q", len(by_name))]
    for name, array in by_name.items():
        pieces += _encode_array(name, np.asarray(array))
    names = [name.encode() for name in by_name] if named else []
    pieces.append(struct.pack("<Q", len(names)))
    pieces += [struct.pack("<Q", len(name)) + name for name in names]
    return pieces


def _encode_array(name: str, array: Array) -> list[bytes | memoryview]:
    dtype = array.dtype.newbyteorder("<")
    if dtype not in _WRITTEN:
        allowed = ", ".join(written.name for written in _WRITTEN)
        raise FormatError(
            f"{name}: a .params file cannot hold {array.dtype}. Use one of {allowed}."
        )
    # This also gives a scalar the shape (1,): to MXNet, a record without axes is no array.
    array = np.ascontiguousarray(array, dtype)
    head = struct.pack(f"<Iii{array.ndim}q", _V2, 0, array.ndim, *array.shape)
    return [head + struct.pack("<iii", _CPU, 0, _WRITTEN.index(dtype)), bytes_of(array)]


def decode_header(reader: Reader) -> int:
    """The reserved word, which MXNet leaves at 0, of a file that starts with `MAGIC`."""
    _magic, reserved = reader.unpack("<8sQ", "the header")
    return int(reserved)


def decode_list(reader: Reader) -> dict[str, Array]:
    """The arrays that follow the header. Those of an unnamed list are called "0", "1" and so on."""
    (count,) = reader.unpack("<Q", "the number of arrays")
    reader.require(4 * count, f"a list of {count:,} arrays")
    if count > MAX_ARRAYS:
        raise FormatError(f"{reader.source}: lists {count:,} arrays; the limit is {MAX_ARRAYS:,}.")
    arrays = [_decode_array(reader, f"array {index}") for index in range(count)]
    names = _decode_names(reader, count)
    return {name: array for name, array in zip(names, arrays, strict=True) if array is not None}


def _decode_array(reader: Reader, what: str) -> Array | None:
    shape = _decode_shape(reader, what)
    if shape is None:
        return None
    _device_type, _device_id, flag = reader.unpack("<iii", what)
    if not 0 <= flag < len(_READ):
        raise reader.damaged(f"{what} has the unknown type flag {flag}")
    array = reader.array(shape, _READ[flag], what)
    return widen_bfloat16(array) if flag == _BFLOAT16 else array


def _decode_shape(reader: Reader, what: str) -> tuple[int, ...] | None:
    """The shape, or None for a record that stands for no array."""
    (layout,) = reader.unpack("<I", what)
    if layout in (_V2, _V3):
        storage, axes = reader.unpack("<ii", what)
        if storage in _SPARSE:
            raise FormatError(
                f"{reader.source}: {what} is sparse ({_SPARSE[storage]}), and only dense arrays "
                "are read. In MXNet, convert it with tostype('default') and save it again."
            )
        if storage != 0:
            raise reader.damaged(f"{what} has the unknown storage type {storage}")
    elif layout == _V1:
        (axes,) = reader.unpack("<I", what)
    else:
        axes = layout  # before MXNet 0.11, a record had no magic
    if axes == (-1 if layout == _V3 else 0):
        return None
    if not 0 <= axes <= MAX_AXES:
        raise reader.damaged(f"{what} has {axes:,} axes")
    return reader.unpack(f"<{axes}{'q' if layout in (_V1, _V2, _V3) else 'I'}", what)


def _decode_names(reader: Reader, arrays: int) -> list[str]:
    (count,) = reader.unpack("<Q", "the number of names")
    if count == 0:
        return [str(index) for index in range(arrays)]
    if count != arrays:
        raise reader.damaged(f"it has {arrays:,} arrays and {count:,} names")
    names: dict[str, None] = {}
    for index in range(count):
        (length,) = reader.unpack("<Q", f"name {index}")
        try:
            name = reader.take(length, f"name {index}").decode()
        except UnicodeDecodeError as error:
            raise reader.damaged(f"name {index} is not UTF-8") from error
        if name in names:
            raise reader.damaged(f"two arrays are called {name!r}")
        names[name] = None
    return list(names)
