"""Operators that move elements, or add them up."""

import math

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.arithmetic import Copy
from session.graph.ops.channel import SumTo
from session.graph.ops.indexing import Concat, Crop, Uncrop
from session.graph.ops.shape import Reinterpret, Transpose


@kernel(Copy)
def copy(xp: ArrayModule, op: Copy, x: Array) -> Array:
    return x


@kernel(SumTo)
def sum_to(xp: ArrayModule, op: SumTo, x: Array) -> Array:
    axes = tuple(axis for axis, size in enumerate(op.result) if size == 1)
    return x.sum(axis=axes, dtype=xp.float64).reshape(op.result) * op.scale


@kernel(Reinterpret)
def reinterpret(xp: ArrayModule, op: Reinterpret, x: Array) -> Array:
    return x.reshape(-1)[op.offset : op.offset + math.prod(op.result)].reshape(op.result)


@kernel(Transpose)
def transpose(xp: ArrayModule, op: Transpose, x: Array) -> Array:
    return x.transpose(*op.axes)


def _slices(block: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(slice(at.start, None if at.stop < 0 else at.stop, at.step) for at in block)


@kernel(Crop)
def crop(xp: ArrayModule, op: Crop, x: Array) -> Array:
    return x[_slices(op.block)]


@kernel(Uncrop)
def uncrop(xp: ArrayModule, op: Uncrop, x: Array) -> Array:
    y = xp.zeros(op.result, x.dtype) + op.value
    y[_slices(op.block)] = x
    return y


@kernel(Concat)
def concat(xp: ArrayModule, op: Concat, *inputs: Array) -> Array:
    shapes = [x.shape for x in inputs]
    y = xp.zeros(op.shape(*shapes), inputs[0].dtype)
    for x, block in zip(inputs, op.blocks(*shapes), strict=True):
        y[_slices(block)] = x
    return y
