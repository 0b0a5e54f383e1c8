"""Normalisation."""

import math
from dataclasses import replace

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Slot, Term
from session.graph.ops.arithmetic import Add, ChannelAffine, Multiply
from session.graph.ops.channel import CentredSums, Moments, RowMoments, RowProducts, RowSums
from session.graph.ops.checks import (
    checked_axis,
    require_at_least,
    require_between,
    require_channels,
)
from session.graph.ops.elementwise import mapped, summed_to
from session.graph.ops.shape import pieces, reshaped


def values_per_channel(x: Shape) -> int:
    return math.prod(x) // x[1]


def _rows(table: Term) -> tuple[Term, ...]:
    return pieces(table, *[table.shape[1:]] * table.shape[0])


@record
class NormCoefficients(Op):
    """From mean, variance, gamma and beta, three rows: scale, shift and 1 / deviation."""

    eps: float
    fix_gamma: bool

    def shape(self, *inputs: Shape) -> Shape:
        return (3, *inputs[0])


@record
class NormGradientCoefficients(Op):
    """From `CentredSums`, the mean and `NormCoefficients`, three rows: dgamma, slope and offset.

    slope * x + offset is the part of dx that flows through the mean and variance of `count` values.
    """

    count: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[2]


@record
class MovingAverage(Op):
    """momentum * running + (1 - momentum) * batch."""

    momentum: float


@record
class BatchNorm(Op):
    """y = gamma * (x - mean) / sqrt(variance + eps) + beta, for each channel.

    The mean and the biased variance are the batch's, or with `use_global_stats` the running ones.
    With `fix_gamma`, gamma counts as 1 whatever is stored.
    """

    eps: float = 1e-5
    momentum: float = 0.9
    fix_gamma: bool = False
    use_global_stats: bool = False

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, eps=self.eps)
        require_between(self, 0, 1, momentum=self.momentum)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("gamma", "beta", "running_mean", "running_var")

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_channels(x)
        return dict.fromkeys(self.slots, (x[1],))

    def for_inference(self) -> Op:
        return replace(self, use_global_stats=True)

    def _coefficients(self, x: Term, gamma: Term, beta: Term, *running: Term) -> tuple[Term, Term]:
        mean, variance = running if self.use_global_stats else _rows(Moments()(x))
        return mean, NormCoefficients(self.eps, self.fix_gamma)(mean, variance, gamma, beta)

    def expand(self, *inputs: Term) -> Term:
        scale, shift, _ = _rows(self._coefficients(*inputs)[1])
        return ChannelAffine()(inputs[0], scale, shift)

    def moved_statistics(self, *inputs: Term) -> list[Term]:
        """The running mean and variance after a step that normalises by the batch's."""
        pairs = zip(inputs[3:], _rows(Moments()(inputs[0])), strict=True)
        return [MovingAverage(self.momentum)(old, batch) for old, batch in pairs]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x = inputs[0]
        mean, coefficients = self._coefficients(*inputs)
        sums = CentredSums()(dy, x, mean)
        backward = NormGradientCoefficients(values_per_channel(x.shape))
        dgamma, slope, offset = _rows(backward(sums, mean, coefficients))
        dx = ChannelAffine(shifted=False)(dy, _rows(coefficients)[0])
        if not self.use_global_stats:
            dx = Add()(dx, ChannelAffine()(x, slope, offset))
        return dx, None if self.fix_gamma else dgamma, _rows(sums)[0], None, None


@record
class LayerNorm(Op):
    """y = gamma * (x - mean) / sqrt(variance + eps) + beta, with the statistics along `axis`.

    Only those have a kernel. The rest is a blend, which the layer after it works out as it loads.
    """

    axis: int = -1
    eps: float = 1e-5

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, eps=self.eps)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("gamma", "beta")

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        return dict.fromkeys(self.slots, (x[checked_axis(self.axis, x)],))

    def mixes_samples(self, x: Shape, /) -> bool:
        return self.axis % len(x) == 0

    def _along(self, vector: Term, x: Term) -> Term:
        return reshaped(vector, vector.shape + (1,) * ((-1 - self.axis) % len(x.shape)))

    @staticmethod
    def _means(op: RowSums, *inputs: Term) -> tuple[Term, ...]:
        shape = tuple(1 if n == op.axis else size for n, size in enumerate(inputs[0].shape))
        return pieces(op(*inputs), shape, shape)

    def _normalised(self, x: Term) -> tuple[Term, Term]:
        """And 1 / deviation."""
        mean, inverse = self._means(RowMoments(self.axis % len(x.shape), self.eps), x)
        return mapped(lambda x, mean, inverse: (x - mean) * inverse, x, mean, inverse), inverse

    def expand(self, *inputs: Term) -> Term:
        x, *vectors = inputs
        gamma, beta = (self._along(vector, x) for vector in vectors)
        return mapped(lambda z, gamma, beta: z * gamma + beta, self._normalised(x)[0], gamma, beta)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x, gamma, _ = inputs
        (z, inverse), along = self._normalised(x), self._along(gamma, x)
        dz = Multiply()(dy, along)
        sums = (summed_to(along.shape, each) for each in (Multiply()(dy, z), dy))
        dgamma, dbeta = (reshaped(each, gamma.shape) for each in sums)
        means = self._means(RowProducts(self.axis % len(x.shape)), dz, z)
        dx = mapped(lambda dz, z, m, n, inverse: (dz - m - z * n) * inverse, dz, z, *means, inverse)
        return dx, dgamma, dbeta


@record
class LocalResponseNorm(Op):
    """y = x * (bias + alpha / size * the sum of x**2 over `size` channels around it) ** -beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 2.0

    def __post_init__(self) -> None:
        require_at_least(self, 1, size=self.size)
        if self.size % 2 == 0:
            raise GraphError(f"{self.kind}: size must be odd, not {self.size}.")

    def shape(self, *inputs: Shape) -> Shape:
        require_channels(inputs[0])
        return inputs[0]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (LocalResponseNormGradient(self)(dy, *inputs),)


@record
class LocalResponseNormGradient(Op):
    """The gradient of `forward`, from dy and x."""

    forward: LocalResponseNorm
