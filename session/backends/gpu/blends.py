"""A blend as the lines of CUDA C that kernels/blend.cu leaves open."""

import math
from collections.abc import Callable, Sequence

from session.backends.gpu.sources import Module
from session.compiler.blend import Blend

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


def blend_lines(
    blend: Blend, are_bfloat16: Sequence[bool], module: Module
) -> tuple[tuple[str, str], ...] | None:
    """None if an input is in bfloat16 and the result is not."""
    accesses = blend.accesses
    if accesses is None or (any(are_bfloat16) and not module.bfloat16):
        return None
    inputs, held, loads, values = [], [], [], []
    for n, (access, is_bfloat16) in enumerate(zip(accesses, are_bfloat16, strict=True)):
        if all(access) and is_bfloat16 == module.bfloat16 and len(blend.inputs[n].term.shape) > 1:
            inputs.append(f"const Pack* x{n},")
            loads.append(f"Pack pack{n} = x{n}[at];")
            values.append(f"widened(pack{n}.at[lane])")
            continue
        inputs.append(f"const {'Element' if is_bfloat16 else 'float'}* x{n},")
        row = [["0", "pixel % period"], ["pixel / period", "pixel"]][access.by_sample][
            access.by_pixel
        ]
        index = f"({row}) * channels + column * WIDTH + lane" if access.by_channel else row
        value = f"widened(x{n}[{index}])" if is_bfloat16 else f"x{n}[{index}]"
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
