"""A convolution as its kernels see it, and what both of its algorithms work out."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.kernels.narrowing import Packing
from session.backends.cpu.kernels.product import FLOAT32, PAIRS, WIDE, Product
from session.backends.cpu.kernels.winograd import Planes
from session.backends.cpu.layouts import panel_count
from session.backends.cpu.plans.bands import Banding, Maps
from session.backends.cpu.plans.product import Offsets, tiles_for
from session.base.records import record
from session.compiler.program import aligned
from session.graph.op import Pair
from session.graph.ops.linear import Convolve

Direction = Literal["forward", "input gradient", "weight gradient", "gradients"]

_LARGE_FILTERS = 64 * 1024


@record
class Geometry:
    """A product from the tensor `source` to `result`, which are dy and dx when transposed."""

    op: Convolve
    direction: Direction
    source: Maps
    result: Maps
    kernel: Pair
    is_lanewise: bool
    threads: int = 1
    #: How the source and the filters are rounded, where they are.
    packing: Packing | None = None
    #: Whether a weight gradient takes two bands at a time, in bfloat16.
    is_paired: bool = False

    @property
    def is_transposed(self) -> bool:
        return self.direction in ("input gradient", "gradients")

    @property
    def emits(self) -> bool:
        """Whether it works out `result`."""
        return self.direction != "weight gradient"

    @property
    def gathers(self) -> bool:
        """Whether it works out the filters' gradient, from `source` and a tensor like `result`."""
        return self.direction in ("weight gradient", "gradients")

    @property
    def numbers(self) -> int:
        return self.packing.numbers if self.packing else PAIRS if self.is_paired else FLOAT32

    @property
    def is_narrow(self) -> bool:
        return self.numbers != FLOAT32

    @property
    def stages_by_panel(self) -> bool:
        """Whether its bands lie in scratch panel after panel, and not pixel after pixel.

        A weight gradient steps from pixel to pixel. A tile that is one panel wide would use a
        single cache line of each, and often of each page.
        """
        is_plain = self.op.groups == 1 and not (self.is_lanewise or self.is_narrow)
        return WIDE == 1 and is_plain and not self.emits

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def inputs(self) -> int:
        """The source channels that one result channel reads."""
        return self.source[1] // self.op.groups

    @property
    def depth(self) -> int:
        """The vectors stored for each tap of a panel. Transposing pads them to whole blocks."""
        if self.packing:
            return self.packing.size
        return aligned(self.inputs) if self.is_transposed and not self.is_lanewise else self.inputs

    @cached_property
    def panels(self) -> Offsets:
        """For each panel: its first and last + 1 source channel, and the same of the result."""
        groups = 1 if self.is_lanewise else self.op.groups
        outputs = self.result[1] // groups
        group, panel = np.divmod(np.arange(groups * panel_count(outputs)), panel_count(outputs))
        first = group * outputs + panel * LANES
        stop = np.minimum(first + LANES, (group + 1) * outputs)
        reads = (
            (first, stop) if self.is_lanewise else (group * self.inputs, (group + 1) * self.inputs)
        )
        return np.stack([*reads, first, stop], axis=1)

    @property
    def tiles(self) -> Pair:
        panels = 1 if self.is_lanewise else panel_count(self.result[1] // self.op.groups)
        return tiles_for(panels, self.numbers)

    @property
    def filter_size(self) -> int:
        return len(self.panels) * self.taps * self.depth * LANES

    @property
    def has_large_filters(self) -> bool:
        return self.filter_size > _LARGE_FILTERS

    def shared_out(self, pixels: float, least: float) -> float:
        """A band's `pixels`, or down to `least` where each thread then has a band of its own.

        Otherwise threads share out the channels, and each stages the same band. That pays only
        for large filters, or for lanewise ones, which stage just their own channels.
        """
        if self.has_large_filters or self.is_lanewise:
            return pixels
        each = math.prod(self.result) / self.result[1] / self.threads
        return min(pixels, max(each, least))

    def panel_offsets(self, filter_pitch: int, stretch: int = 1, *, gathers: bool) -> Offsets:
        """Where each panel starts in the product's a, b and c, and its number of real lanes."""
        sources, _, results, stops = self.panels.T
        filters = np.arange(len(sources)) * filter_pitch
        b, c = (results * stretch, filters) if gathers else (filters, results)
        return np.stack([sources, b, c, stops - results], axis=1)


@record
class Side:
    """A product of the staged source, and the band that it fills or has as its other factor."""

    product: Product
    window: Window
    planes: Planes


@record
class Scheme:
    """One algorithm's way of computing a geometry, with no addresses in it yet."""

    name: str
    banding: Banding
    source: Window
    planes: Planes
    results: Side | None
    gathering: Side | None
    scratch: int
    #: Estimates in cycles for one band: of preparing the source, and of one panel of results.
    staging_cost: float
    panel_cost: float
    #: The distance between the filters' Winograd planes, or 0.
    filter_stride: int = 0

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.gathering, self.results) if side]
