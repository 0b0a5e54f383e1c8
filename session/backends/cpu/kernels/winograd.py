"""The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5): 36 multiplications for 144 or 100.

    y = A' [(G g G') * (B' d B)] A
    dg = G' [(A dy A') * (B' d B)] G
    dd = B [(G g G') * (A dy A')] B'

for a 6x6 patch d, a filter g and a tile y (Lavin and Gray, 2016). Both sizes use the points 0, 1,
-1, 2, -2 and infinity, so they share B. A and G evaluate a polynomial at those points, and G also
scales the values. A *side* applies one matrix to a column of vectors, and `_two_sided` applies it
down and then across.
"""

from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import Window, fill
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import fma, load, local_vectors, splat, store
from session.backends.cpu.native.structs import Floats, Struct

PATCH, PLANES = 6, 36
#: The side of a tile, for each side of filter.
TILES = {3: 4, 5: 2}
#: What the values at 0, at 1 and -1, and at 2 and -2 are multiplied by.
_A_SCALES, _G_SCALES = (1.0, 1.0, 1.0), (1 / 4, -1 / 6, 1 / 24)

_Side = Callable[[Floats, int, Floats, int], None]
_TwoSided = Callable[[Floats, int, int, Floats, int, int], None]


@inlined
def _patch(x: Floats, step: int, y: Floats, out: int) -> None:
    """B' d."""
    d1, d2, d3, d4 = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    minus_four, u, v = splat(-4), d4 - d2, d3 - d1
    p, q = fma(minus_four, d2, d4), fma(minus_four, d1, d3)
    store(y, 0, fma(minus_four, d2 - load(x, 0), u))
    store(y, out, p + q)
    store(y, 2 * out, p - q)
    store(y, 3 * out, fma(splat(2), v, u))
    store(y, 4 * out, fma(splat(-2), v, u))
    store(y, 5 * out, fma(minus_four, v, load(x, 5 * step) - d3))


@inlined
def _patch_gradient(x: Floats, step: int, y: Floats, out: int) -> None:
    """B m."""
    m1, m2, m3, m4 = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    m0, m5, p, q, u, v = load(x, 0), load(x, 5 * step), m1 + m2, m1 - m2, m3 + m4, m3 - m4
    store(y, 0, splat(4) * m0)
    store(y, out, fma(splat(4), m5 - q, splat(-2) * v))
    store(y, 2 * out, fma(splat(-5), m0, splat(-4) * p - u))
    store(y, 3 * out, fma(splat(-5), m5, fma(splat(2), v, q)))
    store(y, 4 * out, m0 + p + u)
    store(y, 5 * out, m5)


def _two_sided(side: _Side, inputs: int, outputs: int) -> _TwoSided:
    def transform(x: Floats, down: int, across: int, y: Floats, y_down: int, y_across: int) -> None:
        halfway = local_vectors()
        for column in range(inputs):
            side(x + column * across, down, halfway + column * LANES, PATCH * LANES)
        for row in range(outputs):
            side(halfway + row * PATCH * LANES, LANES, y + row * y_down, y_across)

    return compiled(named(transform, side.__name__, inputs, outputs))


def _to_points(size: int, scales: tuple[float, float, float]) -> _TwoSided:
    """A or G, for a tile or a filter of this size."""
    at_zero, at_one, at_two = scales

    def to_points(x: Floats, step: int, y: Floats, out: int) -> None:
        p = u = load(x, 0)
        q = v = load(x, step)
        for power in range(2, size):
            term = load(x, power * step)
            if power % 2 == 0:
                p, u = p + term, fma(splat(1 << power), term, u)
            else:
                q, v = q + term, fma(splat(1 << power - 1), term, v)
        store(y, 0, splat(at_zero) * load(x, 0))
        store(y, out, splat(at_one) * (p + q))
        store(y, 2 * out, splat(at_one) * (p - q))
        store(y, 3 * out, fma(splat(2 * at_two), v, splat(at_two) * u))
        store(y, 4 * out, fma(splat(-2 * at_two), v, splat(at_two) * u))
        store(y, 5 * out, load(x, (size - 1) * step))

    return _two_sided(inlined(named(to_points, size)), size, PATCH)


