"""Sums that only the compiler makes, for normalisation and the gradients of what is broadcast."""

import math

from session.base.records import record
from session.graph.op import Op, Shape, Sized


@record
class Sums(Op):
    """Sums over all axes but that of the channels."""

    axis: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        return (2, inputs[0][self.axis])


@record
class ChannelSum(Sums):
    """The sum of x."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][self.axis],)


@record
class Moments(Sums):
    """Two rows: the mean of x and its biased variance.

    A variance that overflows is NaN. Infinity would scale x to 0, and so pass the check of the
    outputs on its way into the running variance.
    """


@record
class CentredSums(Sums):
    """Two rows, from dy, x and a mean: the sum of dy, and the sum of dy * (x - mean)."""


@record
class SumTo(Sized):
    """`scale` times the sum of x along the axes on which `result` has a 1."""

    scale: float = 1.0


@record
class RowSums(Op):
    """Two arrays of means along `axis`, flat and one after the other."""

    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        return (2 * math.prod(inputs[0]) // inputs[0][self.axis],)


@record
class RowMoments(RowSums):
    """The mean of x, and 1 / sqrt(its biased variance + eps)."""

    eps: float


@record
class RowProducts(RowSums):
    """The means of a and of a * b."""
