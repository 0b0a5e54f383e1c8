"""Plans the instructions that only move elements."""

import math
from collections.abc import Sequence

from session.backends.cpu.kernels.copy import CopyJob, copy_block
from session.backends.cpu.native.structs import Floats, Longs
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import chunk_count
from session.backends.cpu.plans.operands import Plan, constant
from session.graph.op import Shape, Term
from session.graph.ops.indexing import Concat, Crop, Uncrop

_TASK_FLOATS = 16384

#: The first element of a block, and its strides.
_View = tuple[Floats, Sequence[int]]


def plan_copy(plan: Plan) -> None:
    """Does nothing where an array is filters in panels, which have no strides."""
    op, output = plan.instruction.op, plan.instruction.output
    inputs = [operand.tensor for operand in plan.instruction.operands]
    if not all(plan.program.places[x].layout.axes(x.shape) for x in (*inputs, output)):
        return

    def view(term: Term, block: Sequence[range] | None = None) -> _View:
        strides = plan.program.places[term].layout.strides(term.shape)
        pairs = list(zip(block or map(range, term.shape), strides, strict=True))
        start = plan.pointer(term) + sum(at.start * stride for at, stride in pairs)
        return start, [at.step * stride for at, stride in pairs]

    match op:
        case Crop(block):
            copies = [(output.shape, view(inputs[0], block), view(output))]
        case Uncrop(_, block, value):
            everywhere = constant(value, 1), [0] * len(block)
            copies = [(output.shape, everywhere, view(output))]
            copies.append((inputs[0].shape, view(inputs[0]), view(output, block)))
        case Concat():
            pairs = zip(inputs, op.blocks(*(x.shape for x in inputs)), strict=True)
            copies = [(tuple(map(len, block)), view(x), view(output, block)) for x, block in pairs]
        case _:
            copies = [(output.shape, view(inputs[0]), view(output))]
    plan.add("copy", *(_launch(*copy, plan.threads) for copy in copies))


def _launch(shape: Shape, source: _View, target: _View, threads: int) -> Launch:
    moving = [axis for axis in zip(shape, source[1], target[1], strict=True) if axis[0] > 1]
    axes, *outer = [[1, 1, 1]], *sorted(moving, key=lambda axis: abs(axis[2]))
    for size, *strides in outer:
        count, *steps = axes[-1]
        if count == 1:
            axes[-1] = [size, *strides]
        elif strides == [count * step for step in steps] and count * size <= _TASK_FLOATS:
            axes[-1][0] *= size
        else:
            axes.append([size, *strides])
    return _along(axes, source[0], target[0], threads)


def to_channels_last(shape: Shape, source: Floats, target: Floats, threads: int) -> Launch:
    """Goes along the rows of images, as they have few channels."""
    batch, channels, height, width = shape
    row, image = width * channels, height * width * channels
    axes = [[width, 1, channels], [channels, height * width, 1], [height, width, row]]
    return _along([*axes, [batch, image, image]], source, target, threads)


def _along(axes: list[list[int]], source: Floats, target: Floats, threads: int) -> Launch:
    runs = math.prod(axis[0] for axis in axes[1:])
    tasks = chunk_count(min(runs, math.ceil(runs * axes[0][0] / _TASK_FLOATS)), threads)
    arrays = {"source": source, "target": target}
    job = CopyJob(**arrays, axes=Longs.to(axes), axis_count=len(axes), runs=runs, tasks=tasks)
    return Launch(copy_block, job, tasks)
