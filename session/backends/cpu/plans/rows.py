"""Plans sums along any axes, the work along rows, and dropout masks."""

import math
from dataclasses import replace

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import rows as native
from session.backends.cpu.kernels.dropout import MaskJob, dropout_mask
from session.backends.cpu.native.structs import Floats
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import Banding, Span, as_one_run, chunk_count
from session.backends.cpu.plans.elementwise import plan_map
from session.backends.cpu.plans.operands import Plan, Region
from session.compiler.program import aligned
from session.compiler.reduction import reduction_of
from session.graph.ops.activation import Softmax
from session.graph.ops.channel import RowMoments, RowProducts, SumTo
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.loss import SoftmaxOutput

#: A band is read several times, so it should stay in the first-level cache.
_BAND_FLOATS = 4096


def plan_reduction(plan: Plan) -> None:
    """Does nothing for sums along axes that lie apart in memory."""
    if (reduction := reduction_of(plan.instruction)) is None:
        return
    op, width, scratch = plan.instruction.op, reduction.width, Region()
    blends = [operand.as_rows(width) for operand in plan.instruction.operands]
    scale = op.scale if isinstance(op, SumTo) else 1.0
    if reduction.inner > 1:
        plan_map(plan, blends[0], reduction.outer, scale)
        return
    tensor, pitch = (reduction.outer, width, 1, 1), aligned(width) + LANES
    banding = Banding.of(tensor, max(_BAND_FLOATS / pitch, 1))
    windows = [banding.window(tensor, banding.own_rows, Span(0, 1), pitch, scratch) for _ in blends]
    sources = list(map(plan.source, blends, map(as_one_run, windows)))
    job = native.RowsJob(
        x=sources[0],
        other=sources[-1],
        output=plan.pointer(plan.instruction.output),
        rows=reduction.outer,
        band_rows=banding.images,
        bands=banding.count,
        chunks=chunk_count(banding.count, plan.threads),
        scale=scale,
    )
    if isinstance(op, RowMoments):
        job = replace(job, kind=native.MOMENTS, scale=1 / width, eps=op.eps)
    elif isinstance(op, RowProducts):
        job = replace(job, kind=native.PRODUCTS, scale=1 / width)
    kernel = native.softmax if isinstance(op, Softmax) else native.reduce_rows
    plan.add(op.kind.replace("_", " "), Launch(kernel, job, job.chunks, scratch.size))


def plan_cross_entropy(plan: Plan, loss: SoftmaxOutput) -> None:
    probabilities, labels = (plan.pointer(x.tensor) for x in plan.instruction.operands)
    samples, classes = plan.instruction.output.shape
    job = native.CrossEntropyJob(
        probabilities=probabilities,
        labels=labels,
        output=plan.pointer(plan.instruction.output),
        samples=samples,
        classes=classes,
        weights=Floats.to(np.multiply(loss.class_weights or [1.0] * classes, loss.weight)),
        on_label=1 - loss.smoothing,
        off_label=loss.smoothing / max(classes - 1, 1),
        ignored=math.nan if loss.ignore_label is None else float(np.float32(loss.ignore_label)),
        mean_over_valid=loss.mean_over_valid,
    )
    plan.add("cross-entropy gradient", Launch(native.cross_entropy_gradient, job))


def plan_dropout(plan: Plan, op: DropoutMask) -> None:
    shape = op.result
    channels, area = (shape[1], shape[2] * shape[3]) if len(shape) == 4 else (shape[-1], 1)
    rows = math.prod(shape) // channels
    job = MaskJob(
        key=plan.pointer(plan.instruction.operands[0].tensor),
        mask=plan.pointer(plan.instruction.output),
        salt=op.salt,
        threshold=int(op.rate * 2**32),
        kept=1 / (1 - op.rate),
        rows=rows,
        channels=channels,
        area=area,
        tasks=chunk_count(min(rows, math.ceil(math.prod(shape) / _BAND_FLOATS)), plan.threads),
    )
    plan.add("dropout mask", Launch(dropout_mask, job, job.tasks))
