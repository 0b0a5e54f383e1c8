"""Non-linearities and their gradients."""

import math

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.activation import (
    Activation,
    ActivationGradient,
    Clip,
    ClipGradient,
    Relu,
    Softmax,
    SoftmaxGradient,
    WherePositive,
)

# Klambauer et al., "Self-Normalizing Neural Networks", 2017.
_SELU_SCALE, _SELU_SLOPE = 1.0507009873554805, 1.6732632423543772


@kernel(Relu)
def relu(xp: ArrayModule, op: Relu, x: Array) -> Array:
    return xp.maximum(x, 0)


@kernel(WherePositive)
def where_positive(xp: ArrayModule, op: WherePositive, x: Array, gate: Array) -> Array:
    return xp.where(gate > 0, x, 0)


def _sigmoid(xp: ArrayModule, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x > 0, 1, small) / (1 + small)


def _normal_cdf(xp: ArrayModule, x: Array) -> Array:
    """By erf(z) = 2 / sqrt(pi) * exp(-z^2) * the sum of z (2 z^2)^n / (2n + 1)!!.

    Neither NumPy nor CuPy has erf. The terms share a sign, so nothing cancels, and beyond 6 erf is
    1 in float64.
    """
    z = xp.clip(x.astype(xp.float64) / math.sqrt(2), -6, 6)
    term, total, ratio = z, z, 2 * z * z
    for n in range(1, 100):
        term = term * ratio / (2 * n + 1)
        total = total + term
    return 0.5 + total * xp.exp(-z * z) / math.sqrt(math.pi)


@kernel(Activation)
def activation(xp: ArrayModule, op: Activation, x: Array) -> Array:
    match op.function:
        case "tanh":
            return xp.tanh(x)
        case "sigmoid":
            return _sigmoid(xp, x)
        case "softrelu":
            return xp.logaddexp(x, 0)
        case "softsign":
            return x / (1 + xp.abs(x))
        case "leaky_relu":
            return xp.where(x > 0, x, op.slope * x)
        case "elu":
            return xp.where(x > 0, x, op.slope * xp.expm1(xp.minimum(x, 0)))
        case "selu":
            return _SELU_SCALE * activation(xp, Activation("elu", _SELU_SLOPE), x)
        case "gelu":
            return x * _normal_cdf(xp, x)


def _derivative(xp: ArrayModule, op: Activation, at: Array) -> Array:
    """`at` is y for tanh and sigmoid, and x for the rest."""
    match op.function:
        case "tanh":
            return 1 - at * at
        case "sigmoid":
            return at * (1 - at)
        case "softrelu":
            return _sigmoid(xp, at)
        case "softsign":
            return 1 / (1 + xp.abs(at)) ** 2
        case "leaky_relu":
            return xp.where(at > 0, 1.0, op.slope)
        case "elu":
            return xp.where(at > 0, 1, op.slope * xp.exp(xp.minimum(at, 0)))
        case "selu":
            return _SELU_SCALE * _derivative(xp, Activation("elu", _SELU_SLOPE), at)
        case "gelu":
            return _normal_cdf(xp, at) + at * xp.exp(-at * at / 2) / math.sqrt(2 * math.pi)


@kernel(ActivationGradient)
def activation_gradient(xp: ArrayModule, op: ActivationGradient, dy: Array, at: Array) -> Array:
    return dy * _derivative(xp, op.forward, at)


@kernel(Clip)
def clip(xp: ArrayModule, op: Clip, x: Array) -> Array:
    return xp.clip(x, op.low, op.high)


@kernel(ClipGradient)
def clip_gradient(xp: ArrayModule, op: ClipGradient, dy: Array, x: Array) -> Array:
    return xp.where((x >= op.forward.low) & (x <= op.forward.high), dy, 0)


@kernel(Softmax)
def softmax(xp: ArrayModule, op: Softmax, x: Array) -> Array:
    powers = xp.exp(x - x.max(axis=op.axis, keepdims=True))
    return powers / powers.sum(axis=op.axis, keepdims=True)


@kernel(SoftmaxGradient)
def softmax_gradient(xp: ArrayModule, op: SoftmaxGradient, dy: Array, y: Array) -> Array:
    return y * (dy - (dy * y).sum(axis=op.axis, keepdims=True))
