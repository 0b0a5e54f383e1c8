"""Softmax, and the gradient of the cross-entropy."""

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.activation import Softmax
from session.graph.ops.loss import CrossEntropyGradient


@kernel(CrossEntropyGradient)
def cross_entropy_gradient(
    xp: ArrayModule, op: CrossEntropyGradient, probabilities: Array, label: Array
) -> Array:
    loss, (samples, classes) = op.forward, probabilities.shape
    is_label = label[:, None] == xp.arange(classes, dtype=label.dtype)
    target = xp.where(is_label, 1.0 - loss.smoothing, loss.smoothing / max(classes - 1, 1))
    gradient = (probabilities - target) * loss.weight
    if loss.class_weights is not None:
        gradient *= (is_label * xp.asarray(loss.class_weights)).sum(axis=1, keepdims=True)
    if loss.ignore_label is not None:
        counts = label != loss.ignore_label
        gradient *= counts[:, None]
        if loss.mean_over_valid:
            gradient *= samples / xp.maximum(counts.sum(), 1)
    return gradient


@kernel(Softmax)
def softmax(xp: ArrayModule, op: Softmax, x: Array) -> Array:
    powers = xp.exp(x - x.max(axis=op.axis, keepdims=True))
    return powers / powers.sum(axis=op.axis, keepdims=True)
