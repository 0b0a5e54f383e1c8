"""Products of matrices, and attention."""

import math

from session.backends.reference.registry import ArrayModule, kernel
from session.backends.reference.softmax import softmax
from session.compiler.layout import Array
from session.graph.ops.activation import Softmax
from session.graph.ops.matrix import Attention, AttentionGradient, MatMul


@kernel(MatMul)
def matmul(xp: ArrayModule, op: MatMul, a: Array, b: Array) -> Array:
    return a @ b


def _by_head(x: Array, heads: int) -> Array:
    """(N, heads, tokens, width / heads)."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _weights(xp: ArrayModule, q: Array, k: Array) -> Array:
    return softmax(xp, Softmax(), q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1]))


@kernel(Attention)
def attention(xp: ArrayModule, op: Attention, *inputs: Array) -> Array:
    q, k, v = (_by_head(x, op.heads) for x in inputs)
    return (_weights(xp, q, k) @ v).swapaxes(1, 2).reshape(inputs[0].shape)


@kernel(AttentionGradient)
def attention_gradient(xp: ArrayModule, op: AttentionGradient, *inputs: Array) -> Array:
    dy, q, k, v = (_by_head(x, op.heads) for x in inputs)
    weights, dweights = _weights(xp, q, k), dy @ v.swapaxes(2, 3)
    through = (dweights * weights).sum(axis=-1, keepdims=True)
    dscores = weights * (dweights - through) / math.sqrt(q.shape[-1])
    gradients = (dscores @ k, dscores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ dy)
    return xp.concatenate([each.swapaxes(1, 2).reshape(-1) for each in gradients])
