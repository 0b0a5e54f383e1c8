"""safetensors files as NumPy arrays."""

import json
import os
from collections.abc import Mapping
from operator import itemgetter

import numpy as np

from session.base.arrays import Array
from session.errors import FormatError
from session.formats.atomic import atomic_write
from session.formats.binary import open_binary, widen_bfloat16

_DESCRIPTION = itemgetter("dtype", "shape", "data_offsets")
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays, sorted by name. bfloat16 becomes float32; every other type stays."""
    from safetensors import SafetensorError, safe_open

    arrays = {}
    try:
        # The library checks the file. Its own loaders have no bfloat16, or hold two copies.
        with open_binary(path) as stream, safe_open(path, "np") as file:
            names = sorted(file.keys())
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            content = np.fromfile(stream, np.uint8)
        for name in names:
            kind, shape, (start, stop) = _DESCRIPTION(header[name])
            if kind not in _DTYPES:
                raise FormatError(
                    f"{path}: {name} has the type {kind}, which is not read. "
                    "Save the weights as float32, float16 or bfloat16."
                )
            array = content[start:stop].view(_DTYPES[kind]).reshape(shape)
            arrays[name] = widen_bfloat16(array) if kind == "BF16" else array
    except (SafetensorError, TypeError, ValueError) as error:
        raise FormatError(
            f"{path}: is cut short, or is not a safetensors file ({error}). "
            "Get a fresh copy of the file."
        ) from error
    return arrays


def write_safetensors(
    path: str | os.PathLike[str],
    arrays: Mapping[str, Array],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes atomically. The format's metadata holds text alone."""
    from safetensors.numpy import save

    # The library writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    encoded = save(contiguous, dict(metadata) if metadata else None)
    with atomic_write(path) as stream:
        stream.write(encoded)