def _from_points(size: int, scales: tuple[float, float, float]) -> _TwoSided:
    """A' or G'."""
    at_zero, at_one, at_two = scales

    def from_points(x: Floats, step: int, y: Floats, out: int) -> None:
        m1, m2, m3, m4 = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
        p, q, u, v = splat(at_one) * (m1 + m2), splat(at_one) * (m1 - m2), m3 + m4, m3 - m4
        for power in range(size):
            factor = splat(at_two * (1 << power))
            term = fma(factor, v, q) if power % 2 else fma(factor, u, p)
            if power == 0:
                term = fma(splat(at_zero), load(x, 0), term)
            if power == size - 1:
                term += load(x, 5 * step)
            store(y, power * out, term)

    return _two_sided(inlined(named(from_points, size)), PATCH, size)


_patches, _patch_gradients = (_two_sided(side, PATCH, PATCH) for side in (_patch, _patch_gradient))
_results_4, _results_2 = (_from_points(tile, _A_SCALES) for tile in TILES.values())
_gradients_4, _gradients_2 = (_to_points(tile, _A_SCALES) for tile in TILES.values())
transform_filter_3, transform_filter_5 = (_to_points(size, _G_SCALES) for size in TILES)
gather_filter_3, gather_filter_5 = (_from_points(size, _G_SCALES) for size in TILES)

#: What planes are made from, or turn into.
PATCHES, RESULT_GRADIENTS, RESULTS, PATCH_GRADIENTS = range(4)


class Planes(Struct):
    """A band's transformed tiles: 36 matrices, `stride` apart, with a row a tile.

    For the direct algorithm there is one, which is the band itself.
    """

    kind: int = PATCHES
    tile: int = 0
    images: int = 0
    down: int = 0
    across: int = 0
    scratch: int = 0
    pitch: int = 0
    stride: int = 0
    #: Where the band's first tile or patch starts in scratch.
    corner: int = 0


@inlined
def _add_patch_gradient(tile: Floats, stride: int, pixels: Floats, down: int, across: int) -> None:
    patch = local_vectors()
    _patch_gradients(tile, PATCH * stride, stride, patch, PATCH * LANES, LANES)
    for y in range(PATCH):
        for x in range(PATCH):
            at = y * down + x * across
            store(pixels, at, load(pixels, at) + load(patch, (y * PATCH + x) * LANES))


@compiled
def transform_band(
    window: Window, planes: Planes, first: Floats, channels: tuple[int, int], scratch: Floats
) -> None:
    """Transforms a band into its planes, which start at `first`, or its planes into the band."""
    kind, size, stride = planes.kind, planes.tile, planes.stride
    row, down, across = first, window.row_pitch, window.pitch
    if kind == PATCH_GRADIENTS:
        fill(scratch + planes.corner, planes.images * window.image_pitch, 0.0)
    for image in range(planes.images):
        for y in range(planes.down):
            for x in range(planes.across):
                corner = planes.corner + image * window.image_pitch + size * (y * down + x * across)
                for channel in range(channels[0], channels[1], LANES):
                    pixels, tile = scratch + (corner + channel), row + channel
                    inward = (pixels, down, across, tile, PATCH * stride, stride)
                    outward = (tile, PATCH * stride, stride, pixels, down, across)
                    if kind == PATCHES:
                        _patches(*inward)
                    elif kind == RESULT_GRADIENTS:
                        _gradients_4(*inward) if size == 4 else _gradients_2(*inward)
                    elif kind == RESULTS:
                        _results_4(*outward) if size == 4 else _results_2(*outward)
                    else:
                        _add_patch_gradient(tile, stride, pixels, down, across)
                row = row + planes.pitch
