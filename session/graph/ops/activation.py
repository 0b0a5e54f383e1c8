"""Non-linearities."""

import math
from dataclasses import dataclass
from typing import Literal

from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Slot, Term
from session.graph.ops.arithmetic import Add, Multiply, ScalarAffine
from session.graph.ops.channel import ChannelAffine, ChannelSum
from session.graph.ops.checks import checked_axis, require_between, require_channels

Function = Literal["tanh", "sigmoid", "softrelu", "softsign", "leaky_relu", "elu", "selu", "gelu"]


@dataclass(frozen=True)
class Relu(Op):
    """y = max(x, 0)."""

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (WherePositive()(dy, y),)  # y alone gives the mask, so x can be freed


@dataclass(frozen=True)
class WherePositive(Op):
    """x where the second input is above 0, and 0 elsewhere."""


@dataclass(frozen=True)
class Activation(Op):
    """y = function(x). `slope` scales the negative side of `leaky_relu` and `elu`."""

    function: Function
    slope: float = 0.0

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, slope=self.slope)

    @property
    def kind(self) -> str:
        return self.function

    @property
    def derivative_takes_result(self) -> bool:
        """Whether the derivative is a function of y, so that x can be freed."""
        return self.function in ("tanh", "sigmoid")

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (ActivationGradient(self)(dy, y if self.derivative_takes_result else inputs[0]),)


@dataclass(frozen=True)
class ActivationGradient(Op):
    """The gradient of `forward`, from dy and either y or x."""

    forward: Activation


@dataclass(frozen=True)
class Prelu(Op):
    """y = x above 0, and elsewhere x times a learnt slope for each channel."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ("slope",)

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        require_channels(x)
        return {"slope": (x[1],)}

    @staticmethod
    def _split(values: Term, x: Term) -> tuple[Term, Term]:
        """`values` where x is above 0, and the rest of them."""
        above = WherePositive()(values, x)
        return above, Add()(values, ScalarAffine(-1.0)(above))

    def expand(self, *inputs: Term) -> Term:
        x, slope = inputs
        above, rest = self._split(x, x)
        return Add()(above, ChannelAffine(shifted=False)(rest, slope))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x, slope = inputs
        above, rest = self._split(dy, x)
        dx = Add()(above, ChannelAffine(shifted=False)(rest, slope))
        return dx, ChannelSum()(Multiply()(rest, x))


@dataclass(frozen=True)
class Clip(Op):
    """x limited to [low, high]. The gradient passes at the bounds too."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise GraphError(f"clip: the bounds {self.low} and {self.high} are not in order.")

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (ClipGradient(self)(dy, *inputs),)


@dataclass(frozen=True)
class ClipGradient(Op):
    """The gradient of `forward`, from dy and x."""

    forward: Clip


@dataclass(frozen=True)
class Softmax(Op):
    """exp(x), divided by its sum along `axis`."""

    axis: int = -1

    def shape(self, *inputs: Shape) -> Shape:
        checked_axis(self.axis, inputs[0])
        return inputs[0]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (SoftmaxGradient(self.axis)(dy, y),)


@dataclass(frozen=True)
class SoftmaxGradient(Op):
    """The gradient of a softmax along `axis`, from dy and y."""

    axis: int
