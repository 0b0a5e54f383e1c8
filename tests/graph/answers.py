"""What each operator gives, from its definition and with none of the library's code."""

import json
import math
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BICUBIC = json.loads((Path(__file__).parents[1] / "fixtures" / "bicubic.json").read_text())
erf = np.vectorize(math.erf)


def by_channel(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def convolution(stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    def answer(x, weight, bias=None):
        x = np.pad(x, [(0, 0), (0, 0), padding[:1] * 2, padding[1:] * 2])
        extent = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
        windows = sliding_window_view(x, extent, (2, 3))
        windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
        pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
        y = np.concatenate([np.einsum("ncyxij,fcij->nfyx", *pair) for pair in pairs], 1)
        return y if bias is None else y + by_channel(bias, y)

    return answer


def pooling(reduce, kernel, stride, padding, counts, fill=np.nan):
    """`fill` is the padding's value. NaN, which `reduce` passes over, lies beyond it."""

    def answer(x):
        x = np.pad(x, [(0, 0), (0, 0), padding[:1] * 2, padding[1:] * 2], constant_values=fill)
        y = np.empty((*x.shape[:2], *counts))
        for row, column in np.ndindex(counts):
            top, left = row * stride[0], column * stride[1]
            window = x[:, :, top : top + kernel[0], left : left + kernel[1]]
            y[:, :, row, column] = reduce(window, axis=(2, 3))
        return y

    return answer


def normalised(x, gamma, beta, mean, variance):
    gamma, beta, mean, variance = (by_channel(each, x) for each in (gamma, beta, mean, variance))
    return gamma * (x - mean) / np.sqrt(variance + 1e-5) + beta


def batch_norm(x, gamma, beta, *running):
    columns = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    return normalised(x, gamma, beta, columns.mean(1), columns.var(1))


def local_response_norm(x, size, alpha, beta, bias):
    near = [x[:, max(c - size // 2, 0) : c + size // 2 + 1] for c in range(x.shape[1])]
    squares = np.stack([(each**2).sum(1) for each in near], 1)
    return x / (bias + alpha / size * squares) ** beta


def layer_norm(x, gamma, beta, axis=-1):
    x = np.moveaxis(x, axis, -1)
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return np.moveaxis(z * gamma + beta, -1, axis)


def attention(q, k, v, heads):
    parts = []
    for own_q, own_k, own_v in zip(*(np.split(x, heads, -1) for x in (q, k, v)), strict=True):
        scores = np.einsum("nqd,nkd->nqk", own_q, own_k) / math.sqrt(own_q.shape[-1])
        parts.append(np.einsum("nqk,nkd->nqd", softmax(scores), own_v))
    return np.concatenate(parts, -1)


def positioned_tokens(x, table, setting):
    """PyTorch's `interpolate` gave these weights, from the rows of an identity matrix."""
    side = math.isqrt(table.shape[1])
    down, across = (np.array(BICUBIC[f"{side} to {n}, {setting}"]) for n in x.shape[2:])
    grid = np.einsum("yi,xj,ijc->cyx", down, across, table.reshape(side, side, -1))
    return (x + grid).reshape(*x.shape[:2], -1).swapaxes(1, 2)
