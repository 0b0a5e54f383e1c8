"""Softmax and its gradient."""

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.activation import Softmax, SoftmaxGradient


@kernel(Softmax)
def softmax(xp: ArrayModule, op: Softmax, x: Array) -> Array:
    powers = xp.exp(x - x.max(axis=op.axis, keepdims=True))
    return powers / powers.sum(axis=op.axis, keepdims=True)


@kernel(SoftmaxGradient)
def softmax_gradient(xp: ArrayModule, op: SoftmaxGradient, dy: Array, y: Array) -> Array:
    return y * (dy - (dy * y).sum(axis=op.axis, keepdims=True))
