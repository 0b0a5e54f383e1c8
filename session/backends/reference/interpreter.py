"""Runs any instruction, fused or not, with the reference kernels."""

import importlib

import numpy as np

from session.backends.base import Memory
from session.backends.reference.norm import by_channel
from session.backends.reference.registry import KERNELS, ArrayModule
from session.compiler.layout import Array
from session.compiler.program import Blend, Instruction, Part

for _kind in ("activation", "arithmetic", "conv", "dropout", "loss", "pool"):
    importlib.import_module(f"{__package__}.{_kind}")


def interpret(xp: ArrayModule, instruction: Instruction, memory: Memory) -> None:
    def value(part: Part, x: Array | None = None) -> Array:
        x = memory.read(part.tensor) if x is None else x
        if part.scale is not None:
            x = x * by_channel(memory.read(part.scale), x)
        return x if part.shift is None else x + by_channel(memory.read(part.shift), x)

    def blended(blend: Blend, first: Array | None = None) -> Array:
        total = sum(map(value, blend.parts[1:]), start=value(blend.parts[0], first))
        if blend.relu:
            total = xp.maximum(total, 0)
        return total if blend.gate is None else xp.where(value(blend.gate) > 0, total, 0)

    # The session reports values that are not finite, with the step at which they arose.
    with np.errstate(all="ignore"):
        op, sums = instruction.op, instruction.sums
        result = KERNELS[type(op)](xp, op, *map(blended, instruction.operands))
        if instruction.epilogue is not None:
            result = blended(instruction.epilogue, result)
        memory.write(instruction.output, result)
        if sums is not None:
            memory.write(sums, KERNELS[type(sums.op)](xp, sums.op, *map(memory.read, sums.inputs)))
