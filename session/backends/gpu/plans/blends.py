"""Plans blends, and writes the lines of CUDA C that kernels/blend.cu leaves open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from session.backends.gpu.launch import THREADS, WARP, Launch, blocks, power_of_two
from session.backends.gpu.numbers import C_NAMES
from session.backends.gpu.plans.plan import Plan, View, pack_width
from session.backends.gpu.sources import Module
from session.compiler.blend import Blend, Input
from session.compiler.layout import OWN_TYPE, Layout, NumberType
from session.compiler.program import Instruction
from session.graph.formula import variables
from session.graph.op import Term
from session.graph.ops.channel import CentredSums, Moments
from session.graph.ops.elementwise import Elementwise

#: Enough blocks to fill the largest devices, and few enough that their partial sums cost little.
_BLEND_BLOCKS = 1024

_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "powf({}, {})",
    "where_above": "{} > {} ? {} : {}",
    # fmaxf would turn a NaN into a number, and hide that training has diverged.
    "maximum": "{1} > {0} ? {1} : {0}",
    "minimum": "{0} > {1} ? {1} : {0}",
    "absolute": "fabsf({})",
    "sigmoid": "1 / (1 + expf(-{}))",
    "softplus": "({0} > 0 ? {0} : 0) + log1pf(expf(-fabsf({0})))",
    **{name: name + "f({})" for name in ("sqrt", "exp", "expm1", "log", "erf", "tanh")},
}


def plan_formula(plan: Plan, instruction: Instruction, layout: Layout) -> None:
    """An element-wise operator that the compiler made no blend of.

    An input that varies with only some axes of the pixels is first copied out to the full size.
    """
    op, y = instruction.op, instruction.output
    assert isinstance(op, Elementwise)
    inputs, views = [], []
    for term, shape in zip(y.inputs, op.aligned(*(x.shape for x in y.inputs)), strict=True):
        view = plan.view(term)
        if replace(Blend.of(y, layout), inputs=(Input(term, shape),)).accesses is None:
            strides = tuple(layout.strides(shape))
            view = replace(view, shape=y.shape, strides=strides)
            view, shape = plan.packed(view, view.number_type, layout), y.shape
        inputs.append(Input(term, shape))
        views.append(view)
    blend = Blend(op.formula(*variables(len(inputs))), tuple(inputs), y.shape, layout)
    plan_blend(plan, blend, plan.view(y), None, views)


def plan_blend(
    plan: Plan, blend: Blend, y: View | None, sums: Term | None, inputs: Sequence[View] = ()
) -> None:
    """It stores the blend in y, or takes `sums` of it by channel, or both.

    `inputs` stand in for the blend's own.
    """
    other = mean = None
    if sums and isinstance(sums.op, CentredSums):
        other, mean = map(plan.view, sums.inputs[1:])
    samples, period, channels = blend.extents
    inputs = inputs or [plan.view(x.term) for x in blend.inputs]
    result = y or inputs[0]
    whole = [view for view in (result, other, *inputs) if view and view.size == result.size]
    width = pack_width(channels, *whole)
    module = Module(
        "blend",
        writes=result.number_type,
        other=other.number_type if other else OWN_TYPE,
        width=width,
        lines=blend_lines(blend, [view.number_type for view in inputs]),
    )
    pixels, packs = samples * period, channels // width
    across = min(power_of_two(packs), WARP)
    down, columns = THREADS // across, blocks(packs, across)
    # A thread loads its coefficients once, which pays only over several pixels.
    chunks = min(blocks(pixels, 4 * down), blocks(_BLEND_BLOCKS, columns))
    partials = sums and plan.room(np.float64, 2 * chunks * channels)
    arguments: dict[str, Any] = {"y": y, "pixels": pixels, "period": period, "packs": packs}
    arguments |= {"partials": partials, "other": other, "mean": mean}
    arguments |= {f"x{n}": view for n, view in enumerate(inputs)}
    plan.add("blend", Launch(module, "blend", (columns, chunks), (across, down), arguments))
    if sums:
        arguments = {"sums": plan.view(sums), "partials": partials, "chunks": chunks}
        arguments |= {"rows": len(sums.shape), "channels": channels}
        arguments["count"] = pixels * isinstance(sums.op, Moments)
        grid, block = (blocks(channels, 8),), (8, THREADS // 8)
        finish = Launch(Module("norm"), "finish_sums", grid, block, arguments)
        plan.add(f"blend with {sums.op.kind}" if y else sums.op.kind, finish)


def blend_lines(blend: Blend, types: Sequence[NumberType]) -> tuple[tuple[str, str], ...]:
    """For inputs of these number types."""
    assert blend.accesses is not None
    inputs, held, loads, values = [], [], [], []
    for n, (access, name) in enumerate(zip(blend.accesses, map(C_NAMES.get, types), strict=True)):
        if all(access):
            inputs.append(f"const Pack<{name}>* x{n},")
            loads.append(f"Pack<{name}> pack{n} = x{n}[at];")
            values.append(f"widened(pack{n}.at[lane])")
            continue
        inputs.append(f"const {name}* x{n},")
        row = [["0", "pixel % period"], ["pixel / period", "pixel"]][access.by_sample][
            access.by_pixel
        ]
        index = f"({row}) * channels + column * WIDTH + lane" if access.by_channel else row
        value = f"widened(x{n}[{index}])"
        if row == "0":
            held.append(f"float held{n}[WIDTH]; EACH_LANE held{n}[lane] = {value};")
        values.append(f"held{n}[lane]" if row == "0" else value)
    steps: list[str] = []

    def step(spelling: str) -> Callable[..., str]:
        def named(*arguments: str) -> str:
            steps.append(f"float v{len(steps)} = {spelling.format(*arguments)};")
            return f"v{len(steps) - 1}"

        return named

    functions = {name: step(spelling) for name, spelling in _SPELLINGS.items()}
    steps.append(f"float value = {blend.formula.evaluate(values, _number, functions)};")
    lines = {"inputs": inputs, "held": held, "loads": loads, "formula": steps}
    return tuple((name, " ".join(each)) for name, each in lines.items())


def _number(value: float) -> str:
    if abs(value) < 3.4e38:
        return f"({value!r}f)"
    return (
        f"__uint_as_float({0x7FC00000 if math.isnan(value) else 0x7F800000 | (value < 0) << 31}u)"
    )
