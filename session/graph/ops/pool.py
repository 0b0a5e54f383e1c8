"""Pooling."""

from typing import Literal

from session.base.records import record
from session.graph.op import Gradients, Op, Pair, Shape, Sized, Term
from session.graph.ops.checks import require_at_least, require_images, window_counts
from session.graph.ops.elementwise import spread

Reduction = Literal["max", "avg", "sum"]


@record
class Pool(Op):
    """The maximum, mean or sum of each window.

    `max` ignores padding, and a tie goes to the first in row order. `avg` divides by the window's
    area within the padded map or, without `count_padding`, within the map itself. With `round_up`
    a last window may overhang the padding.
    """

    reduction: Reduction
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)
    round_up: bool = False
    count_padding: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, 1, kernel=self.kernel, stride=self.stride)
        require_at_least(self, 0, padding=self.padding)

    @property
    def kind(self) -> str:
        return f"{self.reduction}_pool"

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require_images(x)
        counts = window_counts(x, self.kernel, self.stride, self.padding, round_up=self.round_up)
        return (*x[:2], *counts)

    def spans(self, x: Shape, axis: int) -> list[int]:
        """Each window's extent down (0) or across (1). Their product divides its sum."""
        count = self.shape(x)[2 + axis]
        if self.reduction != "avg":
            return [1] * count
        pad = self.padding[axis]
        border = pad if self.count_padding else 0
        starts = (index * self.stride[axis] - pad for index in range(count))
        return [
            max(min(start + self.kernel[axis], x[2 + axis] + border) - max(start, -border), 1)
            for start in starts
        ]

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        (x,) = inputs
        if self.reduction == "max":
            return (MaxPoolGradient(x.shape, self)(dy, x),)
        return (SumPoolGradient(x.shape, self)(dy),)


@record
class MaxPoolGradient(Sized):
    """The gradient of a `max` pool, from dy and x."""

    forward: Pool


@record
class SumPoolGradient(Sized):
    """The gradient of an `avg` or `sum` pool, from dy."""

    forward: Pool


@record
class GlobalPool(Op):
    """One window over each whole map, giving (N, C, 1, 1)."""

    reduction: Reduction

    @property
    def kind(self) -> str:
        return f"global_{self.reduction}_pool"

    def _pool(self, x: Shape) -> Pool:
        require_images(x)
        return Pool(self.reduction, kernel=(x[2], x[3]), stride=(1, 1))

    def shape(self, *inputs: Shape) -> Shape:
        return self._pool(inputs[0]).shape(*inputs)

    def expand(self, *inputs: Term) -> Term:
        return self._pool(inputs[0].shape)(*inputs)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        x = inputs[0].shape
        if self.reduction == "max":
            return self._pool(x).gradient(y, dy, *inputs)
        return (spread(dy, x, 1 / (x[2] * x[3]) if self.reduction == "avg" else 1),)
