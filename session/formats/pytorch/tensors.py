"""The records that describe a tensor: a type, and a strided view of a storage's bytes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.base.records import record
from session.errors import FormatError
from session.formats.binary import MAX_AXES, widen_bfloat16
from session.formats.pytorch.records import Call, Global

# A storage's class gives the type. Newer types have an untyped storage, and the tensor names them.
_DTYPES = {
    f"{name}Storage": code
    for name, code in {
        "Double": "f8",
        "Float": "f4",
        "Half": "f2",
        "BFloat16": "u2",
        "Bool": "?",
        "Long": "i8",
        "Int": "i4",
        "Short": "i2",
        "Char": "i1",
        "Byte": "u1",
        "Untyped": "u1",
    }.items()
} | {"uint16": "u2", "uint32": "u4", "uint64": "u8"}
_MAX_COUNT = 1 << 48


@record
class Tensor:
    """`offset` and `strides` count values, not bytes."""

    storage: str
    dtype: np.dtype[Any]
    is_bfloat16: bool
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (4 if self.is_bfloat16 else self.dtype.itemsize)

    def copy_from(self, storage: NDArray[np.uint8], *, big_endian: bool = False) -> NDArray[Any]:
        if 0 in self.shape:
            return np.empty(self.shape, np.float32 if self.is_bfloat16 else self.dtype)
        steps = zip(self.shape, self.strides, strict=True)
        last = self.offset + sum((side - 1) * stride for side, stride in steps)
        size = self.dtype.itemsize
        if (last + 1) * size > len(storage):
            raise ValueError(f"a tensor of shape {self.shape} reaches beyond its storage")
        stored = self.dtype.newbyteorder(">" if big_endian else "<")
        strides = [stride * size for stride in self.strides]
        view = np.ndarray(self.shape, stored, storage, self.offset * size, strides)
        return widen_bfloat16(view.copy()) if self.is_bfloat16 else view.astype(self.dtype, "C")


def is_tensor(name: str, value: Any) -> bool:
    """Whether the item is any kind of tensor, those that `describe` refuses too."""
    match value:
        case Call(Global("torch._utils" | "torch._tensor", function)):
            return function.startswith("_rebuild")
    return name.endswith("_packed_params")  # a quantized layer's tuple of tensors


def dtype_of(kind: str, source: str) -> np.dtype[Any]:
    if kind not in _DTYPES:
        raise FormatError(
            f"{source}: has values of the type {kind[:40]!r}, which is not read. "
            "Save the weights as float32, float16 or bfloat16."
        )
    return np.dtype(_DTYPES[kind])


def describe(name: str, record: Any, source: str) -> Tensor:
    match record:
        case Call(Global(_, "_rebuild_parameter" | "_rebuild_parameter_with_state"), (data, *_)):
            record = data
    match record:
        case Call(Global(_, "_rebuild_from_type_v2"), (function, _, tuple(args), _)):
            record = Call(function, args)  # a subclass, or a tensor with attributes
    match record:
        case Call(
            Global(_, "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3"),
            (("storage", Global(_, kind), str(key), _, _, *view), offset, shape, strides, *rest),
        ) if view in ([], [None]):
            match rest:
                case [] | [_, _]:
                    return _checked(key, kind, offset, shape, strides, source)
                case [_, _, Global("torch", dtype)]:
                    return _checked(key, dtype, offset, shape, strides, source)
    raise FormatError(
        f"{source}: {name!r} is sparse, quantized or otherwise no plain tensor. Save the weights "
        "from before quantization, or convert them with to_dense() or dequantize()."
    )


def _checked(key: str, kind: str, offset: Any, shape: Any, strides: Any, source: str) -> Tensor:
    if not (
        isinstance(shape, tuple)
        and isinstance(strides, tuple)
        and len(shape) == len(strides) <= MAX_AXES
        and all(type(n) is int and 0 <= n < _MAX_COUNT for n in (offset, *shape, *strides))
        and math.prod(filter(None, shape)) < _MAX_COUNT
    ):
        raise ValueError("a tensor has an impossible shape")
    return Tensor(key, dtype_of(kind, source), kind == "BFloat16Storage", offset, shape, strides)
