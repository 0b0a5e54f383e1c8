"""Runs any instruction, fused or not, with the reference kernels."""

import importlib

import numpy as np

from session.backends.base import Memory
from session.backends.reference.elementwise import evaluate
from session.backends.reference.registry import ArrayModule, kernel_of
from session.compiler.blend import Blend
from session.compiler.layout import Array
from session.compiler.program import Instruction

for _kind in ("arithmetic", "conv", "dropout", "matrix", "norm", "pool", "softmax"):
    importlib.import_module(f"{__package__}.{_kind}")


def interpret(xp: ArrayModule, instruction: Instruction, memory: Memory) -> None:
    def blended(blend: Blend, *given: Array) -> Array:
        stored = (memory.read(x.term).reshape(x.shape) for x in blend.inputs[len(given) :])
        return evaluate(xp, blend.formula, [*given, *stored], blend.shape)

    assert instruction.weight_gradient is None, "Only a fast kernel takes both gradients at once."
    # The session reports values that are not finite, with the step at which they arose.
    with np.errstate(all="ignore"):
        op, sums = instruction.op, instruction.sums
        result = kernel_of(op)(xp, op, *map(blended, instruction.operands))
        if instruction.epilogue is not None:
            result = blended(instruction.epilogue, result)
        memory.write(instruction.output, result)
        if sums is not None:
            memory.write(sums, kernel_of(sums.op)(xp, sums.op, *map(memory.read, sums.inputs)))
