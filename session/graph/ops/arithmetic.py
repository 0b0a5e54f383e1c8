"""Element-wise arithmetic."""

import math
from typing import ClassVar

from session.base.records import record
from session.graph.formula import Formula
from session.graph.op import Gradients, Op, Shape, Term
from session.graph.ops.checks import require_between
from session.graph.ops.elementwise import Elementwise


@record
class Identity(Op):
    """y = x."""

    def expand(self, *inputs: Term) -> Term:
        return inputs[0]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (dy,)


@record
class StopGradient(Identity):
    """y = x, and no gradient passes."""

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (None,)


@record
class ScalarAffine(Elementwise):
    """y = scale * x + shift."""

    scale: float = 1.0
    shift: float = 0.0

    def formula(self, *inputs: Formula) -> Formula:
        scaled = inputs[0] if self.scale == 1 and self.shift else inputs[0] * self.scale
        return scaled + self.shift if self.shift else scaled


@record
class Add(Elementwise):
    """y = a + b."""

    arity: ClassVar[int | None] = 2

    def formula(self, *inputs: Formula) -> Formula:
        return inputs[0] + inputs[1]


@record
class Multiply(Elementwise):
    """y = a * b."""

    arity: ClassVar[int | None] = 2

    def formula(self, *inputs: Formula) -> Formula:
        return inputs[0] * inputs[1]


@record
class Divide(Elementwise):
    """y = a / b."""

    arity: ClassVar[int | None] = 2

    def formula(self, *inputs: Formula) -> Formula:
        return inputs[0] / inputs[1]


@record
class Power(Elementwise):
    """y = x ** exponent."""

    exponent: float

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, exponent=self.exponent)

    def formula(self, *inputs: Formula) -> Formula:
        return inputs[0] * 1 if self.exponent == 1 else inputs[0] ** self.exponent


@record
class ByChannel(Elementwise):
    """A formula of x, and of vectors with a number for each position on its axis 1."""

    is_internal = True

    def aligned(self, *inputs: Shape) -> tuple[Shape, ...]:
        x, *vectors = inputs
        return x, *((1, *vector, *[1] * (len(x) - 2)) for vector in vectors)


@record
class ChannelAffine(ByChannel):
    """y = x * scale + shift. The inputs are x and whichever of the two vectors there are."""

    is_internal = True
    scaled: bool = True
    shifted: bool = True

    def formula(self, *inputs: Formula) -> Formula:
        y = inputs[0] * inputs[1] if self.scaled else inputs[0]
        return y + inputs[-1] if self.shifted else y


@record
class Copy(Op):
    """y = x, in memory of its own."""
