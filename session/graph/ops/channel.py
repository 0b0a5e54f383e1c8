"""Arithmetic with one number a channel, from which biases and batch norm are made.

The channel is axis 1, and sums run over all other axes.
"""

from dataclasses import dataclass
from typing import ClassVar

from session.graph.op import Op, Shape


@dataclass(frozen=True)
class ChannelAffine(Op):
    """y = x * scale + shift. The inputs are x and whichever of the two vectors there are."""

    scaled: bool = True
    shifted: bool = True


@dataclass(frozen=True)
class ChannelSum(Op):
    """The sum of x."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][1],)


@dataclass(frozen=True)
class Moments(Op):
    """Two rows: the mean of x and its biased variance."""

    def shape(self, *inputs: Shape) -> Shape:
        return (2, inputs[0][1])


@dataclass(frozen=True)
class CentredSums(Op):
    """Two rows, from dy, x and a mean: the sum of dy, and the sum of dy * (x - mean)."""

    def shape(self, *inputs: Shape) -> Shape:
        return (2, inputs[0][1])


@dataclass(frozen=True)
class Row(Op):
    """One row of a table."""

    is_view: ClassVar[bool] = True
    index: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][1:]
