"""Operators that move elements and compute nothing."""

import math
from dataclasses import dataclass
from typing import ClassVar

from session.errors import GraphError
from session.graph.op import Gradients, Op, Pair, Shape, Sized, Term
from session.graph.ops.checks import checked_axis, require_at_least


@dataclass(frozen=True)
class Reinterpret(Sized):
    """The elements of x, in row order, under another shape."""

    is_view: ClassVar[bool] = True


def reshaped(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else Reinterpret(shape)(x)


@dataclass(frozen=True)
class _Reshaping(Op):
    def expand(self, *inputs: Term) -> Term:
        return reshaped(inputs[0], self.shape(inputs[0].shape))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (reshaped(dy, inputs[0].shape),)


@dataclass(frozen=True)
class Flatten(_Reshaping):
    """(N, everything else)."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], math.prod(inputs[0][1:]))


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Crop(Sized):
    """The block of x of shape `result` whose first corner is `start`."""

    start: Shape


@dataclass(frozen=True)
class Concat(Op):
    """The inputs joined along `axis`."""

    arity: ClassVar[int | None] = None
    axis: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        axis = checked_axis(self.axis, inputs[0])
        if len({(len(x), x[:axis], x[axis + 1 :]) for x in inputs}) > 1:
            shapes = ", ".join(map(str, inputs))
            raise GraphError(f"shapes {shapes} must agree on every axis but {self.axis}.")
        return (*inputs[0][:axis], sum(x[axis] for x in inputs), *inputs[0][axis + 1 :])

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        start = [0] * len(y.shape)
        parts = []
        for x in inputs:
            parts.append(Crop(x.shape, tuple(start))(dy))
            start[self.axis] += x.shape[self.axis]
        return tuple(parts)


@dataclass(frozen=True)
class Pad(Op):
    """x with a border of `value`; `widths` has (before, after) for each axis."""

    widths: tuple[Pair, ...]
    value: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(self, 0, widths=tuple(width for pair in self.widths for width in pair))

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if len(x) != len(self.widths):
            raise GraphError(f"it pads {len(self.widths)} axes, but its input has shape {x}.")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        return (Crop(inputs[0].shape, tuple(before for before, _ in self.widths))(dy),)
