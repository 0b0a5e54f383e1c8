"""The direct algorithm: each result is the sum over taps and channels, as written.

The tables leave out work that adds nothing: the zeros between the terms of a strided gradient and,
on small maps, the taps that meet padding.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.amx_product import is_on_amx
from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.kernels.prefetch import LIST_FLOATS
from session.backends.cpu.kernels.product import BFLOAT16, Product
from session.backends.cpu.kernels.winograd import Planes
from session.backends.cpu.native.amx import MOST_STEPS
from session.backends.cpu.plans.bands import Banding, Span, as_one_run, scratch_pitch
from session.backends.cpu.plans.geometry import Geometry, Scheme, Side
from session.backends.cpu.plans.narrow import word_offsets
from session.backends.cpu.plans.operands import Region
from session.backends.cpu.plans.product import (
    PASS_DEPTH,
    SHORT_PASS_DEPTH,
    Block,
    build_product,
    grid,
    tile_heights,
)
from session.base.records import record
from session.compiler.program import aligned
from session.graph.op import Pair
from session.graph.ops.linear import Convolve

#: The floats in a band's source and results together, which should stay in the second-level cache.
_BAND_FLOATS = 24 * 1024
#: Filters are read once a band, so a band needs enough pixels to pay for that.
_LEAST_PIXELS, _LEAST_PIXELS_FOR_LARGE_FILTERS = 48, 96
_SMALL_MAP = 16 * 16
#: Scaling a narrow tile's sums takes as long as this many of its steps.
_SCALING = 4
#: With its copies, AMX takes about this many steps in the time of one in vector registers.
_AMX_SPEEDUP = 4

#: (tap, position in the staged band) pairs.
_Links = tuple[tuple[int, int], ...]


@record
class _Axis:
    """Along one axis: the source positions that a band stages, and each result's links to them."""

    span: Span
    links: list[_Links]

    def patterns(self) -> dict[_Links, list[tuple[int, int]]]:
        """(result, position of its first link), grouped by the links relative to that position."""
        found = defaultdict(list)
        for result, links in enumerate(self.links):
            anchor = links[0][1] if links else 0
            found[tuple((tap, at - anchor) for tap, at in links)].append((result, anchor))
        return found

    def met_by(self, tap: int) -> tuple[list[int], list[int]]:
        """The results that use a tap, and the positions that it meets for them."""
        pairs = [(r, at) for r, links in enumerate(self.links) for k, at in links if k == tap]
        return [result for result, _ in pairs], [at for _, at in pairs]


