"""How the CPU backend stores filters: in panels of `LANES` output channels, padded with zeros."""

import math

import numpy as np

from session.backends.cpu.host import LANES
from session.base.records import record
from session.compiler.layout import Array, Layout
from session.graph.op import Shape
from session.graph.ops.linear import as_maps

_NARROW_WIDTHS = (1, 2, 4, 8)


def panel_count(channels: int) -> int:
    return math.ceil(channels / LANES)


@record
class FilterPanels(Layout):
    """[group][panel][tap][input channel][lane], where a lane is an output channel."""

    groups: int

    def size(self, shape: Shape) -> int:
        return self.groups * panel_count(shape[0] // self.groups) * LANES * math.prod(shape[1:])

    def axes(self, shape: Shape) -> tuple[int, ...]:
        return ()

    def _by_channel(self, flat: Array, shape: Shape) -> Array:
        """A view as [group][panel][lane][input channel][tap]."""
        _, depth, height, width = as_maps(shape)
        return flat.reshape(self.groups, -1, height * width, depth, LANES).transpose(0, 1, 4, 3, 2)

    def read(self, flat: Array, shape: Shape) -> Array:
        padded = self._by_channel(flat, shape).reshape(self.groups, -1, *shape[1:])
        return padded[:, : shape[0] // self.groups].reshape(shape)

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        grouped = values.reshape(self.groups, shape[0] // self.groups, -1)
        if spare := -grouped.shape[1] % LANES:
            grouped = np.pad(grouped, [(0, 0), (0, spare), (0, 0)])
        target = self._by_channel(flat, shape)
        target[...] = grouped.reshape(target.shape)


@record
class LanewiseFilters(FilterPanels):
    """For narrow groups: [panel][tap][m][lane] is the weight from channel lane ^ m to `lane`."""

    groups: int = 1

    @staticmethod
    def _reordered(weights: Array) -> Array:
        """Exchanges input channels and values of m. It is its own inverse."""
        channels, width = weights.shape[:2]
        outputs = np.arange(channels)[:, None]
        return weights[outputs, (outputs % width) ^ np.arange(width)]

    def read(self, flat: Array, shape: Shape) -> Array:
        return self._reordered(super().read(flat, shape))

    def write(self, flat: Array, shape: Shape, values: Array) -> None:
        super().write(flat, shape, self._reordered(values))


def filter_layout(shape: Shape, groups: int) -> FilterPanels:
    is_narrow = groups > 1 and shape[1] in _NARROW_WIDTHS and shape[0] == groups * shape[1]
    return LanewiseFilters() if is_narrow else FilterPanels(groups)
