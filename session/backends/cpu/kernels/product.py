"""The one matrix product behind every convolution, dense layer and gradient of them.

    c[c_row] (+)= the sum over k of a[a_row + a_k] * b[b_k]

Each b[...] and c[...] is a vector of `LANES` output channels, a *panel*. Tables give the rows and
the runs of k, so the product knows nothing of strides, padding or which gradient it computes.
A tile keeps the sums of a few rows in registers, and loads each vector of b once for all of them.
Where there are registers enough, it spans `WIDE` panels, which share each load of a. A *broad*
product has lower tiles that span `BROAD` panels, and need still fewer loads.

Narrow groups are *lanewise*: a[...] is a vector too, and lane i of copy m of a pixel is its channel
i ^ m. A group of `spread` channels is then `spread` depthwise products, and no lane is wasted.
A depthwise convolution is one such product, straight from the staged band.

With *narrow numbers*, each a[...] and each lane of b[...] is a word of two or four of them. A tile
has at most one run, which a trailer follows in both a and b, and adds its scaled sums to c.
`PAIRS` of bfloat16 have no trailers, and so use the tables of float32. `amx_product` has a tile of
its own for tables of this kind.
"""

import functools
from collections.abc import Callable

from session.backends.cpu.host import LANES, tile_sizes
from session.backends.cpu.kernels.prefetch import clear, fetch, fetch_some
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import (
    Vec,
    as_longs,
    fma,
    fma_low,
    load,
    local_vectors,
    splat,
    splat_at,
    store,
    swap_fours,
    swap_ones,
    swap_twos,
)
from session.backends.cpu.native.structs import Floats, Ints, Longs, Struct
from session.backends.cpu.native.words import (
    dot_bfloat16,
    dot_int8,
    dot_int16,
    from_int32,
    to_int32,
)

TALL, SHORT, WIDE, FLAT, BROAD = tile_sizes()
#: The columns of a tile's entry. Its rows of a, then of c, follow, with room for `TALL` of each.
#: The height counts its real rows.
HEIGHT, FIRST_RUN, LAST_RUN, CONTINUES, A_ROWS = range(5)
C_ROWS = A_ROWS + TALL
ENTRY = C_ROWS + TALL

FLOAT32, PAIRS, BFLOAT16, INT16, INT8 = range(5)
_ADD_PRODUCT = (fma, dot_bfloat16, dot_bfloat16, dot_int16, dot_int8)
#: The words of a trailer: what sums of int8 start from, and the scale of the run's numbers.
OFFSET, SCALE, TRAILER = range(3)


class Product(Struct):
    tiles: Ints
    tile_count: int
    #: (first a_k, first b_k, the b_k after the last) of each run, in which they move by the steps.
    runs: Ints
    a_step: int
    b_step: int
    #: What each panel adds to the offsets in a, b and c, and how many of its lanes are real.
    panels: Ints
    is_broad: bool
    #: Filters too large for the cache are fetched a panel ahead: the distance between panels, the
    #: floats that each tile fetches, and whether the filters are c and not b.
    filter_pitch: int = 0
    fetched_floats: int = 0
    makes_filters: bool = False
    #: The width of narrow groups, or 0; the pixels of a to spread, their pitch, and where to.
    spread: int = 0
    spread_pixels: int = 0
    spread_pitch: int = 0
    spread_scratch: int = 0
    #: Where in scratch AMX may copy the panels of a weight gradient's b.
    copied_panels: int = 0


Multiply = Callable[[Product, Floats, Floats, Floats, tuple[int, int], bool, Floats], None]
#: From one panel of a wide tile to the next, in b and in c.
_Gaps = tuple[int, int]
_Panel = Callable[[Product, Floats, Floats, Floats, _Gaps, bool, Longs], None]
_Tile = Callable[[Product, Ints, Floats, Floats, Floats, _Gaps, bool], None]


