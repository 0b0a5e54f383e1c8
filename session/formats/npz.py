"""NumPy's `.npy` and `.npz` files, with their sizes checked and their pickles refused."""

import io
import os
import tokenize
import zipfile
import zlib
from typing import cast

from numpy.lib import format as npy_format

from session.base.arrays import Array
from session.errors import FormatError
from session.formats.binary import MAX_DEFLATE_RATIO, Reader, open_binary, size_of

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK"
# All that the zipfile module raises for a damaged or encrypted archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


def pickle_error(path: str | os.PathLike[str]) -> FormatError:
    return FormatError(
        f"{path}: is a Python pickle, which can run code, so it is never opened; only weights "
        "from torch.save can be read without that. If you trust it, load it in Python and save "
        "its arrays with numpy.savez or safetensors.torch.save_file."
    )


def read_npy(path: str | os.PathLike[str]) -> Array:
    with open_binary(path) as stream:
        return _decode_npy(stream, size_of(stream), str(path))


def read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    with open_binary(path) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                _check_members(archive.infolist(), size_of(stream), path)
                return {
                    member.filename.removesuffix(".npy"): _read_member(archive, member, path)
                    for member in archive.infolist()
                }
        except ZIP_ERRORS as error:
            raise FormatError(
                f"{path}: is cut short, or is no .npz archive ({error}). Get a fresh copy."
            ) from error


def _check_members(members: list[zipfile.ZipInfo], size: int, path: str | os.PathLike[str]) -> None:
    if any(member.filename.endswith(".pkl") for member in members):
        raise pickle_error(path)
    for member in members:
        if not member.filename.endswith(".npy"):
            raise FormatError(f"{path}: holds {member.filename!r}, which is not a NumPy array.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("NumPy does not compress in this way")
    claimed = sum(member.file_size for member in members)
    if claimed > size * MAX_DEFLATE_RATIO:
        raise ValueError(f"its {size:,} bytes claim to hold {claimed:,}")


def _read_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str | os.PathLike[str]
) -> Array:
    with archive.open(member) as stream:
        source = f"{path}, {member.filename}"
        return _decode_npy(cast(io.BufferedIOBase, stream), member.file_size, source)


def _decode_npy(stream: io.BufferedIOBase, size: int, source: str) -> Array:
    try:
        first_version = npy_format.read_magic(stream) == (1, 0)
        read_header = (
            npy_format.read_array_header_1_0 if first_version else npy_format.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise FormatError(f"{source}: is not a NumPy array file ({error}).") from error
    if dtype.kind not in "biufUS" or dtype.itemsize == 0:
        raise FormatError(
            f"{source}: holds values of type {dtype}; Python objects are pickles, and are never "
            "opened. Save plain numbers, or text as array.astype(str)."
        )
    reader = Reader(stream, size - stream.tell(), source)
    if fortran_order:
        return reader.array(shape[::-1], dtype, "the array").T
    return reader.array(shape, dtype, "the array")
