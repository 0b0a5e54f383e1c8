"""Sums with one number a channel, from which batch norm and the gradients of biases are made."""

from dataclasses import dataclass
from typing import ClassVar

from session.graph.op import Op, Shape


@dataclass(frozen=True)
class Sums(Op):
    """Sums over all axes but that of the channels."""

    axis: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        return (2, inputs[0][self.axis])


@dataclass(frozen=True)
class ChannelSum(Sums):
    """The sum of x."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][self.axis],)


@dataclass(frozen=True)
class Moments(Sums):
    """Two rows: the mean of x and its biased variance."""


@dataclass(frozen=True)
class CentredSums(Sums):
    """Two rows, from dy, x and a mean: the sum of dy, and the sum of dy * (x - mean)."""


@dataclass(frozen=True)
class Row(Op):
    """One row of a table."""

    is_view: ClassVar[bool] = True
    index: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0][1:]
