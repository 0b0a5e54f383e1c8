"""Normalisation."""

import math
from dataclasses import dataclass, replace

from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Slot, Term
from session.graph.ops.arithmetic import Add, ChannelAffine
from session.graph.ops.channel import CentredSums, Moments, Row
from session.graph.ops.checks import require_at_least, require_between, require_channels


def values_per_channel(x: Shape) -> int:
    return math.prod(x) // x[1]


def _rows(table: Term) -> list[Term]:
    return [Row(index)(table) for index in range(table.shape[0])]


@dataclass(frozen=True)
class NormCoefficients(Op):
    """From mean, variance, gamma and beta, three rows: scale, shift and 1 / deviation."""

    eps: float
    fix_gamma: bool

    def shape(self, *inputs: Shape) -> Shape:
        return (3, *inputs[0])


@dataclass(frozen=True)
class NormGradientCoefficients(Op):
    """From `CentredSums`, the mean and `NormCoefficients`, three rows: dgamma, slope and offset.

    slope * x + offset is the part of dx that flows through the mean and variance of `count` values.
    """

    count: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[2]


@dataclass(frozen=True)
class MovingAverage(Op):
    """momentum * running + (1 - momentum) * batch."""

    momentum: float


@dataclass(frozen=True)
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
        dx = ChannelAffine(shifted=False)(dy, Row(0)(coefficients))
        if not self.use_global_stats:
            dx = Add()(dx, ChannelAffine()(x, slope, offset))
        return dx, None if self.fix_gamma else dgamma, Row(0)(sums), None, None


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class LocalResponseNormGradient(Op):
    """The gradient of `forward`, from dy and x."""

    forward: LocalResponseNorm
