"""Plans matrix products and attention."""

import math
from dataclasses import replace

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import attention as native
from session.backends.cpu.kernels.matrix import MatMulJob, matmul
from session.backends.cpu.kernels.narrow_attention import (
    NarrowAttentionJob,
    attention_bfloat16,
    attention_int16,
)
from session.backends.cpu.kernels.narrowing import Packing
from session.backends.cpu.kernels.prefetch import LIST_FLOATS
from session.backends.cpu.kernels.product import BFLOAT16, INT16, Product
from session.backends.cpu.native.structs import Longs
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import scratch_pitch
from session.backends.cpu.plans.narrow import NAMES, packing_of, word_offsets
from session.backends.cpu.plans.operands import Plan, Region
from session.backends.cpu.plans.product import Block, build_product, grid
from session.compiler.program import aligned
from session.graph.op import Pair

#: A block of scores for 256 keys takes 64 kB.
_MOST_QUERIES = 64
_MOST_ROWS, _MOST_COLUMNS = 120, 256
#: With fewer keys or channels, rounding takes the time that it saves.
_LEAST_TO_NARROW = 32
#: The first head of a chunk waits for memory.
_CHUNKS_PER_THREAD = 8


def _product(rows: int, depth: int, columns: int, a: Pair, b_pitch: int, c_pitch: int) -> Product:
    """(rows, depth) times (depth, columns), where `a` has the first one's strides."""
    across, terms = range(rows), range(depth)
    block = Block(
        grid((across, a[0])), grid((across, c_pitch)), grid((terms, a[1])), grid((terms, b_pitch))
    )
    panels = [[0, at, at, min(columns - at, LANES)] for at in range(0, columns, LANES)]
    return build_product([block], a[1], b_pitch, np.array(panels))


def _narrow_product(rows: int, packing: Packing, columns: int, pitches: Pair) -> Product:
    """Rows of words times panels of them. `pitches` are those of a and c."""
    words, (a_rows, c_rows) = word_offsets(packing), (grid((range(rows), x)) for x in pitches)
    panels = [[0, at * packing.size, at, LANES] for at in range(0, columns, LANES)]
    block = Block(a_rows, c_rows, words, words * LANES)
    return build_product([block], 1, LANES, np.array(panels), packing.words, packing.numbers)


def _even_block(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))


def plan_matmul(plan: Plan) -> None:
    (a, b), output = plan.instruction.operands, plan.instruction.output
    (*batch, rows, columns), depth = output.shape, a.shape[-1]
    a_strides, b_strides = (x.layout.strides(x.shape, len(output.shape)) for x in (a, b))
    starts = [grid(*zip(map(range, batch), x, strict=False)) for x in (a_strides, b_strides)]
    down, across = _even_block(rows, _MOST_ROWS), aligned(_even_block(columns, _MOST_COLUMNS))
    a_pitch, pitch, scratch = scratch_pitch(depth), scratch_pitch(across), Region(LIST_FLOATS)
    job = MatMulJob(
        a=plan.pointer(a.tensor),
        b=plan.pointer(b.tensor),
        output=plan.pointer(output),
        starts=Longs.to(np.stack(starts, axis=1)),
        rows=rows,
        depth=depth,
        columns=columns,
        a_down=a_strides[-2],
        a_across=a_strides[-1],
        b_down=b_strides[-2],
        b_across=b_strides[-1],
        block_rows=down,
        block_columns=across,
        product=_product(down, depth, across, (a_pitch, 1), pitch, pitch),
        a_block=scratch.take(aligned(down) * a_pitch),
        a_pitch=a_pitch,
        b_block=scratch.take(aligned(depth) * pitch),
        c_block=scratch.take(down * pitch),
        pitch=pitch,
    )
    tasks = math.prod(batch) * math.ceil(rows / down) * math.ceil(columns / across)
    plan.add("matmul", Launch(matmul, job, tasks, scratch.size))


