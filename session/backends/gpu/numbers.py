"""Half precision: its two number types, and which of a step's arrays are kept in it.

Two halves fill one float32 element of the arena. `read` and `write` take and give float32.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from session.backends.base import Memory
from session.base.records import record
from session.compiler.layout import CHANNELS_LAST, OWN_TYPE, Array, Layout, NumberType
from session.graph.op import Constant, Given, Op, Shape, Term
from session.graph.ops.channel import ChannelSum, SumTo
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient
from session.graph.ops.matrix import Attention, AttentionGradient
from session.graph.ops.pool import Pool

Precision = Literal["float32", "tf32", "bfloat16", "float16"]

_NAN_BITS = 0x7FC0
_PRODUCTS = (Convolve, ConvolveInputGradient, ConvolveWeightGradient, Attention, AttentionGradient)


@record
class _Half(NumberType):
    def size(self, count: int) -> int:
        return (count + 1) // 2


@record
class _Bfloat16(_Half):
    """It works on the bits, as NumPy has no such type."""

    def read(self, flat: Array, layout: Layout, shape: Shape) -> Array:
        bits = _first(flat, shape, np.uint16).astype(np.uint32)
        return layout.read((bits << 16).view(np.float32), shape)

    def write(self, flat: Array, layout: Layout, shape: Shape, values: Array) -> None:
        floats = values.transpose(*layout.axes(shape)).astype(np.float32, order="C").reshape(-1)
        bits, is_nan = floats.view(np.uint32), floats != floats
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even neighbour
        kept = nearest * ~is_nan + is_nan.astype(np.uint32) * _NAN_BITS
        _first(flat, shape, np.uint16)[...] = kept


@record
class _Float16(_Half):
    def read(self, flat: Array, layout: Layout, shape: Shape) -> Array:
        return layout.read(_first(flat, shape, np.float16).astype(np.float32), shape)

    def write(self, flat: Array, layout: Layout, shape: Shape, values: Array) -> None:
        layout.write(_first(flat, shape, np.float16), shape, values)


def _first(flat: Array, shape: Shape, dtype: type[np.generic]) -> Array:
    return flat.view(dtype)[: math.prod(shape)]


BFLOAT16, FLOAT16 = _Bfloat16(), _Float16()
HALVES: dict[Precision, NumberType] = {"bfloat16": BFLOAT16, "float16": FLOAT16}
#: As kernels/common.cuh names them.
C_NAMES = {OWN_TYPE: "float", BFLOAT16: "Bfloat16", FLOAT16: "Float16"}


def dtype_of(number_type: NumberType) -> type[np.generic]:
    """Halves reach a kernel as their bits."""
    return np.float32 if number_type == OWN_TYPE else np.uint16


def stored(memory: Memory, term: Term) -> Array:
    """A term's numbers as a kernel takes them."""
    return _first(memory.flat(term), term.shape, dtype_of(memory.program.places[term].number_type))


def half_terms(
    layouts: Mapping[Term, Layout], readers: Mapping[Term, Sequence[Term]]
) -> list[Term]:
    """The feature maps, and the tokens that enter or leave a product.

    So a transformer's residual sums stay float32, as do matrices and vectors. So do sums and what
    is only summed, because the squares behind a variance would overflow float16.
    """

    def is_multiplied(term: Term) -> bool:
        return len(term.shape) > 2 and any(
            isinstance(reader.op, _PRODUCTS) or (reader.op.is_view and is_multiplied(reader))
            for reader in readers.get(term, ())
        )

    def is_only_summed(term: Term) -> bool:
        return all(
            _adds_up(reader.op) or (reader.op.is_view and is_only_summed(reader))
            for reader in readers.get(term, ())
        )

    def is_half(term: Term) -> bool:
        match op := term.op:
            case AttentionGradient():  # Its three pieces must each start on a whole element.
                return term.inputs[0].shape[-1] % 2 == 0
            case ConvolveWeightGradient() | Constant() | Given(source="parameter" | "output_grad"):
                return False
        if len(term.shape) < 3:
            return False
        if op.is_view:
            return is_half(term.inputs[0])
        if isinstance(op, _PRODUCTS) or is_multiplied(term):
            return True
        return layouts[term] == CHANNELS_LAST and not (_adds_up(op) or is_only_summed(term))

    return list(filter(is_half, layouts))


def _adds_up(op: Op) -> bool:
    return isinstance(op, SumTo | ChannelSum) or (isinstance(op, Pool) and op.reduction != "max")
