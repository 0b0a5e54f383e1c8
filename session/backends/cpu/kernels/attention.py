"""Attention and its gradient. A task is one head of one sample.

    p = softmax(scale * q k')      y = p v
    ds = scale * p * (dy v' - the sum of p * dy v' along each row)
    dq = ds k      dk = ds' q      dv = p' dy

The head's keys and values are packed into scratch once. Queries then come a block at a time, so
scores never leave the cache. The gradient works them out again.
"""

import math

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import fill
from session.backends.cpu.kernels.matrix import pack
from session.backends.cpu.kernels.prefetch import clear
from session.backends.cpu.kernels.product import Product, multiply
from session.backends.cpu.kernels.rows import exponentiate, row_sums, store_scaled
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import as_longs, load, splat, store
from session.backends.cpu.native.structs import Floats, Struct


class Heads(Struct):
    q: Floats
    k: Floats
    v: Floats
    queries: int
    keys: int
    heads: int
    #: The channels of one head.
    depth: int
    block: int
    #: The pitches in scratch of matrices with `depth` columns, and with one for each key.
    narrow: int
    wide: int
    #: A block of rows times transposed keys or values; and a block of scores times plain ones.
    scoring: Product
    mixing: Product
    #: Places in scratch.
    q_block: int
    k_transposed: int
    scores: int
    result: int


@inlined
def head_start(heads: Heads, task: int, tokens: int, token: int) -> int:
    sample, head = divmod(task, heads.heads)
    return ((sample * tokens + token) * heads.heads + head) * heads.depth


@compiled
def _pack_keys(heads: Heads, task: int, x: Floats, target: Floats, is_transposed: bool) -> None:
    source, width = x + head_start(heads, task, heads.keys, 0), heads.heads * heads.depth
    if is_transposed:
        pack(source, (heads.depth, heads.keys), (1, width), target, heads.wide)
    else:
        pack(source, (heads.keys, heads.depth), (width, 1), target, heads.narrow)


@compiled
def _score(
    heads: Heads, x: Floats, count: int, block: Floats, keys: Floats, to: Floats, scratch: Floats
) -> None:
    """Packs `count` rows of x into `block`, with zeros after them, and multiplies."""
    pack(x, (count, heads.depth), (heads.heads * heads.depth, 1), block, heads.narrow)
    fill(block + count * heads.narrow, (heads.block - count) * heads.narrow, 0.0)
    multiply(heads.scoring, block, keys, to, (0, -(-heads.keys // LANES)), False, scratch)


@inlined
def _panels(heads: Heads) -> tuple[int, int]:
    return 0, -(-heads.depth // LANES)


class AttentionJob(Struct):
    heads: Heads
    output: Floats
    values: int
    shares: int


@Kernel
def attention(job: AttentionJob, task: int, scratch: Floats) -> None:
    heads, values, shares = job.heads, scratch + job.values, scratch + job.shares
    keys, p, result = scratch + heads.k_transposed, scratch + heads.scores, scratch + heads.result
    width, scale = heads.heads * heads.depth, 1 / math.sqrt(heads.depth)
    clear(as_longs(scratch))
    _pack_keys(heads, task, heads.k, keys, True)
    _pack_keys(heads, task, heads.v, values, False)
    for first in range(0, heads.queries, heads.block):
        count, at = (
            min(heads.block, heads.queries - first),
            head_start(heads, task, heads.queries, first),
        )
        _score(heads, heads.q + at, count, scratch + heads.q_block, keys, p, scratch)
        for row in range(count):
            shares[row] = exponentiate(p + row * heads.wide, heads.keys, scale)
        multiply(heads.mixing, p, values, result, _panels(heads), False, scratch)
        for row in range(count):
            target = job.output + (at + row * width)
            store_scaled(result + row * heads.narrow, target, heads.depth, 1.0 * shares[row])


class AttentionGradientJob(Struct):
    heads: Heads
    dy: Floats
    dq: Floats
    dk: Floats
    dv: Floats
    #: A transposed block of scores times a block of rows.
    gathering: Product
    dy_block: int
    k_plain: int
    v_transposed: int
    dscores: int
    dk_sums: int
    dv_sums: int


@compiled
def _through_softmax(p: Floats, ds: Floats, count: int, scale: float) -> None:
    """From a row of scores and one of dy v', makes p and ds / scale."""
    share = exponentiate(p, count, scale)
    factor, through = splat(share), splat(row_sums(p, ds, 0.0, count)[1] * share)
    for at in range(0, count, LANES):
        weight = load(p, at) * factor
        store(p, at, weight)
        store(ds, at, weight * (load(ds, at) - through))


@compiled
def _store_rows(heads: Heads, source: Floats, target: Floats, count: int, scale: float) -> None:
    for row in range(count):
        at = row * heads.heads * heads.depth
        store_scaled(source + row * heads.narrow, target + at, heads.depth, scale)


@Kernel
def attention_gradient(job: AttentionGradientJob, task: int, scratch: Floats) -> None:
    heads, panels, scale = job.heads, _panels(job.heads), 1 / math.sqrt(job.heads.depth)
    q, dy, dq = scratch + heads.q_block, scratch + job.dy_block, scratch + heads.result
    keys, values, k = (
        scratch + heads.k_transposed,
        scratch + job.v_transposed,
        scratch + job.k_plain,
    )
    p, ds = scratch + heads.scores, scratch + job.dscores
    dk, dv = scratch + job.dk_sums, scratch + job.dv_sums
    clear(as_longs(scratch))
    _pack_keys(heads, task, heads.k, keys, True)
    _pack_keys(heads, task, heads.k, k, False)
    _pack_keys(heads, task, heads.v, values, True)
    for first in range(0, heads.queries, heads.block):
        count, at = (
            min(heads.block, heads.queries - first),
            head_start(heads, task, heads.queries, first),
        )
        _score(heads, heads.q + at, count, q, keys, p, scratch)
        _score(heads, job.dy + at, count, dy, values, ds, scratch)
        for row in range(count):
            _through_softmax(p + row * heads.wide, ds + row * heads.wide, heads.keys, scale)
        multiply(heads.mixing, ds, k, dq, panels, False, scratch)
        _store_rows(heads, dq, job.dq + at, count, scale)
        multiply(job.gathering, ds, q, dk, panels, first > 0, scratch)
        multiply(job.gathering, p, dy, dv, panels, first > 0, scratch)
    at = head_start(heads, task, heads.keys, 0)
    _store_rows(heads, dk, job.dk + at, heads.keys, scale)
    _store_rows(heads, dv, job.dv + at, heads.keys, 1.0)