def plan_narrow_attention(plan: Plan, head_count: int, frozen: int) -> None:
    """Scores need more than 8 bits, as their errors grow exponentially."""
    q, k, v = (operand.tensor for operand in plan.instruction.operands)
    (samples, queries, width), keys, scratch = q.shape, k.shape[1], Region(LIST_FLOATS)
    depth, block = width // head_count, _even_block(queries, _MOST_QUERIES)
    if min(keys, depth) < _LEAST_TO_NARROW:
        plan_attention(plan, head_count)
        return
    numbers = BFLOAT16 if frozen == BFLOAT16 else INT16
    by_channel, by_key = packing_of(numbers, depth), packing_of(numbers, keys)
    narrow, wide = by_channel.pitch, by_key.pitch
    pitch = scratch_pitch(max(by_channel.size, by_key.size))
    heads = native.Heads(
        q=plan.pointer(q),
        k=plan.pointer(k),
        v=plan.pointer(v),
        queries=queries,
        keys=keys,
        heads=head_count,
        depth=depth,
        block=block,
        narrow=narrow,
        wide=wide,
        scoring=_narrow_product(block, by_channel, keys, (pitch, wide)),
        mixing=_narrow_product(block, by_key, depth, (pitch, narrow)),
        q_block=scratch.take(block * narrow),
        k_transposed=scratch.take(aligned(keys) * by_channel.size),
        scores=scratch.take(block * wide),
        result=scratch.take(block * narrow),
    )
    job = NarrowAttentionJob(
        attention=native.AttentionJob(
            heads=heads,
            output=plan.pointer(plan.instruction.output),
            values=scratch.take(aligned(depth) * by_key.size),
            shares=scratch.take(block),
        ),
        by_channel=by_channel,
        by_key=by_key,
        by_score=replace(by_key, channels=by_key.segments * by_key.length),
        rows=scratch.take(block * pitch),
        row_pitch=pitch,
        room=scratch.take(2 * LANES * max(narrow, wide)),
        all_heads=samples * head_count,
        chunks=min(samples * head_count, _CHUNKS_PER_THREAD * plan.threads),
    )
    kernel = attention_bfloat16 if numbers == BFLOAT16 else attention_int16
    launch = Launch(kernel, job, job.chunks, scratch.size)
    plan.add(f"attention in {NAMES[numbers]}", launch)


def plan_attention(plan: Plan, head_count: int) -> None:
    """Or its gradient, which has dy before the three operands."""
    *dy, q, k, v = (operand.tensor for operand in plan.instruction.operands)
    (samples, queries, width), keys, scratch = q.shape, k.shape[1], Region(LIST_FLOATS)
    depth, block = width // head_count, _even_block(queries, _MOST_QUERIES)
    narrow, wide = scratch_pitch(depth), scratch_pitch(keys + LANES)
    heads = native.Heads(
        q=plan.pointer(q),
        k=plan.pointer(k),
        v=plan.pointer(v),
        queries=queries,
        keys=keys,
        heads=head_count,
        depth=depth,
        block=block,
        narrow=narrow,
        wide=wide,
        scoring=_product(block, depth, keys, (narrow, 1), wide, wide),
        mixing=_product(block, keys, depth, (wide, 1), narrow, narrow),
        q_block=scratch.take(block * narrow),
        k_transposed=scratch.take(aligned(depth) * wide),
        scores=scratch.take(block * wide),
        result=scratch.take(block * narrow),
    )
    output, tasks = plan.pointer(plan.instruction.output), samples * head_count
    if not dy:
        values, shares = scratch.take(keys * narrow), scratch.take(block)
        job = native.AttentionJob(heads=heads, output=output, values=values, shares=shares)
        plan.add("attention", Launch(native.attention, job, tasks, scratch.size))
        return
    backward = native.AttentionGradientJob(
        heads=heads,
        dy=plan.pointer(*dy),
        dq=output,
        dk=output + math.prod(q.shape),
        dv=output + math.prod(q.shape) + math.prod(k.shape),
        gathering=_product(keys, block, depth, (1, wide), narrow, narrow),
        dy_block=scratch.take(block * narrow),
        k_plain=scratch.take(keys * narrow),
        v_transposed=scratch.take(aligned(depth) * wide),
        dscores=scratch.take(block * wide),
        dk_sums=scratch.take(keys * narrow),
        dv_sums=scratch.take(keys * narrow),
    )
    plan.add("attention gradient", Launch(native.attention_gradient, backward, tasks, scratch.size))
