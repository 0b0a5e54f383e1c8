"""The arithmetic that an operator stands for."""

import math
from collections.abc import Sequence

from session.graph.op import Op, Shape
from session.graph.ops.linear import (
    Conv,
    Convolve,
    ConvolveInputGradient,
    ConvolveWeightGradient,
    Dense,
)
from session.graph.ops.matrix import Attention, AttentionGradient, MatMul


def multiply_adds(op: Op, inputs: Sequence[Shape], result: Shape) -> int:
    """Those of a product or of its gradient, as written: with padding, without recomputing."""
    match op:
        case Conv() | Dense() | Convolve():
            y, weight = result, inputs[1]
        case ConvolveInputGradient():
            y, weight = inputs
        case ConvolveWeightGradient():
            y, weight = inputs[0], result
        case MatMul():
            return math.prod(result) * inputs[0][-1]
        case Attention() | AttentionGradient():
            products = 2 if isinstance(op, Attention) else 4
            return products * math.prod(inputs[0]) * inputs[-1][1]
        case _:
            return 0
    return math.prod(y) * math.prod(weight[1:])
