"""How an array lies in a flat buffer: the order of its elements, and their number type."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from session.base.records import record
from session.graph.op import Shape, Term

#: An array of NumPy or of a library that mimics it.
Array = Any


@record
class Layout:
    """Row order: NCHW for images, and MXNet's order for weights. Subclasses are other orders."""

    def size(self, shape: Shape) -> int:
        return math.prod(shape)

    def axes(self, shape: Shape) -> tuple[int, ...]:
        """The axes from the outermost in memory to the innermost, or none for a blocked layout."""
        return tuple(range(len(shape)))

    def agrees(self, other: "Layout", shape: Shape) -> bool:
        """Whether both put an array of this shape in the same order."""
        return self == other or (
            [axis for axis in self.axes(shape) if shape[axis] > 1]
            == [axis for axis in other.axes(shape) if shape[axis] > 1]
        )

    def strides(self, shape: Shape, rank: int = 0) -> list[int]:
        """In elements, as the array is broadcast to `rank` axes: 0 wherever it has a size of 1."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(self.axes(shape)):
            strides[axis] = stride if shape[axis] > 1 else 0
            stride *= shape[axis]
        return [0] * (rank - len(shape)) + strides

    def transposed(self, order: Sequence[int]) -> "Layout":
        """The same memory, for the array whose axes are put in `order`."""
        return with_order(tuple(map(order.index, self.axes(tuple(order)))))

    def read(self, flat: Array, shape: Shape) -> Array:
        """The array that `flat` holds. It may be a view."""
        return flat.reshape(shape)

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        self.read(flat, shape)[...] = values


@record
class Permuted(Layout):
    """Row order of the array whose axes are put in `order`."""

    order: tuple[int, ...]

    def axes(self, shape: Shape) -> tuple[int, ...]:
        return self.order

    def read(self, flat: Array, shape: Shape) -> Array:
        return flat.reshape(tuple(map(shape.__getitem__, self.order))).transpose(self._inverse)

    @cached_property
    def _inverse(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        target = self.read(flat, shape)
        if self.order[-1] == 1 and 1 < shape[1] <= 4:
            # NumPy would loop innermost over the few channels, which is several times slower.
            for channel in range(shape[1]):
                target[:, channel] = values[:, channel]
        else:
            target[...] = values


ROW_ORDER, CHANNELS_LAST = Layout(), Permuted((0, 2, 3, 1))


def with_order(axes: tuple[int, ...]) -> Layout:
    return ROW_ORDER if axes == tuple(range(len(axes))) else Permuted(axes)


@record
class NumberType:
    """The buffer's own type. Subclasses pack narrower numbers into its elements."""

    def size(self, count: int) -> int:
        """The elements of the buffer that `count` numbers take."""
        return count

    def read(self, flat: Array, layout: Layout, shape: Shape) -> Array:
        return layout.read(flat, shape)

    def write(self, flat: Array, layout: Layout, shape: Shape, values: Array) -> None:
        layout.write(flat, shape, values)


OWN_TYPE = NumberType()


class Target:
    """What the compiler needs to know of a backend."""

    #: Whether instructions may have blends, epilogues and sums.
    fuses = False
    #: Whether convolutions and pools take them too. If not, only a `Copy` does.
    fuses_into_kernels = True
    #: That of the images that convolutions, pools and batch norm take and give.
    map_layout = ROW_ORDER
    #: Whether gradients are worked out times a factor, which the backend sets and takes out again.
    scales_loss = False

    def number_types(
        self, layouts: Mapping[Term, Layout], readers: Mapping[Term, Sequence[Term]]
    ) -> Mapping[Term, NumberType]:
        """The terms not in the buffer's own type, given the results that each is read for."""
        return {}

    def joins_gradients(self, joined: Any) -> bool:
        """Whether to take a convolution's two gradients as this one `Instruction`."""
        return False

    def filter_layout(self, shape: Shape, groups: int) -> Layout:
        """The layout of weights that one convolution or dense layer uses."""
        return ROW_ORDER
