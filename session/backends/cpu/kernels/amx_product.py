"""The product of narrow numbers on AMX, whose tile is `ROWS` rows by two panels.

Its registers load rows that lie at even distances, in steps of `LANES` words. The tables promise
neither, so a tile's rows of a are first copied into blocks, which then serve all the panels.
An entry has room for `ROWS` rows. The scale of bfloat16 is 1, so a pass may have any runs of it.
"""

import functools

from session.backends.cpu.host import LANES, dot_instructions
from session.backends.cpu.kernels.filters import transpose_vectors
from session.backends.cpu.kernels.prefetch import fetch_piece, next_piece
from session.backends.cpu.kernels.product import (
    A_ROWS,
    BFLOAT16,
    CONTINUES,
    FIRST_RUN,
    HEIGHT,
    INT8,
    LAST_RUN,
    OFFSET,
    PAIRS,
    SCALE,
    Multiply,
    Product,
    multiply_in_registers,
)
from session.backends.cpu.native import amx
from session.backends.cpu.native.amx import BLOCK
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import as_longs, load, local_vectors, splat, splat_at, store
from session.backends.cpu.native.structs import Floats, Ints, Longs
from session.backends.cpu.native.words import from_int32

ROWS = 2 * LANES
_C_ROWS, _ENTRY = A_ROWS + ROWS, A_ROWS + 2 * ROWS


def is_on_amx(numbers: int) -> bool:
    return dot_instructions().has_amx and numbers in (PAIRS, BFLOAT16, INT8)


def multiply_in(numbers: int) -> Multiply:
    return _amx_multiply(numbers) if is_on_amx(numbers) else multiply_in_registers(numbers)


@inlined
def _runs(product: Product, entry: Ints) -> tuple[Ints, int]:
    return product.runs + 3 * entry[FIRST_RUN], entry[LAST_RUN] - entry[FIRST_RUN]


@compiled
def _is_evenly_spaced(offsets: Ints, count: int, pitch: int) -> bool:
    misses = 0
    for index in range(count):
        misses += offsets[index] != offsets[0] + index * pitch
    return misses == 0


@compiled
def _copy_rows(product: Product, entry: Ints, a: Floats, blocks: Floats, b_steps: Longs) -> int:
    """Notes where each step starts in b, and gives their number."""
    (runs, count), steps = _runs(product, entry), 0
    for run in range(0, 3 * count, 3):
        words = a + runs[run]
        for at in range(runs[run + 1], runs[run + 2], BLOCK):
            for row in range(entry[HEIGHT]):
                store(blocks, (steps * ROWS + row) * LANES, load(words, entry[A_ROWS + row]))
            b_steps[steps] = at
            words = words + LANES
            steps += 1
    return steps


@inlined
def _place_in_half(term: int) -> int:
    """The blocks of the two halves alternate."""
    return term // LANES * 2 * BLOCK + term % LANES * LANES


@compiled
def _copy_columns(product: Product, entry: Ints, a: Floats, blocks: Floats) -> int:
    """`_copy_rows` for a weight gradient, whose rows lie side by side unless a tap ends there."""
    (runs, count), term = _runs(product, entry), 0
    for top in range(0, entry[HEIGHT], LANES):
        rows, last, term = entry + (A_ROWS + top), min(entry[HEIGHT] - top, LANES) - 1, 0
        half, is_vector = blocks + top * LANES, _is_evenly_spaced(rows, last + 1, 1)
        for run in range(0, 3 * count, 3):
            words = a + runs[run]
            for _ in range(runs[run + 1], runs[run + 2], product.b_step):
                at = _place_in_half(term)
                store(half, at, load(words, rows[0]))
                for row in range(0 if is_vector else last + 1):
                    half[at + row] = words[rows[row]]
                words = words + product.a_step
                term += 1
        while term % LANES:
            store(half, _place_in_half(term), splat(0))
            term += 1
        for at in range(0, term * ROWS, 2 * BLOCK):
            transpose_vectors(half + at, half + at)
    return term // LANES


@compiled
def _copy_panels(
    product: Product, entry: Ints, b: Floats, panels: tuple[int, int], target: Floats
) -> None:
    """A weight gradient's terms of b, panel after panel, with zeros to fill their last steps."""
    (runs, count), term = _runs(product, entry), 0
    for panel in range(panels[0], panels[1]):
        source = b + product.panels[4 * panel + 1]
        for run in range(0, 3 * count, 3):
            for at in range(runs[run + 1], runs[run + 2], product.b_step):
                store(target, term * LANES, load(source, at))
                term += 1
        while term % LANES:
            store(target, term * LANES, splat(0))
            term += 1


