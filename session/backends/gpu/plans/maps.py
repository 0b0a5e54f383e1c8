"""Plans convolutions, pools, dropout masks, and the instructions that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from session.backends.gpu.convolution import Direction, Problem
from session.backends.gpu.launch import Launch
from session.backends.gpu.numbers import HALVES, Precision
from session.backends.gpu.plans.plan import Convolution, Plan, View, pack_width
from session.backends.gpu.sources import Module
from session.compiler.layout import CHANNELS_LAST, OWN_TYPE, ROW_ORDER, Layout
from session.graph.op import Op, Shape
from session.graph.ops.dropout import DropoutMask
from session.graph.ops.indexing import Concat, Crop, Uncrop
from session.graph.ops.linear import Convolve
from session.graph.ops.pool import MaxPoolGradient, Pool, SumPoolGradient
from session.graph.ops.shape import Reinterpret, Transpose


def map_sizes(shape: Shape) -> dict[str, int]:
    """The arguments that tell a kernel how row order differs from NHWC."""
    channels, area = (shape[1], shape[2] * shape[3]) if len(shape) == 4 else (1, 1)
    return {"size": math.prod(shape), "channels": channels, "area": area}


def plan_convolution(
    plan: Plan, direction: Direction, op: Convolve, x: View, weight: View, y: View
) -> None:
    """It is in half precision if x or y is."""
    number_type = y.number_type if x.number_type == OWN_TYPE else x.number_type
    single: Precision = "tf32" if plan.tf32 else "float32"
    precision = next((name for name, half in HALVES.items() if half == number_type), single)
    layout: Layout = CHANNELS_LAST if len(weight.shape) == 4 else ROW_ORDER
    *operands, result = {
        "forward": (x, weight, y),
        "input gradient": (y, weight, x),
        "weight gradient": (y, x, weight),
    }[direction]
    operands = [plan.packed(each, number_type, layout) for each in operands]
    with plan.packed_result(result, number_type, layout) as packed:
        problem = Problem(direction, op, x.shape, weight.shape, precision)
        plan.add(f"cudnn {direction}", Convolution(problem, (*operands, packed)))


def plan_copy(plan: Plan, op: Op, y: View, inputs: Sequence[View]) -> None:
    x = inputs[0]
    match op:
        case Reinterpret(_, offset):  # The compiler has put both in row order.
            plan.copy(y, x.reshaped(y.shape, offset))
        case Transpose():
            plan.copy(y, x.transposed(op.order(x.shape)))
        case Crop(block):
            plan.copy(y, x.cropped(block))
        case Uncrop(_, block, value):
            plan.copy(y, value)
            plan.copy(y.cropped(block), x)
        case Concat():
            for part, block in zip(inputs, op.blocks(*(x.shape for x in inputs)), strict=True):
                plan.copy(y.cropped(block), part)
        case _:
            plan.copy(y, x)
    plan.add("copy")


def plan_pool(
    plan: Plan, op: Pool | MaxPoolGradient | SumPoolGradient, result: View, inputs: Sequence[View]
) -> None:
    pool, x = (op, inputs[0].shape) if isinstance(op, Pool) else (op.forward, result.shape)
    y, width = pool.shape(x), pack_width(x[1], result, *inputs)
    reduction = {"max": 0, "sum": 1, "avg": 2 if pool.count_padding else 3}[pool.reduction]
    geometry = {"reduction": reduction, "packs": x[1] // width, "height": x[2], "width": x[3]}
    for axis, way in enumerate(("down", "across")):
        geometry |= {f"windows_{way}": y[2 + axis], f"kernel_{way}": pool.kernel[axis]}
        geometry |= {f"stride_{way}": pool.stride[axis], f"padding_{way}": pool.padding[axis]}

    def over(shape: Shape, kernel: str, source: View, **arrays: Any) -> Launch:
        module = Module("pool", source.number_type, result.number_type, width=width)
        size = math.prod(shape) // width
        return Launch.each(size, module, kernel, size=size, **arrays, **geometry)

    if isinstance(op, Pool):
        plan.add(op.kind, over(y, "pool", inputs[0], y=result, x=inputs[0]))
        return
    winners = plan.room(np.int32, math.prod(y)) if pool.reduction == "max" else None
    search = [over(y, "pool", inputs[1], winners=winners, x=inputs[1])] if winners else []
    spread = over(x, "pool_gradient", inputs[0], dx=result, winners=winners, dy=inputs[0])
    plan.add(f"{pool.kind} gradient", *search, spread)


def plan_dropout(plan: Plan, op: DropoutMask, mask: View, key: View) -> None:
    module = Module("layout", writes=mask.number_type)
    draw = {"salt": op.salt, "threshold": int(op.rate * 2**32), "kept": 1 / (1 - op.rate)}
    arguments = {"mask": mask, "key": key, **draw, **map_sizes(mask.shape)}
    plan.add("dropout_mask", Launch.each(mask.size, module, "dropout_mask", **arguments))
