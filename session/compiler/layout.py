"""How the elements of an array are ordered in a flat buffer."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

from session.graph.op import Shape

#: An array of NumPy or of a library that mimics it.
Array = Any


@dataclass(frozen=True)
class Layout:
    """Row order: NCHW for images, and MXNet's order for weights. Subclasses are other orders."""

    def size(self, shape: Shape) -> int:
        return math.prod(shape)

    def is_row_order(self, shape: Shape) -> bool:
        return True

    def read(self, flat: Array, shape: Shape) -> Array:
        """The array that `flat` holds. It may be a view."""
        return flat.reshape(shape)

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        self.read(flat, shape)[...] = values


@dataclass(frozen=True)
class ChannelsLast(Layout):
    """Images as NHWC. Arrays of other ranks stay in row order."""

    def is_row_order(self, shape: Shape) -> bool:
        return len(shape) != 4 or shape[1] == 1 or shape[2:] == (1, 1)

    def read(self, flat: Array, shape: Shape) -> Array:
        if len(shape) != 4:
            return flat.reshape(shape)
        images, channels, height, width = shape
        return flat.reshape(images, height, width, channels).transpose(0, 3, 1, 2)

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        target = self.read(flat, shape)
        if len(shape) == 4 and shape[1] <= 4:
            # NumPy would loop innermost over the few channels, which is several times slower.
            for channel in range(shape[1]):
                target[:, channel] = values[:, channel]
        else:
            target[...] = values


class Target(Protocol):
    """What the compiler needs to know of a backend."""

    @property
    def fuses(self) -> bool:
        """Whether instructions may have blends, epilogues and sums."""

    @property
    def fuses_into_kernels(self) -> bool:
        """Whether convolutions and pools take them too. If not, only a `Copy` does."""

    @property
    def activation_layout(self) -> Layout: ...

    def filter_layout(self, shape: Shape, groups: int) -> Layout:
        """The layout of weights that one convolution or dense layer uses."""
