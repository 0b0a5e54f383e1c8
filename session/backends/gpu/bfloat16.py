"""Activations in bfloat16, two to each float32 element of the arena."""

import math
from dataclasses import dataclass

import numpy as np

from session.compiler.layout import Array, Layout, NumberType
from session.graph.op import Shape

_NAN_BITS = 0x7FC0


@dataclass(frozen=True)
class _Bfloat16(NumberType):
    """`read` and `write` take and give float32, and work on the bits, as NumPy has no such type."""

    def size(self, count: int) -> int:
        return (count + 1) // 2

    def read(self, flat: Array, layout: Layout, shape: Shape) -> Array:
        return layout.read((_bits(flat, shape).astype(np.uint32) << 16).view(np.float32), shape)

    def write(self, flat: Array, layout: Layout, shape: Shape, values: Array) -> None:
        floats = values.transpose(*layout.axes(shape)).astype(np.float32, order="C").reshape(-1)
        bits, is_nan = floats.view(np.uint32), floats != floats
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even neighbour
        _bits(flat, shape)[...] = nearest * ~is_nan + is_nan.astype(np.uint32) * _NAN_BITS


def _bits(flat: Array, shape: Shape) -> Array:
    return flat.view(np.uint16)[: math.prod(shape)]


BFLOAT16 = _Bfloat16()
