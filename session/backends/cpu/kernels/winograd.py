"""The transforms of Winograd's F(4x4, 3x3), which needs 36 multiplications in place of 144.

    y = A' [(G g G') * (B' d B)] A        dg = G' [(A dy A') * (B' d B)] G

for a 6x6 patch d, a 3x3 filter g and a 4x4 tile y (Lavin and Gray, 2016). Each function here
applies one matrix to a column of vectors. `_two_sided` applies it down and then across.
"""

from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import fma, load, local_vectors, splat, store
from session.backends.cpu.native.structs import Floats, Struct

TILE, PATCH, PLANES = 4, 6, 36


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
def _result(x: Floats, step: int, y: Floats, out: int) -> None:
    """A' m."""
    m1, m2, m3, m4 = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    p, q, u, v = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    store(y, 0, load(x, 0) + p + u)
    store(y, out, fma(splat(2), v, q))
    store(y, 2 * out, fma(splat(4), u, p))
    store(y, 3 * out, fma(splat(8), v, q) + load(x, 5 * step))


@inlined
def _result_gradient(x: Floats, step: int, y: Floats, out: int) -> None:
    """A dy."""
    y0, y1, y2, y3 = load(x, 0), load(x, step), load(x, 2 * step), load(x, 3 * step)
    p, q, u, v = y0 + y2, y1 + y3, fma(splat(4), y2, y0), fma(splat(4), y3, y1)
    store(y, 0, y0)
    store(y, out, p + q)
    store(y, 2 * out, p - q)
    store(y, 3 * out, fma(splat(2), v, u))
    store(y, 4 * out, fma(splat(-2), v, u))
    store(y, 5 * out, y3)


@inlined
def _filter(x: Floats, step: int, y: Floats, out: int) -> None:
    """G g."""
    g0, g1, g2 = load(x, 0), load(x, step), load(x, 2 * step)
    p, u = g0 + g2, fma(splat(1 / 24), g0, splat(1 / 6) * g2)
    store(y, 0, splat(1 / 4) * g0)
    store(y, out, splat(-1 / 6) * (p + g1))
    store(y, 2 * out, splat(-1 / 6) * (p - g1))
    store(y, 3 * out, fma(splat(1 / 12), g1, u))
    store(y, 4 * out, fma(splat(-1 / 12), g1, u))
    store(y, 5 * out, g2)


@inlined
def _filter_gradient(x: Floats, step: int, y: Floats, out: int) -> None:
    """G' du."""
    u1, u2, u3, u4 = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    p, q = u1 + u2, u3 + u4
    store(y, 0, fma(splat(1 / 4), load(x, 0), fma(splat(1 / 24), q, splat(-1 / 6) * p)))
    store(y, out, fma(splat(1 / 12), u3 - u4, splat(1 / 6) * (u2 - u1)))
    store(y, 2 * out, fma(splat(1 / 6), q - p, load(x, 5 * step)))


_TwoSided = Callable[[Floats, int, int, Floats, int, int], None]


def _two_sided(
    one_sided: Callable[[Floats, int, Floats, int], None], inputs: int, outputs: int
) -> _TwoSided:
    def transform(x: Floats, down: int, across: int, y: Floats, y_down: int, y_across: int) -> None:
        halfway = local_vectors()
        for column in range(inputs):
            one_sided(x + column * across, down, halfway + column * LANES, PATCH * LANES)
        for row in range(outputs):
            one_sided(halfway + row * PATCH * LANES, LANES, y + row * y_down, y_across)

    return compiled(named(transform, one_sided.__name__))


transform_patch = _two_sided(_patch, 6, 6)
transform_result = _two_sided(_result, 6, 4)
transform_result_gradient = _two_sided(_result_gradient, 4, 6)
transform_filter = _two_sided(_filter, 3, 6)
transform_filter_gradient = _two_sided(_filter_gradient, 6, 3)

PATCHES, RESULTS, RESULT_GRADIENTS = range(3)


class Planes(Struct):
    """A band's transformed tiles in scratch: 36 matrices, `stride` apart, with a row a tile."""

    images: int = 0
    down: int = 0
    across: int = 0
    scratch: int = 0
    pitch: int = 0
    stride: int = 0


@compiled
def transform_band(
    kind: int, window: Window, planes: Planes, channels: tuple[int, int], scratch: Floats
) -> None:
    """Transforms a band into its planes or, for `RESULTS`, its planes into the band."""
    row, down, across, stride = (
        scratch + planes.scratch,
        window.row_pitch,
        window.pitch,
        planes.stride,
    )
    for image in range(planes.images):
        for y in range(planes.down):
            for x in range(planes.across):
                corner = (
                    window.scratch + image * window.image_pitch + TILE * (y * down + x * across)
                )
                for channel in range(channels[0], channels[1], LANES):
                    pixels, tile = scratch + (corner + channel), row + channel
                    if kind == PATCHES:
                        transform_patch(pixels, down, across, tile, PATCH * stride, stride)
                    elif kind == RESULTS:
                        transform_result(tile, PATCH * stride, stride, pixels, down, across)
                    else:
                        transform_result_gradient(
                            pixels, down, across, tile, PATCH * stride, stride
                        )
                row = row + planes.pitch
