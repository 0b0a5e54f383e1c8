"""Per-channel arithmetic and normalisation. Sums are taken in float64."""

import math

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.channel import (
    CentredSums,
    ChannelSum,
    Moments,
    RowMoments,
    RowProducts,
    RowSums,
)
from session.graph.ops.norm import (
    LocalResponseNorm,
    LocalResponseNormGradient,
    MovingAverage,
    NormCoefficients,
    NormGradientCoefficients,
)


def _by_channel(vector: Array, x: Array) -> Array:
    """`vector` shaped to broadcast along axis 1 of x."""
    return vector.reshape((-1,) + (1,) * (x.ndim - 2))


def _sum(xp: ArrayModule, x: Array, kept: int = 1) -> Array:
    return x.sum(axis=tuple(axis for axis in range(x.ndim) if axis != kept), dtype=xp.float64)


@kernel(ChannelSum)
def channel_sum(xp: ArrayModule, op: ChannelSum, x: Array) -> Array:
    return _sum(xp, x, op.axis)


@kernel(Moments)
def moments(xp: ArrayModule, op: Moments, x: Array) -> Array:
    count = x.size // x.shape[1]
    mean = _sum(xp, x) / count
    variance = _sum(xp, (x - _by_channel(mean.astype(x.dtype), x)) ** 2) / count
    return xp.stack([mean, xp.where(variance > xp.finfo(x.dtype).max, math.nan, variance)])


@kernel(CentredSums)
def centred_sums(xp: ArrayModule, op: CentredSums, dy: Array, x: Array, mean: Array) -> Array:
    return xp.stack([_sum(xp, dy), _sum(xp, dy * (x - _by_channel(mean, x)))])


def _row_mean(xp: ArrayModule, op: RowSums, x: Array) -> Array:
    return x.sum(axis=op.axis, dtype=xp.float64, keepdims=True) / x.shape[op.axis]


@kernel(RowMoments)
def row_moments(xp: ArrayModule, op: RowMoments, x: Array) -> Array:
    mean = _row_mean(xp, op, x)
    return xp.stack([mean, 1 / xp.sqrt(_row_mean(xp, op, (x - mean) ** 2) + op.eps)]).reshape(-1)


@kernel(RowProducts)
def row_products(xp: ArrayModule, op: RowProducts, a: Array, b: Array) -> Array:
    return xp.stack([_row_mean(xp, op, a), _row_mean(xp, op, a * b)]).reshape(-1)


@kernel(NormCoefficients)
def norm_coefficients(
    xp: ArrayModule, op: NormCoefficients, mean: Array, variance: Array, gamma: Array, beta: Array
) -> Array:
    inverse = 1 / xp.sqrt(variance + op.eps)
    scale = inverse if op.fix_gamma else gamma * inverse
    return xp.stack([scale, beta - mean * scale, inverse])


@kernel(NormGradientCoefficients)
def norm_gradient_coefficients(
    xp: ArrayModule, op: NormGradientCoefficients, sums: Array, mean: Array, coefficients: Array
) -> Array:
    scale, inverse = coefficients[0], coefficients[2]
    dgamma = sums[1] * inverse
    slope = -scale * inverse * dgamma / op.count
    return xp.stack([dgamma, slope, -scale * sums[0] / op.count - slope * mean])


@kernel(MovingAverage)
def moving_average(xp: ArrayModule, op: MovingAverage, running: Array, batch: Array) -> Array:
    return op.momentum * running + (1 - op.momentum) * batch


def _neighbour_sum(xp: ArrayModule, op: LocalResponseNorm, x: Array) -> Array:
    reach = op.size // 2
    padded = xp.pad(x, [(0, 0), (reach, reach)] + [(0, 0)] * (x.ndim - 2))
    total = sum(padded[:, first : first + x.shape[1]] for first in range(op.size))
    return total * (op.alpha / op.size)


@kernel(LocalResponseNorm)
def local_response_norm(xp: ArrayModule, op: LocalResponseNorm, x: Array) -> Array:
    return x * (op.bias + _neighbour_sum(xp, op, x * x)) ** -op.beta


@kernel(LocalResponseNormGradient)
def local_response_norm_gradient(
    xp: ArrayModule, op: LocalResponseNormGradient, dy: Array, x: Array
) -> Array:
    norm = op.forward
    base = norm.bias + _neighbour_sum(xp, norm, x * x)
    direct = dy * base**-norm.beta
    return direct - 2 * norm.beta * x * _neighbour_sum(xp, norm, direct * x / base)