def _tile(height: int, width: int, is_lanewise: bool, is_half: bool, numbers: int) -> _Tile:
    """The size is a constant of the code, so that LLVM unrolls the sums into registers."""
    add_product = fma_low if is_half else _ADD_PRODUCT[numbers]
    is_narrow, is_whole, has_offset = numbers > PAIRS, numbers in (INT16, INT8), numbers == INT8

    def tile(
        product: Product, entry: Ints, a: Floats, b: Floats, c: Floats, gaps: _Gaps, adds: bool
    ) -> None:
        sums, runs, a_step, b_step = local_vectors(), product.runs, product.a_step, product.b_step
        b_gap, c_gap = gaps
        i = j = 0
        has_run = entry[FIRST_RUN] < entry[LAST_RUN]
        if is_narrow:
            for panel in range(width):
                start = splat(0)
                if has_offset and has_run:
                    trailer = runs[3 * entry[FIRST_RUN] + 2]
                    start = to_int32(load(b + panel * b_gap, trailer + OFFSET * LANES))
                for row in range(height):
                    store(sums, (row * width + panel) * LANES, start)
        elif adds or entry[CONTINUES]:
            for row in range(height):
                for panel in range(width):
                    earlier = load(c + panel * c_gap, entry[C_ROWS + row])
                    store(sums, (row * width + panel) * LANES, earlier)
        else:
            for index in range(height * width):
                store(sums, index * LANES, splat(0))
        rows = as_longs(local_vectors())
        for row in range(height):
            rows[row] = entry[A_ROWS + row]
        for run in range(1 * entry[FIRST_RUN], 1 * entry[LAST_RUN]):
            i, j, stop = 1 * runs[3 * run], 1 * runs[3 * run + 1], 1 * runs[3 * run + 2]
            # With no count to go by, LLVM does not unroll this loop, which would spill registers.
            while True:
                for row in range(height):
                    value = load(a + rows[row], i) if is_lanewise else splat_at(a + rows[row], i)
                    for panel in range(width):
                        at, factor = (row * width + panel) * LANES, load(b + panel * b_gap, j)
                        store(sums, at, add_product(value, factor, load(sums, at)))
                i += a_step
                j += b_step
                if j == stop:
                    break
        if is_narrow and has_run:
            for panel in range(width):
                scales = load(b + panel * b_gap, j + SCALE * LANES)
                for row in range(height):
                    at = (row * width + panel) * LANES
                    total = from_int32(load(sums, at)) if is_whole else load(sums, at)
                    store(sums, at, total * scales * splat_at(a + rows[row], i + SCALE))
            if entry[CONTINUES]:
                for row in range(height):
                    for panel in range(width):
                        at = (row * width + panel) * LANES
                        earlier = load(c + panel * c_gap, entry[C_ROWS + row])
                        store(sums, at, load(sums, at) + earlier)
        for row in range(height):
            for panel in range(width):
                total = load(sums, (row * width + panel) * LANES)
                store(c + panel * c_gap, entry[C_ROWS + row], total)

    return inlined(named(tile, height, width, is_lanewise, is_half, numbers))


def _panel(
    width: int = 1, *, is_lanewise: bool = False, is_half: bool = False, numbers: int = FLOAT32
) -> _Panel:
    """A `FLAT` entry can go to a `SHORT` tile, as its spare rows repeat its last."""
    most, least = (SHORT, FLAT) if width == BROAD else (TALL, SHORT)
    tall, short = (_tile(height, width, is_lanewise, is_half, numbers) for height in (most, least))

    def panel(
        product: Product, a: Floats, b: Floats, c: Floats, gaps: _Gaps, adds: bool, wanted: Longs
    ) -> None:
        next_filters = (c if product.makes_filters else b) + width * product.filter_pitch
        fetched = width * product.fetched_floats
        for index in range(product.tile_count):
            for _ in range(width):
                fetch_some(wanted)
            fetch(next_filters + index * fetched, fetched)
            entry = product.tiles + index * ENTRY
            if entry[HEIGHT] > least:
                tall(product, entry, a, b, c, gaps, adds)
            else:
                short(product, entry, a, b, c, gaps, adds)

    return compiled(named(panel, width, is_lanewise, is_half, numbers))


