"""safetensors files as NumPy arrays."""

import os
from collections.abc import Mapping

import numpy as np

from session.base.arrays import Array
from session.errors import FormatError
from session.formats.atomic import atomic_write
from session.formats.binary import read_bytes, widen_bfloat16

_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays, sorted by name. bfloat16 becomes float32; every other type stays."""
    from safetensors import SafetensorError, deserialize

    arrays = {}
    try:
        # The library's own NumPy loader has no bfloat16.
        for name, tensor in sorted(dict(deserialize(read_bytes(path))).items()):
            if tensor["dtype"] not in _DTYPES:
                raise FormatError(
                    f"{path}: {name} has the type {tensor['dtype']}, which is not read. "
                    "Save the weights as float32, float16 or bfloat16."
                )
            array = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
            arrays[name] = widen_bfloat16(array) if tensor["dtype"] == "BF16" else array
    except (SafetensorError, ValueError) as error:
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
