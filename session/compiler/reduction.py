"""How the axes that an instruction sums along lie in memory."""

import itertools
import math
from typing import NamedTuple

from session.compiler.program import Instruction
from session.graph.ops.activation import Softmax
from session.graph.ops.channel import ChannelSum, RowSums, Sums, SumTo


class Reduction(NamedTuple):
    """The operand is (outer, summed, inner) in row order."""

    outer: int
    summed: int
    inner: int

    @property
    def width(self) -> int:
        """The length of the rows that a kernel walks."""
        return self.inner if self.inner > 1 else self.summed


def reduction_of(instruction: Instruction) -> Reduction | None:
    """None if it sums nothing, or axes that lie apart."""
    op, x = instruction.op, instruction.operands[0]
    match op:
        case SumTo(result):
            is_summed = [size == 1 for size in result]
        case ChannelSum(kept):
            is_summed = [axis != kept for axis in range(len(x.shape))]
        case RowSums(along) | Softmax(along):
            width = x.shape[along]
            return Reduction(math.prod(x.shape) // width, width, 1)
        case _:
            return None
    axes = (axis for axis in x.layout.axes(x.shape) if x.shape[axis] > 1)
    runs = [(kind, list(run)) for kind, run in itertools.groupby(axes, is_summed.__getitem__)]
    sizes = [math.prod(x.shape[axis] for axis in run) for _, run in runs]
    if [kind for kind, _ in runs].count(True) != 1:
        return None
    return Reduction(*([1] * runs[0][0] + sizes + [1])[:3])


def sums_innermost(instruction: Instruction) -> bool:
    """Whether it takes sums by channel, of a tensor whose channels are innermost in memory."""
    op, x = instruction.op, instruction.operands[0]
    return isinstance(op, Sums) and x.layout.axes(x.shape)[-1:] == (op.axis,)
