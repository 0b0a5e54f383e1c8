"""The arithmetic and the memory traffic that an instruction stands for."""

import math

from session.compiler.program import Instruction
from session.graph.ops.linear import Convolve, ConvolveInputGradient, ConvolveWeightGradient


def flops(instruction: Instruction) -> int:
    """Twice the multiply-accumulates of a convolution or dense layer, padding included."""
    shapes = [operand.tensor.shape for operand in instruction.operands]
    match instruction.op:
        case Convolve():
            y, weight = instruction.output.shape, shapes[1]
        case ConvolveInputGradient():
            y, weight = shapes
        case ConvolveWeightGradient():
            y, weight = shapes[0], instruction.output.shape
        case _:
            return 0
    return 2 * math.prod(y) * math.prod(weight[1:])


def elements_moved(instruction: Instruction) -> int:
    """The elements that it reads or writes, counting each once."""
    return sum(math.prod(term.shape) for term in {*instruction.reads(), *instruction.writes()})
