"""Pooling and its gradients, one window position at a time."""

from typing import Any

from session.backends.reference.conv import taps
from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.op import Shape
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient


def _windows(op: Pool, x: Shape) -> list[tuple[Any, ...]]:
    return [met for _, _, met in taps(op.kernel, op.stride, (1, 1), op.shape(x)[2:])]


def _padded(xp: ArrayModule, op: Pool, x: Array, fill: float) -> Array:
    # A stride more at the far sides leaves room for a window that overhangs.
    widths = [(pad, pad + stride) for pad, stride in zip(op.padding, op.stride, strict=True)]
    return xp.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def _unpadded(op: Pool, padded: Array, x: Shape) -> Array:
    top, left = op.padding
    return padded[..., top : top + x[2], left : left + x[3]]


def _areas(xp: ArrayModule, op: Pool, x: Shape, like: Array) -> Array:
    rows, columns = (xp.asarray(op.spans(x, axis), dtype=like.dtype) for axis in (0, 1))
    return rows[:, None] * columns


@kernel(Pool)
def pool(xp: ArrayModule, op: Pool, x: Array) -> Array:
    windows = _windows(op, x.shape)
    if op.reduction != "max":
        padded = _padded(xp, op, x, 0)
        return sum(padded[met] for met in windows) / _areas(xp, op, x.shape, x)
    padded = _padded(xp, op, x, float(xp.finfo(xp.float32).min))
    y = padded[windows[0]]
    for met in windows[1:]:
        y = xp.maximum(y, padded[met])
    return y


@kernel(MaxPoolGradient)
def max_pool_gradient(xp: ArrayModule, op: MaxPoolGradient, dy: Array, x: Array) -> Array:
    y, padded = pool(xp, op.forward, x), _padded(xp, op.forward, x, -xp.inf)
    dx, unclaimed = xp.zeros_like(padded), dy
    for met in _windows(op.forward, x.shape):
        is_maximum = padded[met] == y
        dx[met] += unclaimed * is_maximum
        unclaimed = unclaimed * ~is_maximum
    return _unpadded(op.forward, dx, x.shape)


@kernel(SumPoolGradient)
def sum_pool_gradient(xp: ArrayModule, op: SumPoolGradient, dy: Array) -> Array:
    dx = _padded(xp, op.forward, xp.zeros(op.result, dy.dtype), 0)
    share = dy / _areas(xp, op.forward, op.result, dy)
    for met in _windows(op.forward, op.result):
        dx[met] += share
    return _unpadded(op.forward, dx, op.result)
