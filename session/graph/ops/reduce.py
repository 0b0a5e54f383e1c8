"""Sums and means along axes."""

import math
from typing import Literal

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Term
from session.graph.ops.channel import SumTo
from session.graph.ops.checks import checked_axis
from session.graph.ops.elementwise import spread
from session.graph.ops.shape import reshaped


@record
class Reduce(Op):
    """The sum or mean along `axes`, or along all. A single number has the shape (1,)."""

    reduction: Literal["sum", "mean"]
    axes: tuple[int, ...] | None = None
    keepdims: bool = False

    @property
    def kind(self) -> str:
        return self.reduction

    def _along(self, x: Shape) -> list[int]:
        axes = [
            checked_axis(axis, x) for axis in (range(len(x)) if self.axes is None else self.axes)
        ]
        if len(set(axes)) < len(axes):
            raise GraphError(f"the axes {self.axes} name one twice.")
        return axes

    def _kept(self, x: Shape) -> Shape:
        return tuple(1 if axis in self._along(x) else size for axis, size in enumerate(x))

    def _share(self, x: Shape) -> float:
        return math.prod(self._kept(x)) / math.prod(x) if self.reduction == "mean" else 1.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        rest = tuple(size for axis, size in enumerate(x) if axis not in self._along(x))
        return self._kept(x) if self.keepdims else rest or (1,)

    def mixes_samples(self, x: Shape, /) -> bool:
        return 0 in self._along(x)

    def expand(self, *inputs: Term) -> Term:
        (x,) = inputs
        kept = self._kept(x.shape)
        total = x if kept == x.shape else SumTo(kept, self._share(x.shape))(x)
        return reshaped(total, self.shape(x.shape))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x = inputs[0].shape
        return (spread(reshaped(dy, self._kept(x)), x, self._share(x)),)
