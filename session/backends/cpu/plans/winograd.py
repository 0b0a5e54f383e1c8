"""Winograd's algorithm for 3x3 and 5x5 convolutions of stride 1, and both of their gradients."""

import math
from dataclasses import replace

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import winograd as native
from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.kernels.prefetch import LIST_FLOATS
from session.backends.cpu.kernels.winograd import PATCH, PLANES, TILES, Planes
from session.backends.cpu.plans.bands import Banding, Maps, Span, scratch_pitch
from session.backends.cpu.plans.geometry import Geometry, Scheme, Side
from session.backends.cpu.plans.operands import Region
from session.backends.cpu.plans.product import Block, build_product, grid, tile_heights

#: The cycles that it takes to transform one vector of channels of one tile.
_TRANSFORM_COST = 150
#: The planes of many groups overflow the cache, and each group's product is too brief to hide that.
_GROUPED_TRANSFORM_COST = 600
_LEAST_TILES = 6
#: The transform into planes that goes with each transform out of them.
_ADJOINTS = {native.RESULTS: native.RESULT_GRADIENTS, native.PATCH_GRADIENTS: native.PATCHES}


def winograd_schemes(geometry: Geometry) -> list[Scheme]:
    """The ways in which it can compute the geometry, which may be none."""
    op, size = geometry.op, geometry.kernel[0]
    channels = (geometry.source[1], geometry.result[1])
    if (
        size not in TILES
        or (geometry.kernel, op.stride, op.dilation) != ((size, size), (1, 1), (1, 1))
        or geometry.is_lanewise
        or geometry.is_narrow
        or (op.groups > 1 and any(count // op.groups % LANES for count in channels))
    ):
        return []
    schemes, tile = [_tiling_result(geometry, TILES[size])], TILES[size]
    # Patches overlap, so only a band of whole images can add them up by itself.
    tiles = math.prod(_tile_counts(geometry.source, tile))
    has_fewer = tiles < math.prod(_tile_counts(geometry.result, tile))
    if geometry.is_transposed and has_fewer and tiles <= 4 * _tiles_wanted(geometry):
        schemes.append(_tiling_source(geometry, tile))
    return schemes


def _tile_counts(tensor: Maps, tile: int) -> tuple[int, int]:
    return math.ceil(tensor[2] / tile), math.ceil(tensor[3] / tile)


def _tiles_wanted(geometry: Geometry) -> int:
    """Few enough to stay in the cache, and enough to pay for reading the filters once a band."""
    plane = geometry.filter_size // geometry.taps
    wanted = 16 if plane <= 32 * 32 else 24 if plane <= 64 * 64 else 48
    return min(2 * wanted, 48) if geometry.gathers else wanted


def _window(banding: Banding, tensor: Maps, rows: Span, columns: Span, scratch: Region) -> Window:
    return banding.window(tensor, rows, columns, scratch_pitch(tensor[1]), scratch)


def _planes(kind: int, tile: int, counts: tuple[int, int], band: Window, scratch: Region) -> Planes:
    stride = scratch_pitch(band.images * math.prod(counts) * band.pitch)
    return Planes(
        kind=kind,
        tile=tile,
        images=band.images,
        down=counts[0],
        across=counts[1],
        scratch=scratch.take(PLANES * stride),
        pitch=band.pitch,
        stride=stride,
        corner=band.scratch,
    )


def _tiling_result(geometry: Geometry, tile: int) -> Scheme:
    """Each tile of the result goes with a patch of the source."""
    down, across = _tile_counts(geometry.result, tile)
    pixels_per_tile = math.prod(geometry.result[2:]) / (down * across)
    wanted, least = _tiles_wanted(geometry) * pixels_per_tile, _LEAST_TILES * pixels_per_tile
    pixels = geometry.shared_out(wanted, least)
    banding = Banding.of(geometry.result, pixels, tile, geometry.threads)
    down, halo, scratch = math.ceil(banding.rows / tile), PATCH - tile, Region(LIST_FLOATS)

    # The input's gradient is a convolution of dy with the flipped filters.
    top, left = (halo - pad if geometry.is_transposed else pad for pad in geometry.op.padding)
    rows, columns = (
        Span(-top, down * tile + halo, 1, banding.rows),
        Span(-left, across * tile + halo),
    )
    source = _window(banding, geometry.source, rows, columns, scratch)
    rows, columns = replace(banding.own_rows, extent=down * tile), Span(0, across * tile)
    result = _window(banding, geometry.result, rows, columns, scratch)

    inputs = _planes(native.PATCHES, tile, (down, across), source, scratch)
    outputs = _planes(native.RESULTS, tile, (down, across), result, scratch)
    return _scheme(geometry, banding, (source, result, result), (inputs, outputs), scratch)


def _tiling_source(geometry: Geometry, tile: int) -> Scheme:
    """Each tile of dy adds to a patch of dx. With little padding, dy is the smaller of the two."""
    down, across = counts = _tile_counts(geometry.source, tile)
    images = max(_tiles_wanted(geometry) / (down * across), 1)
    pixels = images * math.prod(geometry.result[2:])
    banding = Banding.of(geometry.result, pixels, threads=geometry.threads)
    (top, left), halo, scratch = geometry.op.padding, PATCH - tile, Region(LIST_FLOATS)

    rows, columns = Span(0, down * tile), Span(0, across * tile)
    source = _window(banding, geometry.source, rows, columns, scratch)
    rows, columns = Span(-top, down * tile + halo), Span(-left, across * tile + halo)
    padded = _window(banding, geometry.result, rows, columns, scratch)
    inputs = _planes(native.RESULT_GRADIENTS, tile, counts, source, scratch)
    outputs = _planes(native.PATCH_GRADIENTS, tile, counts, padded, scratch)
    windows = (source, banding.inside(padded), padded)
    return _scheme(geometry, banding, windows, (inputs, outputs), scratch)


def _scheme(
    geometry: Geometry,
    banding: Banding,
    windows: tuple[Window, Window, Window],
    planes: tuple[Planes, Planes],
    scratch: Region,
) -> Scheme:
    """The windows are the source's, the result's and that of a weight gradient's other factor."""
    (source, result, other), (inputs, outputs) = windows, planes
    tiles = inputs.images * inputs.down * inputs.across
    source_rows, result_rows = (grid((range(tiles), each.pitch)) for each in planes)
    channels, filter_rows = grid((range(geometry.inputs), 1)), grid((range(geometry.inputs), LANES))
    results = gathering = None
    panel_cost = 0
    if geometry.emits:
        block = Block(source_rows, result_rows, channels, filter_rows)
        panels = geometry.panel_offsets(geometry.depth * LANES, gathers=False)
        results = Side(build_product([block], 1, LANES, panels), result, outputs)
        panel_cost += _panel_cost(geometry, block, tiles)
    if geometry.gathers:
        block = Block(channels, filter_rows, source_rows, result_rows)
        panels = geometry.panel_offsets(geometry.depth * LANES, gathers=True)
        product = build_product([block], inputs.pitch, outputs.pitch, panels)
        gathering = Side(product, other, replace(outputs, kind=_ADJOINTS[outputs.kind]))
        panel_cost += _panel_cost(geometry, block, tiles)
    return Scheme(
        name="winograd",
        banding=banding,
        source=source,
        planes=inputs,
        results=results,
        gathering=gathering,
        scratch=scratch.size,
        staging_cost=tiles * math.ceil(geometry.inputs / LANES) * 1.5 * _transform_cost(geometry),
        panel_cost=panel_cost,
        filter_stride=scratch_pitch(geometry.filter_size // geometry.taps),
    )


def _panel_cost(geometry: Geometry, block: Block, tiles: int) -> int:
    products = sum(tile_heights(len(block.a_rows), geometry.tiles)) * len(block.a_terms)
    return PLANES * products + tiles * _transform_cost(geometry)


def _transform_cost(geometry: Geometry) -> int:
    return _TRANSFORM_COST if geometry.op.groups == 1 else _GROUPED_TRANSFORM_COST
