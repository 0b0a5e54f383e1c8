"""Winograd's algorithm for 3x3 convolutions of stride 1, and both of their gradients."""

import math
from dataclasses import replace

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.prefetch import LIST_FLOATS
from session.backends.cpu.kernels.winograd import PATCH, PLANES, TILE, Planes
from session.backends.cpu.plans.bands import Banding, Span, scratch_pitch
from session.backends.cpu.plans.geometry import Geometry, Scheme
from session.backends.cpu.plans.operands import Region
from session.backends.cpu.plans.product import Block, build_product, grid, tile_heights

#: The cycles that it takes to transform one vector of channels of one tile.
_TRANSFORM_COST = 150


def suits_winograd(geometry: Geometry) -> bool:
    op, channels = geometry.op, (geometry.source[1], geometry.result[1])
    has_whole_panels = all(count // op.groups % LANES == 0 for count in channels)
    return (
        (geometry.kernel, op.stride, op.dilation) == ((3, 3), (1, 1), (1, 1))
        and not geometry.is_lanewise
        and (op.groups == 1 or has_whole_panels)
    )


def _tiles_wanted(geometry: Geometry) -> int:
    """Few enough to stay in the cache, and enough to pay for reading the filters once a band."""
    plane = geometry.filter_size // geometry.taps
    wanted = 16 if plane <= 32 * 32 else 24 if plane <= 64 * 64 else 48
    return 2 * wanted if geometry.direction == "weight gradient" else wanted


def winograd_scheme(geometry: Geometry) -> Scheme:
    _, _, height, width = geometry.result
    across = math.ceil(width / TILE)
    pixels_per_tile = height * width / (math.ceil(height / TILE) * across)
    banding = Banding.of(geometry.result, _tiles_wanted(geometry) * pixels_per_tile, TILE)
    down = math.ceil(banding.rows / TILE)
    tiles = banding.images * down * across
    scratch = Region(LIST_FLOATS)
    source_pitch, result_pitch = (
        scratch_pitch(geometry.source[1]),
        scratch_pitch(geometry.result[1]),
    )

    # The input's gradient is a convolution of dy with the flipped filters.
    top, left = (2 - pad if geometry.is_transposed else pad for pad in geometry.op.padding)
    rows = Span(-top, down * TILE + PATCH - TILE, advance=banding.rows)
    columns = Span(-left, across * TILE + PATCH - TILE)
    source = banding.window(geometry.source, rows, columns, source_pitch, scratch)
    rows, columns = replace(banding.own_rows, extent=down * TILE), Span(0, across * TILE)
    result = banding.window(geometry.result, rows, columns, result_pitch, scratch)

    def planes(pitch: int) -> Planes:
        stride = scratch_pitch(tiles * pitch)
        return Planes(
            images=banding.images,
            down=down,
            across=across,
            scratch=scratch.take(PLANES * stride),
            pitch=pitch,
            stride=stride,
        )

    inputs, outputs = planes(source_pitch), planes(result_pitch)
    source_rows, result_rows = (
        grid((range(tiles), source_pitch)),
        grid((range(tiles), result_pitch)),
    )
    channels, filter_rows = grid((range(geometry.inputs), 1)), grid((range(geometry.inputs), LANES))
    panels = geometry.panel_offsets(geometry.depth * LANES)
    if geometry.direction == "weight gradient":
        block = Block(channels, filter_rows, source_rows, result_rows)
        product = build_product([block], source_pitch, result_pitch, panels)
    else:
        block = Block(source_rows, result_rows, channels, filter_rows)
        product = build_product([block], 1, LANES, panels)
    products = sum(tile_heights(len(block.a_rows))) * len(block.a_terms)
    return Scheme(
        name="winograd",
        banding=banding,
        source=source,
        result=result,
        product=product,
        scratch=scratch.size,
        staging_cost=tiles * math.ceil(geometry.inputs / LANES) * 1.5 * _TRANSFORM_COST,
        panel_cost=PLANES * products + tiles * _TRANSFORM_COST,
        inputs=inputs,
        outputs=outputs,
        filter_stride=scratch_pitch(geometry.filter_size // geometry.taps),
    )
