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
has at most one run, of adjacent words. A trailer follows it in a and b, and the sums are scaled.
`PAIRS` of bfloat16 have no trailers, and so use the tables of float32. `amx_product` has a tile of
its own for tables of this kind.
"""

import functools
from collections.abc import Callable

from session.backends.cpu.host import LANES, dot_instructions, tile_sizes
from session.backends.cpu.kernels.prefetch import Stream, clear, next_piece, stream
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined, named, opaque
from session.backends.cpu.native.simd import (
    Vec,
    address_of,
    as_longs,
    floats_at,
    fma,
    fma_low,
    load,
    local_vectors,
    prefetch,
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

TALL, SHORT, WIDE, FLAT, BROAD, UNROLL = tile_sizes()
#: The columns of a tile's entry. Its rows of a, then of c, follow, with room for `TALL` of each.
#: The height counts its real rows.
HEIGHT, FIRST_RUN, LAST_RUN, CONTINUES, A_ROWS = range(5)
C_ROWS = A_ROWS + TALL
ENTRY = C_ROWS + TALL

FLOAT32, PAIRS, BFLOAT16, INT16, INT8 = range(5)
_ADD_PRODUCT = (fma, dot_bfloat16, dot_bfloat16, dot_int16, dot_int8)
#: The one narrow type that is unrolled. With VNNI, unrolled int16 would have its instruction split.
_USUAL_NARROW = INT8 if dot_instructions().has_vnni else INT16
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
    #: The terms that a tile sums, in the mean.
    tile_depth: int
    #: Filters too large for the cache are fetched a panel ahead: the distance between panels, the
    #: floats that each tile fetches, and whether the filters are c and not b.
    filter_pitch: int = 0
    fetched_floats: int = 0
    makes_filters: bool = False
    #: With Winograd, the last of a range of panels fetches the first ones this much further on.
    plane_stride: int = 0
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
#: Where a, b and c start.
_Matrices = tuple[Floats, Floats, Floats]
#: A tile multiplies whole vectors of b by a number, their lower halves, or vectors by vectors.
_WHOLE, _HALF, _LANEWISE = range(3)
#: The first a_k and b_k, and the b_k after the last.
_Run = tuple[int, int, int]
_Panels = Callable[[Product, _Matrices, int, tuple[int, int], bool, Floats, int, int], None]
_Tile = Callable[[Product, Ints, _Matrices, _Gaps, bool, int, int, int, Stream], None]


@inlined
def _unrolls(numbers: int, b_step: int, kind: int) -> bool:
    """A constant step becomes part of each address, which saves a tenth of the instructions."""
    is_usual = numbers in (FLOAT32, _USUAL_NARROW) and kind == _WHOLE
    return UNROLL > 1 and is_usual and b_step == LANES


def _tile(numbers: int) -> _Tile:
    """Callers give a constant size and kind, so that LLVM unrolls the sums into registers."""
    add_product = _ADD_PRODUCT[numbers]
    is_narrow, is_whole, has_offset = numbers > PAIRS, numbers in (INT16, INT8), numbers == INT8

    def step(
        sums: Floats, starts: Longs, i: int, j: int, height: int, width: int, kind: int
    ) -> None:
        """Adds a[a_row + i] * b[j] to the sums of every row."""
        factors = local_vectors()
        for panel in range(width):
            store(factors, panel * LANES, load(floats_at(starts[height + panel]), j))
        for row in range(height):
            own = floats_at(starts[row])
            value = load(own, i) if kind == _LANEWISE else splat_at(own, i)
            for panel in range(width):
                at, factor = (row * width + panel) * LANES, load(factors, panel * LANES)
                if kind == _HALF:
                    store(sums, at, fma_low(value, factor, load(sums, at)))
                else:
                    store(sums, at, add_product(value, factor, load(sums, at)))

    add_term = inlined(named(step, numbers))

    def unrolled(
        sums: Floats, starts: Longs, run: _Run, a_step: int, fetching: Stream
    ) -> tuple[int, int, int]:
        """All but the last few terms of a run. Gives where it has got to in a, b and the stream."""
        (i, j, stop), (ahead, ahead_step) = run, fetching
        while j <= stop - UNROLL * LANES:
            i, j = opaque(i), opaque(j)
            for term in range(UNROLL):
                add_term(sums, starts, i, j + term * LANES, TALL, 1, _WHOLE)
                i = i + 1 if a_step == 1 else opaque(i + a_step)
            prefetch(ahead)
            ahead = opaque(ahead + ahead_step)
            j += UNROLL * LANES
        return i, j, ahead

    add_terms = inlined(named(unrolled, numbers))

    def tile(
        product: Product,
        entry: Ints,
        matrices: _Matrices,
        gaps: _Gaps,
        adds: bool,
        height: int,
        width: int,
        kind: int,
        fetching: Stream,
    ) -> None:
        (a, b, c), (b_gap, c_gap), (ahead, ahead_step) = matrices, gaps, fetching
        sums, runs = local_vectors(), product.runs
        a_step, b_step = (1, LANES) if is_narrow else (product.a_step, product.b_step)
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
        # If LLVM could see through these and the indices, it would step a pointer for each row and
        # panel. That takes a fifth more instructions, and more registers than there are.
        starts = as_longs(local_vectors())
        for row in range(height):
            starts[row] = opaque(address_of(a + entry[A_ROWS + row]))
        for panel in range(width):
            starts[height + panel] = opaque(address_of(b + panel * b_gap))
        for run in range(1 * entry[FIRST_RUN], 1 * entry[LAST_RUN]):
            i, j, stop = 1 * runs[3 * run], 1 * runs[3 * run + 1], 1 * runs[3 * run + 2]
            if height == TALL and _unrolls(numbers, b_step, kind):
                if a_step == 1:  # as a constant, for a loop of its own
                    i, j, ahead = add_terms(sums, starts, (i, j, stop), 1, (ahead, ahead_step))
                else:
                    i, j, ahead = add_terms(sums, starts, (i, j, stop), a_step, (ahead, ahead_step))
                if j == stop:
                    continue
            # With no count to go by, LLVM does not unroll this loop, which would spill registers.
            while True:
                i, j = opaque(i), opaque(j)
                add_term(sums, starts, i, j, height, width, kind)
                if width > 1:
                    prefetch(ahead)
                    ahead = opaque(ahead + ahead_step)
                i += a_step
                j += b_step
                if j == stop:
                    break
        if is_narrow and has_run:
            for panel in range(width):
                scales = load(floats_at(starts[height + panel]), j + SCALE * LANES)
                for row in range(height):
                    at = (row * width + panel) * LANES
                    total = from_int32(load(sums, at)) if is_whole else load(sums, at)
                    store(sums, at, total * scales * splat_at(floats_at(starts[row]), i + SCALE))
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

    return inlined(named(tile, numbers))


def _panels(numbers: int) -> _Panels:
    """All tiles of `width` panels. A `FLAT` entry fits a `SHORT` tile: its spare rows repeat."""
    tile = _tile(numbers)

    def run_panels(
        product: Product,
        matrices: _Matrices,
        panel: int,
        panels: tuple[int, int],
        adds: bool,
        scratch: Floats,
        width: int,
        kind: int,
    ) -> None:
        offsets = product.panels + 4 * panel
        gaps = (offsets[5] - offsets[1], offsets[6] - offsets[2]) if width > 1 else (0, 0)
        most, least = (SHORT, FLAT) if width == BROAD else (TALL, SHORT)
        filters = matrices[2] if product.makes_filters else matrices[1]
        distance = width * product.filter_pitch
        if product.plane_stride and panel + width == panels[1]:
            distance = product.plane_stride + (panels[0] - panel) * product.filter_pitch
        ahead = address_of(filters + distance)
        # One term of a tile that is one panel wide is too short to spare the time.
        size, steps = 4 * width * product.fetched_floats, product.tile_depth if width > 1 else 0
        if _unrolls(numbers, product.b_step, kind):
            steps = product.tile_depth // UNROLL
        for index in range(product.tile_count):
            entry = product.tiles + index * ENTRY
            is_tall, piece = entry[HEIGHT] > least, next_piece(scratch, width)
            own_steps = steps if is_tall or width > 1 else 0
            fetching = stream(piece, (ahead + index * size, size), own_steps)
            if is_tall:
                tile(product, entry, matrices, gaps, adds, most, width, kind, fetching)
            else:
                tile(product, entry, matrices, gaps, adds, least, width, kind, fetching)

    return inlined(named(run_panels, numbers))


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


@functools.cache
def multiply_in_registers(numbers: int) -> Multiply:
    """Only float32 has lanewise and half panels, and only it and pairs can add to c."""
    run_panels, is_float32 = _panels(numbers), numbers == FLOAT32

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
        panel, stop = panels
        while panel < stop:
            offsets, width = product.panels + 4 * panel, 1
            own = a + offsets[0], b + offsets[1], c + offsets[2]
            if is_float32 and product.spread:
                if product.spread > 1:
                    _spread(product, own[0], scratch + product.spread_scratch)
                    own = scratch + product.spread_scratch, own[1], own[2]
                run_panels(product, own, panel, panels, adds, scratch, 1, _LANEWISE)
            elif BROAD and product.is_broad and _spans(offsets, BROAD, stop - panel):
                run_panels(product, own, panel, panels, adds, scratch, BROAD, _WHOLE)
                width = BROAD
            elif WIDE > 1 and _spans(offsets, WIDE, stop - panel):
                run_panels(product, own, panel, panels, adds, scratch, WIDE, _WHOLE)
                width = WIDE
            elif is_float32 and offsets[3] <= LANES // 2:
                run_panels(product, own, panel, panels, adds, scratch, 1, _HALF)
            else:
                run_panels(product, own, panel, panels, adds, scratch, 1, _WHOLE)
            panel += width

    return compiled(named(multiply, numbers))


multiply = multiply_in_registers(FLOAT32)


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
