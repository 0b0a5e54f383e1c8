"""Activations in bfloat16, two to each float32 element of the arena."""

import math
from dataclasses import dataclass

import numpy as np

from session.compiler.layout import Array, ChannelsLast, Layout
from session.graph.op import Shape

_NAN_BITS = 0x7FC0


@dataclass(frozen=True)
class Bfloat16Images(Layout):
    """Images as NHWC in bfloat16. Other ranks, such as logits and sums, stay float32 in row order.

    `read` and `write` take and give float32, and work on the bits, as NumPy has no such type.
    """

    def size(self, shape: Shape) -> int:
        return (math.prod(shape) + 1) // 2 if len(shape) == 4 else math.prod(shape)

    def is_row_order(self, shape: Shape) -> bool:
        return len(shape) != 4

    def read(self, flat: Array, shape: Shape) -> Array:
        if len(shape) != 4:
            return flat.reshape(shape)
        widened = _bits(flat, shape).astype(np.uint32) << 16
        return ChannelsLast().read(widened.view(np.float32), shape)

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        if len(shape) != 4:
            flat.reshape(shape)[...] = values
            return
        floats = values.transpose(0, 2, 3, 1).astype(np.float32, order="C").reshape(-1)
        bits, is_nan = floats.view(np.uint32), floats != floats
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even neighbour
        _bits(flat, shape)[...] = nearest * ~is_nan + is_nan.astype(np.uint32) * _NAN_BITS


def _bits(flat: Array, shape: Shape) -> Array:
    return flat.view(np.uint16)[: math.prod(shape)]


def is_bfloat16(layout: Layout, shape: Shape) -> bool:
    return isinstance(layout, Bfloat16Images) and len(shape) == 4


def has_channels_last(layout: Layout, shape: Shape) -> bool:
    """Whether a kernel can take it as rows of channels. Weights shared by layers are NCHW."""
    return layout != Layout() or ChannelsLast().is_row_order(shape)
