"""Plans pooling and its gradients."""

import math
from dataclasses import replace

import numpy as np

from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.kernels.pool import (
    PoolGradientJob,
    PoolJob,
    Windows,
    pool,
    pool_gradient,
)
from session.backends.cpu.native.structs import Floats, Ints
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import Banding, Maps, Span, as_one_run, chunk_count
from session.backends.cpu.plans.elementwise import plan_map
from session.backends.cpu.plans.operands import Plan, Region
from session.backends.cpu.plans.product import grid
from session.compiler.program import aligned
from session.graph.ops.linear import as_maps
from session.graph.ops.pool import Pool

#: The floats of x in a band, and the fewest that are worth a thread.
_BAND_FLOATS, _LEAST_FLOATS = 32 * 1024, 8 * 1024
_LOWEST = float(np.finfo(np.float32).min)


def plan_pool(plan: Plan, op: Pool) -> None:
    (operand,) = plan.instruction.operands
    x, y = as_maps(operand.shape), as_maps(plan.instruction.output.shape)
    if op.reduction != "max" and (op.kernel, op.padding, y[2:]) == (x[2:], (0, 0), (1, 1)):
        plan_map(plan, operand, x[0], 1 / math.prod(op.kernel) if op.reduction == "avg" else 1)
        return
    pitch, scratch = aligned(x[1]), Region()
    floats = min(max(x[0] * x[2] * x[3] * pitch / plan.threads, _LEAST_FLOATS), _BAND_FLOATS)
    banding = Banding.of(y, floats / pitch * (y[2] * y[3]) / (x[2] * x[3]))
    rows, columns = banding.own_rows, Span(0, y[3])
    staged = banding.window(x, _covered(op, 0, rows), _covered(op, 1, columns), pitch, scratch)
    windows = _windows(plan, op, x, banding, staged, rows, first=0)
    pooled = as_one_run(banding.window(y, rows, columns, pitch, scratch))
    job = PoolJob(
        windows=windows,
        x=plan.source(operand, as_one_run(staged), _LOWEST if windows.is_max else 0.0),
        sink=plan.sink(None, pooled, windows.chunks, scratch, None),
    )
    plan.add(f"{op.reduction} pool", Launch(pool, job, windows.chunks, scratch.size))


def plan_pool_gradient(plan: Plan, op: Pool) -> None:
    instruction = plan.instruction
    dy = instruction.operands[0]
    x, y = as_maps(instruction.output.shape), as_maps(dy.shape)
    pitch, scratch = aligned(x[1]), Region()
    stride, padding, kernel = op.stride[0], op.padding[0], op.kernel[0]
    banding = Banding.of(x, max(_BAND_FLOATS / pitch, 3 * (kernel - stride) * x[3]), stride)

    # The rows of windows that touch the band. Those beyond the map have a dy of zero.
    first, last = math.ceil((padding - kernel + 1) / stride), (banding.rows - 1 + padding) // stride
    if banding.down == 1:
        first, last = 0, y[2] - 1
    rows, columns = Span(first, last - first + 1, advance=banding.rows // stride), Span(0, y[3])
    covered = _covered(op, 0, rows)
    down, across = _including(covered, banding.rows), _including(_covered(op, 1, columns), x[3])
    staged, dx = (banding.window(x, down, across, pitch, scratch) for _ in range(2))
    own = as_one_run(banding.inside(dx))
    offset = (covered.first - down.first) * staged.row_pitch
    windows = _windows(plan, op, x, banding, staged, rows, offset)
    job = PoolGradientJob(
        windows=windows,
        # Only a maximum needs x. Elsewhere this is dy again, and is never staged.
        x=plan.source(instruction.operands[-1], as_one_run(staged), _LOWEST),
        dy=plan.source(dy, as_one_run(banding.window(y, rows, columns, pitch, scratch))),
        sink=plan.sink(instruction.epilogue, own, windows.chunks, scratch, instruction.sums),
        dx_scratch=dx.scratch,
    )
    plan.add(
        f"{op.reduction} pool gradient", Launch(pool_gradient, job, windows.chunks, scratch.size)
    )
    plan.finish(job.sink, windows.chunks, instruction.sums)


def _covered(op: Pool, axis: int, windows: Span) -> Span:
    """The positions of x under a span of windows."""
    stride = op.stride[axis]
    extent = (windows.extent - 1) * stride + op.kernel[axis]
    return Span(windows.first * stride - op.padding[axis], extent, advance=windows.advance * stride)


def _including(span: Span, count: int) -> Span:
    """`span`, widened to hold the first `count` positions, which windows may skip."""
    first = min(span.first, 0)
    return replace(span, first=first, extent=max(span.first + span.extent, count) - first)


def _windows(
    plan: Plan, op: Pool, x: Maps, banding: Banding, staged: Window, rows: Span, first: int
) -> Windows:
    heights, widths = np.array(op.spans(x, 0)), np.array(op.spans(x, 1))
    pooled_rows = rows.first + grid((range(banding.down), rows.advance), (range(rows.extent), 1))
    taps = grid((range(op.kernel[0]), staged.row_pitch), (range(op.kernel[1]), staged.pitch))
    return Windows(
        is_max=op.reduction == "max",
        bands=banding.count,
        chunks=chunk_count(banding.count, plan.threads),
        images=banding.images,
        down=rows.extent,
        across=len(widths),
        image_pitch=staged.image_pitch,
        first=first,
        down_step=op.stride[0] * staged.row_pitch,
        across_step=op.stride[1] * staged.pitch,
        taps=Ints.to(taps),
        tap_count=len(taps),
        bands_down=banding.down,
        row_weights=Floats.to(1 / heights.take(pooled_rows, mode="clip")),
        column_weights=Floats.to(1 / widths),
    )
