"""Element-wise arithmetic."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import ClassVar

from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Sized, Term


@dataclass(frozen=True)
class Identity(Op):
    """y = x."""

    def expand(self, *inputs: Term) -> Term:
        return inputs[0]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (dy,)


@dataclass(frozen=True)
class StopGradient(Identity):
    """y = x, and no gradient passes."""

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (None,)


@dataclass(frozen=True)
class ScalarAffine(Op):
    """y = scale * x + shift."""

    scale: float = 1.0
    shift: float = 0.0

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (dy if self.scale == 1 else ScalarAffine(self.scale)(dy),)


@dataclass(frozen=True)
class _Broadcasting(Op):
    arity: ClassVar[int | None] = 2

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        axes = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
        if any(m != n and 1 not in (m, n) for m, n in axes):
            raise GraphError(f"shapes {a} and {b} do not broadcast together.")
        return tuple(max(axis) for axis in reversed(axes))


@dataclass(frozen=True)
class Add(_Broadcasting):
    """y = a + b, with NumPy's broadcasting."""

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return tuple(_summed_to(x.shape, dy) for x in inputs)


@dataclass(frozen=True)
class Multiply(_Broadcasting):
    """y = a * b, with NumPy's broadcasting."""

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        a, b = inputs
        return _summed_to(a.shape, self(dy, b)), _summed_to(b.shape, self(dy, a))


@dataclass(frozen=True)
class SumTo(Sized):
    """Sums x over the axes along which an array of shape `result` was broadcast."""


def _summed_to(shape: Shape, x: Term) -> Term:
    return x if x.shape == shape else SumTo(shape)(x)


@dataclass(frozen=True)
class Copy(Op):
    """y = x, in memory of its own."""
