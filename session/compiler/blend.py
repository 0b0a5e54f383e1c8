"""Blends: element-wise work that a kernel does as it loads an operand or stores its result."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from session.base.records import record
from session.compiler.layout import ROW_ORDER, Layout
from session.graph.formula import Formula, variables
from session.graph.op import Shape, Term

(_FIRST,) = variables(1)


class Input(NamedTuple):
    """A term, and the shape under which it is broadcast."""

    term: Term
    shape: Shape


class Access(NamedTuple):
    """What an input varies with. Kernels see every array as (samples, pixels, channels)."""

    by_sample: bool
    by_pixel: bool
    by_channel: bool


@record
class Blend:
    """A formula of `inputs`, whose elements are all in the order of `layout`.

    Batch norm, biases, residual sums, activations and all their gradients are blends. Working one
    out inside a kernel saves a trip to memory.
    """

    formula: Formula
    inputs: tuple[Input, ...]
    shape: Shape
    layout: Layout

    @classmethod
    def of(cls, term: Term, layout: Layout) -> "Blend":
        return cls(_FIRST, (Input(term, term.shape),), term.shape, layout)

    @property
    def is_plain(self) -> bool:
        """Whether this is just a tensor as it is stored."""
        return self.formula is _FIRST

    @property
    def tensor(self) -> Term:
        """The first input."""
        return self.inputs[0].term

    @property
    def tensors(self) -> list[Term]:
        """The inputs that are as large as the result."""
        return [term for term, shape in self.inputs if shape == self.shape]

    @property
    def extents(self) -> tuple[int, int, int]:
        """(samples, pixels, channels). The rows of a matrix count as the pixels of one sample."""
        samples, pixels, channels = _groups(self.shape, self.layout)
        return _size(self.shape, samples), _size(self.shape, pixels), _size(self.shape, channels)

    @property
    def accesses(self) -> tuple[Access, ...] | None:
        """None if an input varies with only some of the axes that make up the pixels."""
        return _accesses(tuple(shape for _, shape in self.inputs), self.shape, self.layout)

    def as_rows(self, width: int) -> "Blend":
        """The same elements as rows of `width` channels. Only a plain blend can change that."""
        if self.extents[2] == width:
            return self
        assert self.is_plain
        shape = (math.prod(self.shape) // width, width)
        return Blend(_FIRST, (Input(self.tensor, shape),), shape, ROW_ORDER)

    def with_inputs(self, inputs: tuple[Input, ...], term: Term, inner: "Blend") -> "Blend":
        """The same values from `inputs`, with `inner` worked out in place of reading `term`."""
        whole = Input(term, self.shape)
        positions = tuple(None if x == whole else inputs.index(x) for x in self.inputs)
        inner_positions = tuple(map(inputs.index, inner.inputs))
        formula = _composed(self.formula, positions, inner.formula, inner_positions)
        return replace(self, formula=formula, inputs=inputs)

    def inlining(self, term: Term, inner: "Blend") -> "Blend":
        """`with_inputs`, in which those of `inner` take the place of `term`."""
        whole = Input(term, self.shape)
        if whole not in self.inputs:
            return self
        inputs = (new for x in self.inputs for new in (inner.inputs if x == whole else (x,)))
        return self.with_inputs(tuple(dict.fromkeys(inputs)), term, inner)

    def leading_with(self, term: Term) -> "Blend":
        plain = Blend.of(term, self.layout)
        return self.with_inputs(tuple(dict.fromkeys(plain.inputs + self.inputs)), term, plain)


@functools.cache
def _composed(
    outer: Formula, positions: tuple[int | None, ...], inner: Formula, places: tuple[int, ...]
) -> Formula:
    x = variables(len(positions) + len(places))
    inner = inner.replaced({x[old]: x[new] for old, new in enumerate(places)})
    return outer.replaced({x[n]: inner if at is None else x[at] for n, at in enumerate(positions)})


def _size(shape: Shape, axes: tuple[int, ...]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _groups(shape: Shape, layout: Layout) -> tuple[tuple[int, ...], ...]:
    axes = layout.axes(shape)
    if _size(shape, axes[1:-1]) == 1:
        return (), axes[:-1], axes[-1:]
    return axes[:1], axes[1:-1], axes[-1:]


@functools.lru_cache(maxsize=4096)
def _accesses(inputs: tuple[Shape, ...], shape: Shape, layout: Layout) -> tuple[Access, ...] | None:
    groups, accesses = _groups(shape, layout), []
    for x in inputs:
        by_sample, by_pixel, by_channel = (_size(x, axes) == _size(shape, axes) for axes in groups)
        if not by_pixel and _size(x, groups[1]) > 1:
            return None
        is_lone = _size(shape, groups[0]) == 1
        accesses.append(Access(by_pixel if is_lone else by_sample, by_pixel, by_channel))
    return tuple(accesses)
