"""Operators that move elements, or add them up."""

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.arithmetic import Copy
from session.graph.ops.elementwise import SumTo
from session.graph.ops.shape import Concat, Crop, Pad, Reinterpret


@kernel(Copy)
def copy(xp: ArrayModule, op: Copy, x: Array) -> Array:
    return x


@kernel(SumTo)
def sum_to(xp: ArrayModule, op: SumTo, x: Array) -> Array:
    axes = tuple(axis for axis, size in enumerate(op.result) if size == 1)
    return x.sum(axis=axes, dtype=xp.float64).reshape(op.result)


@kernel(Reinterpret)
def reinterpret(xp: ArrayModule, op: Reinterpret, x: Array) -> Array:
    return x.reshape(op.result)


@kernel(Crop)
def crop(xp: ArrayModule, op: Crop, x: Array) -> Array:
    return x[tuple(slice(at, at + size) for at, size in zip(op.start, op.result, strict=True))]


@kernel(Concat)
def concat(xp: ArrayModule, op: Concat, *inputs: Array) -> Array:
    return xp.concatenate(inputs, axis=op.axis)


@kernel(Pad)
def pad(xp: ArrayModule, op: Pad, x: Array) -> Array:
    return xp.pad(x, op.widths, constant_values=op.value)
