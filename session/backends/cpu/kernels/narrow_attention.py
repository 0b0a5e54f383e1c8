"""Attention with factors of narrow numbers. Its softmax is in float32."""

import math
from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.amx_product import multiply_in
from session.backends.cpu.kernels.attention import AttentionJob, head_start
from session.backends.cpu.kernels.bands import chunk_bands
from session.backends.cpu.kernels.matrix import pack
from session.backends.cpu.kernels.narrowing import Packing, narrow_panel, narrow_rows
from session.backends.cpu.kernels.prefetch import clear, fetch
from session.backends.cpu.kernels.product import BFLOAT16, INT16
from session.backends.cpu.kernels.rows import store_scaled
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.functions import rough_exp2
from session.backends.cpu.native.primitives import compiled, named
from session.backends.cpu.native.simd import (
    as_longs,
    at_least,
    keep_first,
    lane_maximum,
    lane_sum,
    load,
    splat,
    splat_at,
    store,
    where_above,
)
from session.backends.cpu.native.structs import Floats, Struct


class NarrowAttentionJob(Struct):
    attention: AttentionJob
    #: Of a query or a key; of one channel of all the values; and of a row of scores with its zeros.
    by_channel: Packing
    by_key: Packing
    by_score: Packing
    #: Places in scratch: of the block of a, with its pitch, and of the room to make a panel in.
    rows: int
    row_pitch: int
    room: int
    #: A task is a chunk of all the samples' heads, so that it knows which to fetch next.
    all_heads: int
    chunks: int


@compiled
def _exponentiate(
    job: NarrowAttentionJob, count: int, head: int, first: int, scratch: Floats
) -> None:
    """Replaces scores by their powers, and notes 1 / each row's sum.

    Memory would be idle meanwhile, so it fetches rows of the output and of the next head.
    """
    heads, shares = job.attention.heads, scratch + job.attention.shares
    scores, length = scratch + heads.scores, job.by_score.channels
    factor, last = math.log2(math.e) / math.sqrt(heads.depth), heads.keys - heads.keys % LANES
    lowest = splat(-math.inf)
    # A loop of its own, so that no row waits for its maximum.
    for index in range(count):
        row = scores + index * heads.wide
        best = where_above(
            keep_first(splat(1), heads.keys - last), splat(0), load(row, last), lowest
        )
        store(row, last, best)
        for at in range(last + LANES, length, LANES):
            store(row, at, lowest)
        for at in range(0, last, LANES):
            best = at_least(best, load(row, at))
        shares[index] = lane_maximum(best)
    for index in range(count):
        query = first + index
        fetch(job.attention.output + head_start(heads, head, heads.queries, query), heads.depth)
        fetch(heads.q + head_start(heads, head + 1, heads.queries, query), heads.depth)
        fetch(heads.k + head_start(heads, head + 1, heads.keys, query), heads.depth)
        fetch(heads.v + head_start(heads, head + 1, heads.keys, query), heads.depth)
        row, best, total = scores + index * heads.wide, splat_at(shares, index), splat(0)
        for at in range(0, length, LANES):
            power = rough_exp2((load(row, at) - best) * splat(factor))
            store(row, at, power)
            total += power
        shares[index] = 1 / lane_sum(total)


@compiled
def _narrow_keys_and_values(job: NarrowAttentionJob, head: int, scratch: Floats) -> None:
    heads, room = job.attention.heads, scratch + job.room
    start, width = head_start(heads, head, heads.keys, 0), heads.heads * heads.depth
    for key in range(0, heads.keys, LANES):
        source, count = heads.k + (start + key * width), min(LANES, heads.keys - key)
        target = scratch + (heads.k_transposed + key * job.by_channel.size)
        narrow_panel(job.by_channel, source, count, (width, 1), target, room)
    for channel in range(0, heads.depth, LANES):
        source, count = heads.v + (start + channel), min(LANES, heads.depth - channel)
        target = scratch + (job.attention.values + channel * job.by_key.size)
        narrow_panel(job.by_key, source, count, (1, width), target, room)


def _attention(numbers: int) -> Callable[[NarrowAttentionJob, int, Floats], None]:
    multiply = multiply_in(numbers)

    def attention(job: NarrowAttentionJob, head: int, scratch: Floats) -> None:
        heads, a = job.attention.heads, scratch + job.rows
        keys, values = scratch + heads.k_transposed, scratch + job.attention.values
        q, p, result = scratch + heads.q_block, scratch + heads.scores, scratch + heads.result
        shares = scratch + job.attention.shares
        width = heads.heads * heads.depth
        clear(as_longs(scratch))
        _narrow_keys_and_values(job, head, scratch)
        for first in range(0, heads.queries, heads.block):
            count = min(heads.block, heads.queries - first)
            at = head_start(heads, head, heads.queries, first)
            pack(heads.q + at, (count, heads.depth), (width, 1), q, heads.narrow)
            narrow_rows(job.by_channel, q, count, (a, job.row_pitch), True)
            multiply(heads.scoring, a, keys, p, (0, -(-heads.keys // LANES)), False, scratch)
            _exponentiate(job, count, head, first, scratch)
            narrow_rows(job.by_score, p, count, (a, job.row_pitch), True)
            multiply(heads.mixing, a, values, result, (0, -(-heads.depth // LANES)), False, scratch)
            for row in range(count):
                target = job.attention.output + (at + row * width)
                store_scaled(result + row * heads.narrow, target, heads.depth, 1.0 * shares[row])

    return compiled(named(attention, numbers))


_in_int16, _in_bfloat16 = map(_attention, (INT16, BFLOAT16))


@Kernel
def attention_int16(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
    for head in chunk_bands(job.all_heads, job.chunks, task):
        _in_int16(job, head, scratch)


@Kernel
def attention_bfloat16(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
    for head in chunk_bands(job.all_heads, job.chunks, task):
        _in_bfloat16(job, head, scratch)
