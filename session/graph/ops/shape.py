"""Operators that see the same elements under another shape."""

import math
from itertools import accumulate
from typing import ClassVar

from session.base.records import record
from session.errors import GraphError
from session.graph.op import Gradients, Op, Shape, Sized, Term
from session.graph.ops.checks import checked_axis, require_at_least


@record
class Reinterpret(Sized):
    """The elements of x, in row order and from `offset` on, under another shape."""

    is_view: ClassVar[bool] = True
    offset: int = 0


def pieces(x: Term, *shapes: Shape) -> tuple[Term, ...]:
    """The arrays that lie one after another in x, which is how a kernel gives several."""
    offsets = accumulate(map(math.prod, shapes), initial=0)
    return tuple(Reinterpret(*place)(x) for place in zip(shapes, offsets, strict=False))


def reshaped(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else Reinterpret(shape)(x)


@record
class _Reshaping(Op):
    def expand(self, *inputs: Term) -> Term:
        return reshaped(inputs[0], self.shape(inputs[0].shape))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (reshaped(dy, inputs[0].shape),)


@record
class Flatten(_Reshaping):
    """(N, everything else)."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], math.prod(inputs[0][1:]))


@record
class Reshape(_Reshaping):
    """A new shape, in MXNet's codes.

    0 keeps an axis, -1 is inferred, -2 keeps all the rest, -3 merges two axes, and -4 splits one
    into the next two entries.
    """

    target: Shape

    def __post_init__(self) -> None:
        require_at_least(self, -4, shape=self.target)

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        try:
            sizes = self._decode(list(x))
        except (IndexError, StopIteration):
            sizes = []
        if not sizes or min(sizes := _filled(sizes, math.prod(x))) < 1:
            raise GraphError(f"an input of shape {x} cannot be reshaped to {self.target}.")
        return tuple(sizes)

    def _decode(self, axes: list[int]) -> list[int]:
        sizes: list[int] = []
        codes = iter(self.target)
        for code in codes:
            if code == 0:
                sizes.append(axes.pop(0))
            elif code == -2:
                sizes, axes = sizes + axes, []
            elif code == -3:
                sizes.append(axes.pop(0) * axes.pop(0))
            elif code == -4:
                sizes += _filled([next(codes), next(codes)], axes.pop(0))
            else:
                sizes, axes = [*sizes, code], axes[1:]
        return sizes


def _filled(sizes: list[int], total: int) -> list[int]:
    """`sizes` with a -1 inferred so that they multiply to `total`, or [0] where they cannot."""
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0:
        sizes = [total // known if size == -1 else size for size in sizes]
    return sizes if math.prod(sizes) == total and min(sizes) > 0 else [0]


@record
class Transpose(Op):
    """The result's axis n is axis `axes[n]` of x."""

    is_view: ClassVar[bool] = True
    axes: tuple[int, ...]

    def order(self, x: Shape) -> list[int]:
        order = [checked_axis(axis, x) for axis in self.axes]
        if sorted(order) != list(range(len(x))):
            raise GraphError(f"the axes {self.axes} must name each axis of the shape {x} once.")
        return order

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(inputs[0][axis] for axis in self.order(*inputs))

    def mixes_samples(self, x: Shape, /) -> bool:
        return self.order(x)[0] != 0

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        order = self.order(inputs[0].shape)
        return (Transpose(tuple(map(order.index, range(len(order)))))(dy),)
