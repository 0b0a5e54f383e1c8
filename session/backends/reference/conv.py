"""Convolution and its gradients, as one matrix product a filter tap."""

from collections.abc import Iterator
from typing import Any

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.op import Pair, Shape
from session.graph.ops.linear import (
    Convolve,
    ConvolveInputGradient,
    ConvolveWeightGradient,
    as_maps,
)


def taps(
    size: Shape, stride: Pair, dilation: Pair, counts: Shape
) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
    """Each tap of a window in row order, with the index of all that it meets in a padded map."""
    for row in range(size[0]):
        for column in range(size[1]):
            top, left = row * dilation[0], column * dilation[1]
            rows = slice(top, top + (counts[0] - 1) * stride[0] + 1, stride[0])
            columns = slice(left, left + (counts[1] - 1) * stride[1] + 1, stride[1])
            yield row, column, (..., rows, columns)


def _padded(xp: ArrayModule, op: Convolve, x: Array) -> Array:
    rows, columns = op.padding
    return xp.pad(x.reshape(as_maps(x.shape)), [(0, 0), (0, 0), (rows, rows), (columns, columns)])


def _by_group(op: Convolve, maps: Array) -> Array:
    """(N, C, H, W) as (groups, C / groups, N * H * W)."""
    return maps.transpose(1, 0, 2, 3).reshape(op.groups, maps.shape[1] // op.groups, -1)


def _from_groups(matrices: Array, shape: Shape) -> Array:
    images, channels, height, width = shape
    return matrices.reshape(channels, images, height, width).transpose(1, 0, 2, 3)


def _tap_matrices(xp: ArrayModule, op: Convolve, weight: Array) -> Array:
    """(kh, kw, groups, filters / groups, C / groups)."""
    _, depth, height, width = as_maps(weight.shape)
    grouped = weight.reshape(op.groups, -1, depth, height, width)
    return xp.ascontiguousarray(grouped.transpose(3, 4, 0, 1, 2))


@kernel(Convolve)
def convolve(xp: ArrayModule, op: Convolve, x: Array, weight: Array) -> Array:
    result = op.shape(x.shape, weight.shape)
    padded, matrices = _padded(xp, op, x), _tap_matrices(xp, op, weight)
    y = sum(
        matrices[row, column] @ _by_group(op, padded[met])
        for row, column, met in taps(matrices.shape, op.stride, op.dilation, as_maps(result)[2:])
    )
    return _from_groups(y, as_maps(result)).reshape(result)


@kernel(ConvolveInputGradient)
def input_gradient(xp: ArrayModule, op: ConvolveInputGradient, dy: Array, weight: Array) -> Array:
    conv, dy = op.forward, dy.reshape(as_maps(dy.shape))
    dx = _padded(xp, conv, xp.zeros(op.result, dy.dtype))
    matrices, columns = _tap_matrices(xp, conv, weight), _by_group(conv, dy)
    for row, column, met in taps(matrices.shape, conv.stride, conv.dilation, dy.shape[2:]):
        dx[met] += _from_groups(matrices[row, column].swapaxes(1, 2) @ columns, dx[met].shape)
    (top, left), (height, width) = conv.padding, as_maps(op.result)[2:]
    return dx[..., top : top + height, left : left + width].reshape(op.result)


@kernel(ConvolveWeightGradient)
def weight_gradient(xp: ArrayModule, op: ConvolveWeightGradient, dy: Array, x: Array) -> Array:
    conv, dy = op.forward, dy.reshape(as_maps(dy.shape))
    padded, columns = _padded(xp, conv, x), _by_group(conv, dy)
    dweight = xp.zeros(as_maps(op.result), dy.dtype)
    for row, column, met in taps(dweight.shape[2:], conv.stride, conv.dilation, dy.shape[2:]):
        product = columns @ _by_group(conv, padded[met]).swapaxes(1, 2)
        dweight[:, :, row, column] = product.reshape(dweight.shape[:2])
    return dweight.reshape(op.result)
