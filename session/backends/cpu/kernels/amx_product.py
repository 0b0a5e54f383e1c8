"""The product of narrow numbers on AMX, whose tile is `ROWS` rows by two panels.

Its registers load rows that lie at even distances, in steps of `LANES` words. The tables promise
neither, so a tile's rows of a are first copied into blocks, which then serve all the panels.
"""

import functools

from session.backends.cpu.host import LANES, dot_instructions
from session.backends.cpu.kernels.filters import transpose_vectors
from session.backends.cpu.kernels.prefetch import fetch_some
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
    narrow_multiply,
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
    return _amx_multiply(numbers) if is_on_amx(numbers) else narrow_multiply(numbers)


@inlined
def _runs(product: Product, entry: Ints) -> tuple[Ints, int]:
    return product.runs + 3 * entry[FIRST_RUN], entry[LAST_RUN] - entry[FIRST_RUN]


@compiled
def _is_even(offsets: Ints, count: int, pitch: int) -> bool:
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


@compiled
def _copy_columns(product: Product, entry: Ints, a: Floats, blocks: Floats) -> int:
    """`_copy_rows` for a weight gradient, whose rows lie side by side unless a tap ends there."""
    (runs, count), term = _runs(product, entry), 0
    for top in range(0, entry[HEIGHT], LANES):
        rows, last, term = entry + (A_ROWS + top), min(entry[HEIGHT] - top, LANES) - 1, 0
        half, is_vector = blocks + top * LANES, _is_even(rows, last + 1, 1)
        for run in range(0, 3 * count, 3):
            words = a + runs[run]
            for _ in range(runs[run + 1], runs[run + 2], product.b_step):
                at = (term + term // LANES * LANES) * LANES
                store(half, at, load(words, rows[0]))
                for row in range(0 if is_vector else last + 1):
                    half[at + row] = words[rows[row]]
                words = words + product.a_step
                term += 1
        while term % LANES:
            store(half, (term + term // LANES * LANES) * LANES, splat(0))
            term += 1
        for at in range(0, term * ROWS, 2 * BLOCK):
            transpose_vectors(half + at, half + at)
    return term // LANES


@compiled
def _copy_panel(product: Product, entry: Ints, b: Floats, target: Floats) -> None:
    """A weight gradient's terms of b, with zeros to fill their last step."""
    (runs, count), term = _runs(product, entry), 0
    for run in range(0, 3 * count, 3):
        for at in range(runs[run + 1], runs[run + 2], product.b_step):
            store(target, term * LANES, load(b, at))
            term += 1
    for spare in range(term, term + -term % LANES):
        store(target, spare * LANES, splat(0))


@inlined
def _scale(entry: Ints, a: Floats, b: Floats, sums: Floats, c: Floats) -> None:
    """One panel of sums of int8. a and b are at their trailers."""
    offsets, scales = load(b, OFFSET * LANES), load(b, SCALE * LANES)
    for row in range(entry[HEIGHT]):
        at, own = entry[_C_ROWS + row], splat_at(a, entry[A_ROWS + row] + SCALE)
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
        blocks, copies, copied = sums + 4 * BLOCK, scratch + product.copied_panels, -1
        amx.claim_registers()
        for index in range(product.tile_count):
            entry = product.tiles + index * _ENTRY
            height, c_rows, continues = entry[HEIGHT], entry + _C_ROWS, adds or entry[CONTINUES] > 0
            pitch = c_rows[1] - c_rows[0]
            is_direct = not is_scaled and height == ROWS and _is_even(c_rows, ROWS, pitch)
            if is_paired:
                steps = _copy_columns(product, entry, a, blocks)
                for panel in range(first, stop if copied != entry[LAST_RUN] else first):
                    target = copies + (panel - first) * steps * BLOCK
                    _copy_panel(product, entry, b + product.panels[4 * panel + 1], target)
                copied = 1 * entry[LAST_RUN]
            else:
                steps = _copy_rows(product, entry, a, blocks, b_steps)
            for panel in range(first, stop, 2):
                # The last of an odd number of panels is its own partner.
                one, width = product.panels + 4 * panel, min(stop - panel, 2)
                other = one + 4 * (width - 1)
                b_at, b_gap, c_at, c_gap = (
                    b + one[1],
                    other[1] - one[1],
                    c + one[2],
                    other[2] - one[2],
                )
                if is_paired:
                    b_at, b_gap = (
                        copies + (panel - first) * steps * BLOCK,
                        (width - 1) * steps * BLOCK,
                    )
                if is_direct and continues:
                    amx.load_sums(c_at + c_rows[0], pitch, c_gap)
                elif continues and not is_scaled:
                    for row in range(height):
                        store(sums, row * ROWS, load(c_at, c_rows[row]))
                        store(sums, row * ROWS + LANES, load(c_at + c_gap, c_rows[row]))
                    amx.load_sums(sums, ROWS, LANES)
                else:
                    amx.clear_sums()
                for step in range(steps):
                    at = step * BLOCK if is_paired else b_steps[step]
                    add_step(blocks + 2 * step * BLOCK, b_at + at, b_gap, height > LANES)
                for _ in range(width):
                    fetch_some(as_longs(scratch))
                if is_direct:
                    amx.store_sums(c_at + c_rows[0], pitch, c_gap)
                    continue
                amx.store_sums(sums, ROWS, LANES)
                for side in range(width):
                    own, to = sums + side * LANES, c_at + side * c_gap
                    if is_scaled and steps:
                        run = product.runs + 3 * entry[FIRST_RUN]
                        ends = a + (run[0] + steps * LANES), b_at + (side * b_gap + run[2])
                        _scale(entry, ends[0], ends[1], own, to)
                    else:
                        for row in range(height):
                            store(to, c_rows[row], load(own, row * ROWS))
        amx.release_registers()

    return compiled(named(multiply_on_amx, numbers))
