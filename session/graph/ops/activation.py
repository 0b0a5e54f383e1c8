"""Non-linearities."""

import math
from collections.abc import Callable

from session.base.records import record
from session.errors import GraphError
from session.graph import formula as f
from session.graph.formula import Formula
from session.graph.op import Gradients, Op, Shape, Slot, Term
from session.graph.ops.arithmetic import ByChannel, Multiply
from session.graph.ops.checks import checked_axis, require_between, require_channels
from session.graph.ops.elementwise import Elementwise, mapped, summed_to

# Klambauer et al., "Self-Normalizing Neural Networks", 2017.
_SELU_SCALE, _SELU_SLOPE = 1.0507009873554805, 1.6732632423543772


def _elu(x: Formula, slope: float) -> Formula:
    return f.where_above(x, 0, x, f.expm1(f.minimum(x, 0)) * slope)


def _relu6(x: Formula) -> Formula:
    return f.minimum(f.maximum(x, 0), 6)


#: Each takes x and a slope. Stored graphs hold these names.
ACTIVATIONS: dict[str, Callable[[Formula, float], Formula]] = {
    "tanh": lambda x, _: f.tanh(x),
    "sigmoid": lambda x, _: f.sigmoid(x),
    "softrelu": lambda x, _: f.softplus(x),
    "softsign": lambda x, _: x / (f.absolute(x) + 1),
    "leaky_relu": lambda x, slope: f.where_above(x, 0, x, x * slope),
    "elu": _elu,
    "selu": lambda x, _: _elu(x, _SELU_SLOPE) * _SELU_SCALE,
    "gelu": lambda x, _: x * (f.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
    "silu": lambda x, _: x * f.sigmoid(x),
    "relu6": lambda x, _: _relu6(x),
    "hard_sigmoid": lambda x, _: _relu6(x + 3) * (1 / 6),
    "hard_swish": lambda x, _: x * (_relu6(x + 3) * (1 / 6)),
    "exp": lambda x, _: f.exp(x),
    "log": lambda x, _: f.log(x),
    "sqrt": lambda x, _: f.sqrt(x),
    "abs": lambda x, _: f.absolute(x),
}


@record
class Relu(Elementwise):
    """y = max(x, 0)."""

    def formula(self, *inputs: Formula) -> Formula:
        return f.maximum(*inputs, 0)


@record
class Activation(Elementwise):
    """y = function(x). `slope` scales the negative side of `leaky_relu` and `elu`."""

    function: str
    slope: float = 0.0

    def __post_init__(self) -> None:
        if self.function not in ACTIVATIONS:
            raise GraphError(f"this release has no activation {self.function!r:.60}.")
        require_between(self, -math.inf, math.inf, slope=self.slope)

    @property
    def kind(self) -> str:
        return self.function

    def formula(self, *inputs: Formula) -> Formula:
        return ACTIVATIONS[self.function](inputs[0], self.slope)


@record
class Prelu(ByChannel):
    """y = x above 0, and elsewhere x times a learnt slope for each channel."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("slope",)

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_channels(x)
        return {"slope": (x[1],)}

    def formula(self, *inputs: Formula) -> Formula:
        x, slope = inputs
        return f.where_above(x, 0, x, x * slope)


@record
class Clip(Elementwise):
    """x limited to [low, high]. The gradient passes at the bounds too."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise GraphError(f"clip: the bounds {self.low} and {self.high} are not in order.")

    def formula(self, *inputs: Formula) -> Formula:
        (x,) = inputs
        return f.where_above(x, self.high, self.high, f.where_above(self.low, x, self.low, x))


@record
class Softmax(Op):
    """exp(x), divided by its sum along `axis`."""

    axis: int = -1

    def shape(self, *inputs: Shape) -> Shape:
        checked_axis(self.axis, inputs[0])
        return inputs[0]

    def mixes_samples(self, x: Shape, /) -> bool:
        return self.axis % len(x) == 0

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        along = tuple(
            1 if n == self.axis % len(y.shape) else size for n, size in enumerate(y.shape)
        )
        through = summed_to(along, Multiply()(dy, y))
        return (mapped(lambda dy, y, through: y * (dy - through), dy, y, through),)