_whole_panel, _half_panel, _lanewise_panel = (
    _panel(),
    _panel(is_half=True),
    _panel(is_lanewise=True),
)
_wide_panel = _panel(WIDE) if WIDE > 1 else _whole_panel
_broad_panel = _panel(BROAD) if BROAD else _whole_panel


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


@inlined
def _spans(offsets: Ints, width: int, left: int) -> bool:
    """Only the panels of one group read the same a, and so can share a tile."""
    return width <= left and offsets[4 * (width - 1)] == offsets[0]


@inlined
def _gaps(offsets: Ints) -> _Gaps:
    return offsets[5] - offsets[1], offsets[6] - offsets[2]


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
    wanted, (panel, stop) = as_longs(scratch), panels
    while panel < stop:
        offsets, width = product.panels + 4 * panel, 1
        a_at, b_at, c_at = a + offsets[0], b + offsets[1], c + offsets[2]
        if product.spread:
            if product.spread > 1:
                _spread(product, a_at, scratch + product.spread_scratch)
                a_at = scratch + product.spread_scratch
            _lanewise_panel(product, a_at, b_at, c_at, (0, 0), adds, wanted)
        elif BROAD and product.is_broad and _spans(offsets, BROAD, stop - panel):
            _broad_panel(product, a_at, b_at, c_at, _gaps(offsets), adds, wanted)
            width = BROAD
        elif WIDE > 1 and _spans(offsets, WIDE, stop - panel):
            _wide_panel(product, a_at, b_at, c_at, _gaps(offsets), adds, wanted)
            width = WIDE
        elif offsets[3] <= LANES // 2:
            _half_panel(product, a_at, b_at, c_at, (0, 0), adds, wanted)
        else:
            _whole_panel(product, a_at, b_at, c_at, (0, 0), adds, wanted)
        panel += width


@functools.cache
def narrow_multiply(numbers: int) -> Multiply:
    """`multiply` for one type of narrow numbers. They have no groups, and only pairs add to c."""
    whole_panel = _panel(numbers=numbers)
    wide_panel = _panel(WIDE, numbers=numbers) if WIDE > 1 else whole_panel
    broad_panel = _panel(BROAD, numbers=numbers) if BROAD else whole_panel

    def multiply(
        product: Product,
        a: Floats,
        b: Floats,
        c: Floats,
        panels: tuple[int, int],
        adds: bool,
        scratch: Floats,
    ) -> None:
        wanted, (panel, stop) = as_longs(scratch), panels
        while panel < stop:
            offsets, width = product.panels + 4 * panel, 1
            b_at, c_at = b + offsets[1], c + offsets[2]
            if BROAD and product.is_broad and panel + BROAD <= stop:
                broad_panel(product, a, b_at, c_at, _gaps(offsets), adds, wanted)
                width = BROAD
            elif WIDE > 1 and panel + WIDE <= stop:
                wide_panel(product, a, b_at, c_at, _gaps(offsets), adds, wanted)
                width = WIDE
            else:
                whole_panel(product, a, b_at, c_at, (0, 0), adds, wanted)
            panel += width

    return compiled(named(multiply, numbers))


class RepeatJob(Struct):
    product: Product
    panels: int
    repeats: int


@Kernel
def repeat_product(job: RepeatJob, task: int, scratch: Floats) -> None:
    """The widest tile over and over, all within scratch memory, to measure the processor."""
    clear(as_longs(scratch))
    for _ in range(job.repeats):
        multiply(job.product, scratch, scratch, scratch, (0, job.panels), False, scratch)
