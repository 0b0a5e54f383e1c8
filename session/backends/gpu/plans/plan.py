"""One instruction's steps, and the arrays that they name until the program is bound to memory.

An array is a `View`, `Scratch`, `HALTED`, or a small NumPy table.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from session.backends.base import REFERENCE
from session.backends.gpu.convolution import Problem
from session.backends.gpu.launch import Launch, blocks
from session.backends.gpu.numbers import dtype_of
from session.backends.gpu.sources import PACK_BYTES, Module
from session.base.records import record
from session.compiler.layout import OWN_TYPE, ROW_ORDER, Layout, NumberType
from session.compiler.program import Program, Space, aligned
from session.graph.op import Shape, Term

#: The flag of `halt_unless_finite`.
HALTED = object()


@record
class View:
    """Numbers in a flat buffer. `start` and `strides` count numbers, not the buffer's elements.

    "rounded" is the copy of the parameters in half precision, which each forward phase makes first.
    """

    space: Space | Literal["rounded", "scratch"]
    number_type: NumberType
    start: int
    shape: Shape
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pack(self) -> int:
        """How many of its numbers fill the widest load."""
        return PACK_BYTES // np.dtype(dtype_of(self.number_type)).itemsize

    def transposed(self, order: Sequence[int]) -> Self:
        shape, strides = (
            tuple(each[axis] for axis in order) for each in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def cropped(self, block: Sequence[range]) -> Self:
        """`block` may leave out the last axes."""
        pairs = list(
            zip([*block, *map(range, self.shape[len(block) :])], self.strides, strict=True)
        )
        start = self.start + sum(at.start * stride for at, stride in pairs)
        shape = tuple(len(at) for at, _ in pairs)
        return replace(self, start=start, shape=shape, strides=tuple(a.step * s for a, s in pairs))

    def reshaped(self, shape: Shape, skipped: int = 0) -> Self:
        """The numbers that follow the first `skipped` in memory, as an array in row order."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return replace(self, start=self.start + skipped, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> Self:
        strides = [s if size > 1 else 0 for size, s in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))

    def is_packed(self, number_type: NumberType, layout: Layout) -> bool:
        """Whether a library can take it as it is."""
        strides = self.broadcast(self.shape).strides
        is_alike = self.number_type == number_type and list(strides) == layout.strides(self.shape)
        return is_alike and self.start % self.pack == 0


@record
class Scratch:
    """Room for other things than activations. `start` counts float32."""

    type: type[np.generic]
    start: int


@record
class Convolution:
    """A call to cuDNN, on two operands and a result."""

    problem: Problem
    arrays: tuple[View, ...]


@record
class Product:
    """A call to cuBLAS: c = scale * a @ b, with either factor transposed first.

    Each array is (matrices, rows, columns), with its columns side by side.
    """

    c: View
    a: View
    b: View
    tf32: bool
    transposes: tuple[bool, bool] = (False, False)
    scale: float = 1.0


def pack_width(channels: int, *views: View) -> int:
    """The numbers that a thread can move at once, in arrays with rows of `channels`."""
    width = max(view.pack for view in views)
    return 1 if any(n % width for n in (channels, *(view.start for view in views))) else width


class Plan:
    """With no steps, it leaves the instruction to the reference kernels.

    Attributes:
        scratch: The float32 of room that it needs while it runs.
        rounded: How many of the first parameters it needs in half precision.
    """

    def __init__(self, program: Program, tf32: bool) -> None:
        self._places, self.tf32 = program.places, tf32
        self.kernel = REFERENCE
        self.steps: list[Launch | Convolution | Product] = []
        self.scratch = self.rounded = 0

    def add(self, kernel: str, *steps: Launch | Convolution | Product) -> None:
        self.kernel = kernel
        self.steps += steps

    def view(self, term: Term) -> View:
        place = self._places[term]
        start = place.offset * (1 if place.number_type == OWN_TYPE else 2)
        strides = tuple(place.layout.strides(term.shape))
        return View(place.space, place.number_type, start, term.shape, strides)

    def room(self, dtype: type[np.generic], count: int) -> Scratch:
        start = self.scratch
        self.scratch += aligned(blocks(count * np.dtype(dtype).itemsize, 4))
        return Scratch(dtype, start)

    def temporary(self, shape: Shape, number_type: NumberType, layout: Layout = ROW_ORDER) -> View:
        start = self.room(dtype_of(number_type), math.prod(shape)).start
        start *= 1 if number_type == OWN_TYPE else 2
        return View("scratch", number_type, start, shape, tuple(layout.strides(shape)))

    def packed(self, view: View, number_type: NumberType, layout: Layout = ROW_ORDER) -> View:
        """`view` in this type and layout, by way of a copy if it is not so already."""
        if view.is_packed(number_type, layout):
            return view
        rounded = replace(view, space="rounded", number_type=number_type)
        if view.space == "parameters" and rounded.is_packed(number_type, layout):
            self.rounded = max(self.rounded, view.start + view.size)
            return rounded
        self.copy(copy := self.temporary(view.shape, number_type, layout), view)
        return copy

    @contextmanager
    def packed_result(
        self, view: View, number_type: NumberType, layout: Layout = ROW_ORDER
    ) -> Iterator[View]:
        """The same for an array that the steps added inside write."""
        if view.is_packed(number_type, layout):
            yield view
        else:
            yield (result := self.temporary(view.shape, number_type, layout))
            self.copy(view, result)

    def copy(self, y: View, x: View | float) -> None:
        """Adds the step y = x, where x is broadcast."""
        source = x.broadcast(y.shape) if isinstance(x, View) else y
        axes = _merged_axes(y, source)
        (run, *inner), outer = axes[0], axes[1:]
        multiple = math.gcd(run, *(stride for axis in outer for stride in axis[1:]))
        width = pack_width(multiple, y, source) if inner == [1, 1] else 1
        table = np.array(axes, np.int32)
        table[0, 0] //= width
        table[1:, 1:] //= width
        arguments: dict[str, Any] = {"x": x, "fill": 0} if isinstance(x, View) else {"fill": x}
        arguments |= {"y": y, "axes": table, "rank": len(axes), "size": y.size // width}
        module = Module("copy", source.number_type, y.number_type, width=width)
        self.steps.append(Launch.each(y.size // width, module, "copy_block", **arguments))


def _merged_axes(y: View, x: View) -> list[list[int]]:
    """Each axis's size and its two strides, from y's innermost. Axes that run on become one."""
    moving = [axis for axis in zip(y.shape, y.strides, x.strides, strict=True) if axis[0] > 1]
    axes: list[list[int]] = []
    for size, *strides in sorted(moving, key=lambda axis: abs(axis[1])):
        if axes and strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= size
        else:
            axes.append([size, *strides])
    return axes or [[1, 1, 1]]
