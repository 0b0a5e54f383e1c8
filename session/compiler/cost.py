"""The arithmetic and the memory traffic that an instruction stands for."""

import math

from session.compiler.program import Instruction
from session.graph.cost import multiply_adds


def flops(instruction: Instruction) -> int:
    """A multiply-add counts as two."""
    shapes = [operand.shape for operand in instruction.operands]
    joined = flops(instruction.weight_gradient) if instruction.weight_gradient else 0
    return 2 * multiply_adds(instruction.op, shapes, instruction.output.shape) + joined


def elements_moved(instruction: Instruction) -> int:
    """The elements that it reads or writes, counting each once."""
    return sum(math.prod(term.shape) for term in {*instruction.reads(), *instruction.writes()})