@inlined
def _even_pitch(entry: Ints) -> int:
    """The distance between the rows of c where the registers can use them in place, or else 0."""
    rows = entry + _C_ROWS
    pitch = rows[1] - rows[0]
    return pitch if entry[HEIGHT] == ROWS and _is_evenly_spaced(rows, ROWS, pitch) else 0


@inlined
def _load_sums(entry: Ints, c: Floats, gap: int, pitch: int, sums: Floats) -> None:
    if pitch:
        amx.load_sums(c + entry[_C_ROWS], pitch, gap)
        return
    for row in range(entry[HEIGHT]):
        store(sums, row * ROWS, load(c, entry[_C_ROWS + row]))
        store(sums, row * ROWS + LANES, load(c + gap, entry[_C_ROWS + row]))
    amx.load_sums(sums, ROWS, LANES)


@inlined
def _store_sums(entry: Ints, c: Floats, gap: int, pitch: int, sums: Floats) -> None:
    if pitch:
        amx.store_sums(c + entry[_C_ROWS], pitch, gap)
        return
    amx.store_sums(sums, ROWS, LANES)
    for row in range(entry[HEIGHT]):
        store(c, entry[_C_ROWS + row], load(sums, row * ROWS))
        store(c + gap, entry[_C_ROWS + row], load(sums, row * ROWS + LANES))


@inlined
def _add_scaled(
    product: Product, entry: Ints, a: Floats, b: Floats, c: Floats, sums: Floats
) -> None:
    """One panel of sums of int8, by the trailers that follow their one run."""
    run, _ = _runs(product, entry)
    own_scales = a + (run[0] + (run[2] - run[1]) // LANES + SCALE)
    offsets, scales = load(b, run[2] + OFFSET * LANES), load(b, run[2] + SCALE * LANES)
    for row in range(entry[HEIGHT]):
        at, own = entry[_C_ROWS + row], splat_at(own_scales, entry[A_ROWS + row])
        total = (from_int32(load(sums, row * ROWS)) + offsets) * scales * own
        store(c, at, total + load(c, at) if entry[CONTINUES] else total)


@functools.cache
def _amx_multiply(numbers: int) -> Multiply:
    is_paired, is_scaled = numbers == PAIRS, numbers == INT8
    add_step = amx.step_int8 if is_scaled else amx.step_bfloat16

    def multiply_on_amx(
        product: Product,
        a: Floats,
        b: Floats,
        c: Floats,
        panels: tuple[int, int],
        adds: bool,
        scratch: Floats,
    ) -> None:
        sums, b_steps, (first, stop) = amx.local_blocks(), as_longs(local_vectors()), panels
        blocks, copies, copied_pass = sums + 4 * BLOCK, scratch + product.copied_panels, -1
        amx.claim_registers()
        for index in range(product.tile_count):
            entry = product.tiles + index * _ENTRY
            pitch, has_both = _even_pitch(entry), entry[HEIGHT] > LANES
            if is_paired:
                steps = _copy_columns(product, entry, a, blocks)
                if copied_pass != entry[LAST_RUN]:
                    _copy_panels(product, entry, b, panels, copies)
                    copied_pass = 1 * entry[LAST_RUN]
            else:
                steps = _copy_rows(product, entry, a, blocks, b_steps)
            for panel in range(first, stop, 2):
                # The last of an odd number of panels is its own partner.
                one, width = product.panels + 4 * panel, min(stop - panel, 2)
                other = one + 4 * (width - 1)
                b_at, b_gap = b + one[1], other[1] - one[1]
                c_at, c_gap = c + one[2], other[2] - one[2]
                if is_paired:
                    b_at = copies + (panel - first) * steps * BLOCK
                    b_gap = (width - 1) * steps * BLOCK
                if not is_scaled and (adds or entry[CONTINUES]):
                    _load_sums(entry, c_at, c_gap, pitch, sums)
                else:
                    amx.clear_sums()
                start, size = next_piece(scratch, width)
                share = size // max(steps, 1)
                for step in range(steps):
                    fetch_piece(start + step * share, share)
                    at = step * BLOCK if is_paired else b_steps[step]
                    add_step(blocks + 2 * step * BLOCK, b_at + at, b_gap, has_both)
                if is_scaled and steps:
                    amx.store_sums(sums, ROWS, LANES)
                    for side in range(width):
                        own_b, own_c = b_at + side * b_gap, c_at + side * c_gap
                        _add_scaled(product, entry, a, own_b, own_c, sums + side * LANES)
                else:
                    _store_sums(entry, c_at, c_gap, pitch, sums)
        amx.release_registers()

    return compiled(named(multiply_on_amx, numbers))