def _axis(geometry: Geometry, axis: int, results: int, skips_padding: bool) -> _Axis:
    op, size = geometry.op, geometry.source[2 + axis]
    stride, padding, dilation = op.stride[axis], op.padding[axis], op.dilation[axis]

    def met(result: int, tap: int) -> int | None:
        at, rest = result * stride - padding + tap * dilation, 0
        if geometry.is_transposed:
            at, rest = divmod(result + padding - tap * dilation, stride)
        return None if rest or (skips_padding and not 0 <= at < size) else at

    links = [
        [(tap, at) for tap in range(geometry.kernel[axis]) if (at := met(result, tap)) is not None]
        for result in range(results)
    ]
    used = {at for each in links for _, at in each} or {0}
    first = min(used)
    step = math.gcd(*(at - first for at in used)) or 1
    advance = results // stride if geometry.is_transposed else results * stride
    span = Span(first, (max(used) - first) // step + 1, step, advance)
    return _Axis(span, [tuple((tap, (at - first) // step) for tap, at in each) for each in links])


@record
class _Cut:
    banding: Banding
    down: _Axis
    across: _Axis
    skips_padding: bool

    @classmethod
    def of(cls, geometry: Geometry, banding: Banding, skips_padding: bool) -> "_Cut":
        down = _axis(geometry, 0, banding.rows, skips_padding)
        return cls(
            banding, down, _axis(geometry, 1, banding.tensor[3], skips_padding), skips_padding
        )

    @property
    def staged_pixels(self) -> int:
        return self.banding.images * self.down.span.extent * self.across.span.extent

    def products(self, tiles: Pair) -> int:
        """The (result, tap) pairs that one band computes, counting the spare rows of tiles."""
        return sum(
            sum(tile_heights(self.banding.images * len(rows) * len(columns), tiles))
            * len(down)
            * len(across)
            for down, rows in self.down.patterns().items()
            for across, columns in self.across.patterns().items()
        )


#: Those of the source and the result.
_Windows = tuple[Window, Window]
_Build = Callable[[Geometry, _Cut, int, int, _Windows], Product]


def _choose_cut(geometry: Geometry) -> _Cut:
    batch, channels, height, width = geometry.result
    density = geometry.source[2] * geometry.source[3] / (height * width)
    staged = geometry.packing.size if geometry.packing else geometry.source[1]
    footprint = staged * min(density, geometry.taps) + channels
    least = _LEAST_PIXELS_FOR_LARGE_FILTERS if geometry.has_large_filters else _LEAST_PIXELS
    if geometry.has_large_filters and geometry.stages_by_panel:
        least *= 2  # their gradient is written as well as read
    # A band stages the rows around it too, so a thin one would read its source several times.
    pixels = max(
        _BAND_FLOATS / footprint, least, width * 2 * (geometry.kernel[0] - 1) / density**0.5
    )
    pixels = geometry.shared_out(pixels, least / 2)
    row_multiple = geometry.op.stride[0] if geometry.is_transposed else 1
    banding = Banding.of(geometry.result, pixels, row_multiple, geometry.threads)
    cuts = [_Cut.of(geometry, banding, skips_padding=False)]
    if geometry.taps > 1 and height * width <= _SMALL_MAP and not geometry.is_lanewise:
        # Pixels at one edge or corner share a tile only across images.
        tall = geometry.tiles[0]
        images = [
            count
            for count in {banding.images, tall, 2 * tall}
            if count == banding.images or count * height * width * footprint <= 3 * _BAND_FLOATS
        ]
        whole = [
            Banding(geometry.result, min(max(n, banding.images), batch), height) for n in images
        ]
        cuts += [_Cut.of(geometry, each, skips_padding=True) for each in whole]

    def cost(cut: _Cut) -> float:
        products = cut.products(geometry.tiles) * cut.banding.count
        return products * (1.1 if cut.skips_padding else 1)

    return min(cuts, key=cost)


def direct_scheme(geometry: Geometry) -> Scheme:
    op = geometry.op
    if geometry.taps == 1 and (op.stride, op.padding) == ((1, 1), (0, 0)):
        # Every pixel stands alone, so bands need not follow the rows of an image.
        pixels = math.prod(geometry.result) // geometry.result[1]
        source, result = (pixels, geometry.source[1], 1, 1), (pixels, geometry.result[1], 1, 1)
        geometry = replace(geometry, op=Convolve(groups=op.groups), source=source, result=result)

    cut, scratch = _choose_cut(geometry), Region(LIST_FLOATS)
    banding, channels = cut.banding, geometry.source[1]
    # With no gaps between few channels, the taps of a filter's row make one run.
    is_packed = channels < 2 * LANES and not geometry.is_lanewise
    pitch = channels if is_packed else scratch_pitch(channels)
    if geometry.packing:
        pitch = scratch_pitch(geometry.packing.size)
    if geometry.stages_by_panel and not is_packed:
        pitch = LANES
    source_window = banding.window(geometry.source, cut.down.span, cut.across.span, pitch, scratch)
    # A group's last panel is stored whole, so it may reach past the last channel.
    result_pitch = scratch_pitch(int(geometry.panels[-1, 2]) + LANES)
    if geometry.stages_by_panel:
        result_pitch = LANES
    columns = Span(0, geometry.result[3])
    result_window = banding.window(
        geometry.result, banding.own_rows, columns, result_pitch, scratch
    )

    a_steps, spread = (pitch, 1), geometry.inputs if geometry.is_lanewise else 0
    if spread:
        a_steps = (pitch, pitch) if spread == 1 else (spread * LANES, LANES)
    copies = scratch.take(cut.staged_pixels * spread * LANES if spread > 1 else 0)
    terms = min(aligned(banding.images * banding.rows * columns.extent), MOST_STEPS * LANES)
    copies_panels = geometry.is_paired and is_on_amx(geometry.numbers)
    copied_panels = scratch.take(terms * len(geometry.panels) * LANES if copies_panels else 0)

    def side(build: _Build, spread_pixels: int) -> Side:
        product = replace(
            build(geometry, cut, *a_steps, (source_window, result_window)),
            spread=spread,
            spread_pixels=spread_pixels,
            spread_pitch=pitch,
            spread_scratch=copies,
            copied_panels=copied_panels,
        )
        return Side(product, as_one_run(result_window), Planes(scratch=result_window.scratch))

    gathering = side(_weight_gradient_product, cut.staged_pixels) if geometry.gathers else None
    # After a weight gradient, the pixels are spread already.
    unspread = 0 if gathering else cut.staged_pixels
    steps = geometry.inputs / (1 + geometry.is_paired)
    if geometry.packing:
        steps = geometry.depth + _SCALING
    if is_on_amx(geometry.numbers):
        steps /= _AMX_SPEEDUP
    return Scheme(
        name={0: "direct", 1: "depthwise"}.get(spread, "lanewise"),
        banding=banding,
        source=as_one_run(source_window),
        planes=Planes(scratch=source_window.scratch),
        results=side(_result_product, unspread) if geometry.emits else None,
        gathering=gathering,
        scratch=scratch.size,
        staging_cost=cut.staged_pixels * geometry.inputs * (1 if geometry.is_narrow else 0.5),
        panel_cost=cut.products(geometry.tiles) * steps * (geometry.emits + geometry.gathers),
    )


def _result_product(
    geometry: Geometry, cut: _Cut, pitch: int, channel_step: int, windows: _Windows
) -> Product:
    """Rows are pixels of the result, and terms are taps and channels."""
    images, width, result_pitch = range(cut.banding.images), geometry.result[3], windows[1].pitch
    row_pitch, tap_pitch = cut.across.span.extent * pitch, geometry.depth * LANES
    packing = geometry.packing
    channels = word_offsets(packing) if packing else range(geometry.inputs)
    blocks = [
        Block(
            a_rows=grid(
                (images, cut.down.span.extent * row_pitch),
                ((at for _, at in rows), row_pitch),
                ((at for _, at in columns), pitch),
            ),
            c_rows=grid(
                (images, cut.banding.rows * width * result_pitch),
                ((y for y, _ in rows), width * result_pitch),
                ((x for x, _ in columns), result_pitch),
            ),
            a_terms=grid(
                ((at for _, at in down), row_pitch),
                ((at for _, at in across), pitch),
                (channels, channel_step),
            ),
            b_terms=grid(
                ((tap for tap, _ in down), geometry.kernel[1] * tap_pitch),
                ((tap for tap, _ in across), tap_pitch),
                (channels, LANES),
            ),
        )
        for down, rows in cut.down.patterns().items()
        for across, columns in cut.across.patterns().items()
    ]
    panels = geometry.panel_offsets(geometry.taps * tap_pitch, gathers=False)
    # A pass ends where its sums are scaled. AMX ignores bfloat16's scale, which is 1.
    is_unscaled = geometry.numbers == BFLOAT16 and is_on_amx(BFLOAT16)
    depth = packing.words if packing and not is_unscaled else PASS_DEPTH
    return build_product(blocks, channel_step, LANES, panels, depth, geometry.numbers)


def _weight_gradient_product(
    geometry: Geometry, cut: _Cut, pitch: int, channel_step: int, windows: _Windows
) -> Product:
    """Rows are taps and channels, and terms are pixels. Taps with the same ones share a block."""
    images, width, result_pitch = range(cut.banding.images), geometry.result[3], windows[1].pitch
    row_pitch, tap_pitch = cut.across.span.extent * pitch, geometry.depth * LANES
    sharing = defaultdict(list)
    for tap, (i, j) in enumerate(np.ndindex(*geometry.kernel)):
        (ys, rows), (xs, columns) = cut.down.met_by(i), cut.across.met_by(j)
        corner = rows[0] * row_pitch + columns[0] * pitch if rows and columns else 0
        sharing[tuple(ys), tuple(xs)].append((tap, corner))

    # A stride spreads out the positions in x, which is the result of a transposed product.
    strides = [(1, step) if geometry.is_transposed else (step, 1) for step in geometry.op.stride]
    a_pitches = [
        cut.down.span.extent * row_pitch,
        strides[0][0] // cut.down.span.step * row_pitch,
        strides[1][0] // cut.across.span.step * pitch,
    ]
    b_pitches = [cut.banding.rows * width * result_pitch, width * result_pitch, result_pitch]
    # Runs go along a row, or from image to image where that is longer.
    order = [1, 2, 0] if len(images) > width else [0, 1, 2]
    channels, blocks = range(geometry.inputs), []
    staged = [each // LANES * LANES * windows[0].stretch + each % LANES for each in channels]
    for (down, across), taps in sharing.items():
        results = [images, down, across]
        steps = [range(len(each)) for each in results]
        blocks.append(
            Block(
                a_rows=grid(((corner for _, corner in taps), 1), (staged, channel_step)),
                c_rows=grid(((tap for tap, _ in taps), tap_pitch), (channels, LANES)),
                a_terms=grid(*((steps[axis], a_pitches[axis]) for axis in order)),
                b_terms=grid(*((results[axis], b_pitches[axis]) for axis in order)),
            )
        )
    panels = geometry.panel_offsets(geometry.taps * tap_pitch, windows[1].stretch, gathers=True)
    is_deep = geometry.has_large_filters or is_on_amx(geometry.numbers)
    depth = PASS_DEPTH if is_deep else SHORT_PASS_DEPTH
    b_step = result_pitch * strides[1][1] if order[-1] == 2 else b_pitches[0]
    return build_product(blocks, a_pitches[order[-1]], b_step, panels, depth, geometry.numbers)
