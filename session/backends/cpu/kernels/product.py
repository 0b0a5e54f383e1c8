"""The one matrix product behind every convolution, dense layer and gradient of them.

    c[c_row] (+)= the sum over k of a[a_row + a_k] * b[b_k]

Each b[...] and c[...] is a vector of `LANES` output channels, a *panel*. Tables give the rows and
the runs of k, so the product knows nothing of strides, padding or which gradient it computes.
A tile keeps the sums of a few rows in registers, and loads each vector of b once for all of them.

Narrow groups are *lanewise*: a[...] is a vector too, and lane i of copy m of a pixel is its channel
i ^ m. A group of `spread` channels is then `spread` depthwise products, and no lane is wasted.
"""

from collections.abc import Callable

from session.backends.cpu.host import LANES, tile_heights
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import (
    Vec,
    fma,
    load,
    local_vectors,
    splat,
    splat_at,
    store,
    swap_fours,
    swap_ones,
    swap_twos,
)
from session.backends.cpu.native.structs import Floats, Ints, Struct

TALL, SHORT = tile_heights()
#: The columns of a tile's entry. Its rows of a, then of c, follow, with room for `TALL` of each.
HEIGHT, FIRST_RUN, LAST_RUN, CONTINUES, A_ROWS = range(5)
C_ROWS = A_ROWS + TALL
ENTRY = C_ROWS + TALL


class Product(Struct):
    tiles: Ints
    tile_count: int
    #: (first a_k, first b_k, length) for each run; within one, k moves by the two steps.
    runs: Ints
    a_step: int
    b_step: int
    #: What each panel adds to the offsets in a, b and c.
    panels: Ints
    #: The width of narrow groups, or 0; the pixels of a to spread, their pitch, and where to.
    spread: int = 0
    spread_pixels: int = 0
    spread_pitch: int = 0
    spread_scratch: int = 0


_Tile = Callable[[Product, Ints, Floats, Floats, Floats, bool], None]


def _tile(height: int, is_lanewise: bool) -> _Tile:
    """The height is a constant of the code, so that LLVM unrolls the rows into registers."""

    def tile(product: Product, entry: Ints, a: Floats, b: Floats, c: Floats, adds: bool) -> None:
        sums, runs, a_step, b_step = local_vectors(), product.runs, product.a_step, product.b_step
        if adds or entry[CONTINUES]:
            for row in range(height):
                store(sums, row * LANES, load(c, entry[C_ROWS + row]))
        else:
            for row in range(height):
                store(sums, row * LANES, splat(0))
        for run in range(entry[FIRST_RUN], entry[LAST_RUN]):
            i, j = 1 * runs[3 * run], 1 * runs[3 * run + 1]
            for _ in range(runs[3 * run + 2]):
                factor = load(b, j)
                for row in range(height):
                    line = a + entry[A_ROWS + row]
                    value = load(line, i) if is_lanewise else splat_at(line, i)
                    store(sums, row * LANES, fma(value, factor, load(sums, row * LANES)))
                i += a_step
                j += b_step
        for row in range(height):
            store(c, entry[C_ROWS + row], load(sums, row * LANES))

    # Compiled code is linked by name, so each of these needs its own.
    tile.__qualname__ = f"tile_{height}_{is_lanewise}"
    return inlined(tile)


_tall, _short = _tile(TALL, False), _tile(SHORT, False)
_tall_lanewise, _short_lanewise = _tile(TALL, True), _tile(SHORT, True)


@compiled
def _panel(product: Product, a: Floats, b: Floats, c: Floats, adds: bool) -> None:
    for index in range(product.tile_count):
        entry = product.tiles + index * ENTRY
        if entry[HEIGHT] == TALL:
            _tall(product, entry, a, b, c, adds)
        else:
            _short(product, entry, a, b, c, adds)


@compiled
def _lanewise_panel(product: Product, a: Floats, b: Floats, c: Floats, adds: bool) -> None:
    for index in range(product.tile_count):
        entry = product.tiles + index * ENTRY
        if entry[HEIGHT] == TALL:
            _tall_lanewise(product, entry, a, b, c, adds)
        else:
            _short_lanewise(product, entry, a, b, c, adds)


@inlined
def swapped(x: Vec, bits: int) -> Vec:
    """Lane i takes lane i ^ bits, for bits below 8."""
    x = swap_ones(x) if bits & 1 else x
    x = swap_twos(x) if bits & 2 else x
    return swap_fours(x) if bits & 4 else x


@compiled
def _spread(product: Product, a: Floats, copies: Floats) -> None:
    width, pitch = product.spread, product.spread_pitch
    for pixel in range(product.spread_pixels):
        x = load(a, pixel * pitch)
        for bits in range(8):
            if bits == width:
                break
            store(copies, (pixel * width + bits) * LANES, swapped(x, bits))


@compiled
def multiply(
    product: Product,
    a: Floats,
    b: Floats,
    c: Floats,
    panels: tuple[int, int],
    adds: bool,
    scratch: Floats,
) -> None:
    """Computes a range of panels, adding to what c holds if `adds`."""
    for panel in range(panels[0], panels[1]):
        offsets = product.panels + 3 * panel
        if product.spread:
            copies = scratch + product.spread_scratch
            _spread(product, a + offsets[0], copies)
            _lanewise_panel(product, copies, b + offsets[1], c + offsets[2], adds)
        else:
            _panel(product, a + offsets[0], b + offsets[1], c + offsets[2], adds)
