"""Attention with factors of narrow numbers. Its softmax is in float32."""

import math
from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.attention import AttentionJob, head_start
from session.backends.cpu.kernels.matrix import pack
from session.backends.cpu.kernels.narrowing import Packing, narrow_panel, narrow_rows
from session.backends.cpu.kernels.prefetch import clear
from session.backends.cpu.kernels.product import BFLOAT16, INT16, narrow_multiply
from session.backends.cpu.kernels.rows import exponentiate, store_scaled
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, named
from session.backends.cpu.native.simd import as_longs
from session.backends.cpu.native.structs import Floats, Struct


class NarrowAttentionJob(Struct):
    attention: AttentionJob
    #: Of a query or a key; and of a row of scores, or one channel of all the values.
    by_channel: Packing
    by_key: Packing
    #: Places in scratch: of the block of a, with its pitch, and of the room to make a panel in.
    rows: int
    row_pitch: int
    room: int


@compiled
def _narrow_keys_and_values(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
    heads, room = job.attention.heads, scratch + job.room
    start, width = head_start(heads, task, heads.keys, 0), heads.heads * heads.depth
    for key in range(0, heads.keys, LANES):
        source, count = heads.k + (start + key * width), min(LANES, heads.keys - key)
        target = scratch + (heads.k_transposed + key * job.by_channel.size)
        narrow_panel(job.by_channel, source, count, (width, 1), target, room)
    for channel in range(0, heads.depth, LANES):
        source, count = heads.v + (start + channel), min(LANES, heads.depth - channel)
        target = scratch + (job.attention.values + channel * job.by_key.size)
        narrow_panel(job.by_key, source, count, (1, width), target, room)


def _attention(numbers: int) -> Callable[[NarrowAttentionJob, int, Floats], None]:
    multiply = narrow_multiply(numbers)

    def attention(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
        heads, a = job.attention.heads, scratch + job.rows
        keys, values = scratch + heads.k_transposed, scratch + job.attention.values
        q, p, result = scratch + heads.q_block, scratch + heads.scores, scratch + heads.result
        shares = scratch + job.attention.shares
        width, scale = heads.heads * heads.depth, 1 / math.sqrt(heads.depth)
        clear(as_longs(scratch))
        _narrow_keys_and_values(job, task, scratch)
        for first in range(0, heads.queries, heads.block):
            count = min(heads.block, heads.queries - first)
            at = head_start(heads, task, heads.queries, first)
            pack(heads.q + at, (count, heads.depth), (width, 1), q, heads.narrow)
            narrow_rows(job.by_channel, q, count, (a, job.row_pitch), True)
            multiply(heads.scoring, a, keys, p, (0, -(-heads.keys // LANES)), scratch)
            for row in range(count):
                shares[row] = exponentiate(p + row * heads.wide, heads.keys, scale)
            narrow_rows(job.by_key, p, count, (a, job.row_pitch), True)
            multiply(heads.mixing, a, values, result, (0, -(-heads.depth // LANES)), scratch)
            for row in range(count):
                target = job.attention.output + (at + row * width)
                store_scaled(result + row * heads.narrow, target, heads.depth, 1.0 * shares[row])

    return compiled(named(attention, numbers))


_in_int16, _in_bfloat16 = map(_attention, (INT16, BFLOAT16))


@Kernel
def attention_int16(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
    _in_int16(job, task, scratch)


@Kernel
def attention_bfloat16(job: NarrowAttentionJob, task: int, scratch: Floats) -> None:
    _in_bfloat16(job, task, scratch)
