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


def multiply_adds(op: Op, inputs: Sequence[Shape], result: Shape) -> int:
    """Those of a convolution or dense layer, or of a gradient of one, padding included."""
    match op:
        case Conv() | Dense() | Convolve():
            y, weight = result, inputs[1]
        case ConvolveInputGradient():
            y, weight = inputs
        case ConvolveWeightGradient():
            y, weight = inputs[0], result
        case _:
            return 0
    return math.prod(y) * math.prod(weight[1:])
