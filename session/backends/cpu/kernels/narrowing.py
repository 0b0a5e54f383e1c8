"""Rounds rows of float32 to the narrow numbers that a product multiplies.

A row is a pixel's channels, or the weights of one tap of one filter. It is cut into segments, and
each becomes its words, an offset and a scale. So nothing depends on any other pixel or sample.

int16     The segment's *norm* becomes `_NORM`. Then no number overflows and, by Cauchy and Schwarz,
          no sum of products does, however many terms it has.
int8      The largest number becomes 127. A few channels of a trained network are far larger than
          the rest, and would leave those no bits. So each 64 channels are first rotated by a
          Hadamard matrix, which spreads them out and cancels between the two factors.
bfloat16  The scale is 1.
"""

import math

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import fill
from session.backends.cpu.kernels.blend import Rows
from session.backends.cpu.kernels.matrix import pack
from session.backends.cpu.kernels.product import BFLOAT16, INT8, INT16, OFFSET, SCALE, TRAILER
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import (
    Vec,
    absolute,
    at_least,
    fma,
    lane_maximum,
    lane_sum,
    load,
    parity,
    splat,
    store,
    swap_eights,
    swap_fours,
    swap_ones,
    swap_twos,
)
from session.backends.cpu.native.structs import Floats, Struct
from session.backends.cpu.native.words import join_high_halves, join_low_bytes, join_low_halves

_NORM = 32700
#: Squares of smaller numbers are lost. A segment with a smaller norm just keeps fewer bits.
_LEAST_SQUARES, _LEAST_LARGEST = 1e-30, 1e-30
#: Adding this rounds a float32 to a whole number, and leaves that in its lowest bits.
_ROUNDER = 1.5 * 2**23
#: The rotation makes a segment this much longer.
_GAIN = 8


class Packing(Struct):
    """How a row of `channels` floats becomes `size` words. Zeros fill its last segment."""

    numbers: int
    channels: int
    segments: int
    #: The numbers in a segment, and the words that they take.
    length: int
    words: int
    size: int
    #: The distance between rows of floats in scratch memory.
    pitch: int


@inlined
def _rotate_lanes(x: Vec) -> Vec:
    x = fma(x, parity(1), swap_ones(x))
    x = fma(x, parity(2), swap_twos(x))
    x = fma(x, parity(4), swap_fours(x))
    return fma(x, parity(8), swap_eights(x))


@inlined
def _rotate(row: Floats, length: int) -> float:
    """Gives the largest magnitude afterwards, or NaN if any number is not finite."""
    largest, total = splat(_LEAST_LARGEST), splat(0)
    # The signs make a bent function, so that a part which all channels share is spread out too.
    signs = at_least(parity(4), parity(8))
    for at in range(0, length, 4 * LANES):
        w = load(row, at) * signs
        x = load(row, at + LANES) * (signs * parity(1))
        y = load(row, at + 2 * LANES) * (signs * parity(2))
        z = load(row, at + 3 * LANES) * (signs * parity(3))
        w, x, y, z = w + x, w - x, y + z, y - z
        w, x = _rotate_lanes(w), _rotate_lanes(x)
        y, z = _rotate_lanes(y), _rotate_lanes(z)
        w, x, y, z = w + y, x + z, w - y, x - z
        store(row, at, w)
        store(row, at + LANES, x)
        store(row, at + 2 * LANES, y)
        store(row, at + 3 * LANES, z)
        first, second = at_least(absolute(w), absolute(x)), at_least(absolute(y), absolute(z))
        largest = at_least(largest, at_least(first, second))
        total += w
    return lane_maximum(fma(total, splat(0), largest))


@inlined
def _norm(row: Floats, length: int) -> float:
    even, odd = splat(_LEAST_SQUARES), splat(0)
    for at in range(0, length, 2 * LANES):
        x, y = load(row, at), load(row, at + LANES)
        even, odd = fma(x, x, even), fma(y, y, odd)
    return math.sqrt(lane_sum(even + odd))


@inlined
def _to_int8(row: Floats, target: Floats, words: int, is_unsigned: bool) -> None:
    """The instruction wants one factor unsigned. The other's offset takes that 128 off again."""
    factor = splat(1 / (_GAIN * target[words + SCALE]))
    rounder, total = splat(_ROUNDER + 128 * is_unsigned), splat(0)
    for at in range(0, words, LANES):
        w = fma(load(row, 4 * at), factor, rounder)
        x = fma(load(row, 4 * at + LANES), factor, rounder)
        y = fma(load(row, 4 * at + 2 * LANES), factor, rounder)
        z = fma(load(row, 4 * at + 3 * LANES), factor, rounder)
        store(target, at, join_low_bytes(w, x, y, z))
        if not is_unsigned:
            total += (w - rounder) + (x - rounder) + (y - rounder) + (z - rounder)
    if not is_unsigned:
        target[words + OFFSET] = -128 * lane_sum(total)


@inlined
def _to_int16(row: Floats, target: Floats, words: int) -> None:
    factor, rounder = splat(1 / target[words + SCALE]), splat(_ROUNDER)
    for at in range(0, words, LANES):
        x = fma(load(row, 2 * at), factor, rounder)
        y = fma(load(row, 2 * at + LANES), factor, rounder)
        store(target, at, join_low_halves(x, y))


@inlined
def _first_8_bits(x: Vec) -> Vec:
    """Veltkamp's splitting, which rounds to the nearest and keeps a NaN."""
    large = x * splat(2.0**16 + 1)
    return large - (large - x)


@inlined
def bfloat16_pair(x: Vec, y: Vec) -> Vec:
    return join_high_halves(_first_8_bits(x), _first_8_bits(y))


@inlined
def _to_bfloat16(row: Floats, target: Floats, words: int) -> None:
    for at in range(0, words, LANES):
        store(target, at, bfloat16_pair(load(row, 2 * at), load(row, 2 * at + LANES)))


@compiled
def narrow_rows(packing: Packing, source: Floats, count: int, target: Rows, is_a: bool) -> None:
    """Makes rows of the product's a, or of its b. It spoils the `source`, which is in scratch."""
    numbers, length, words, pitch = packing.numbers, packing.length, packing.words, packing.pitch
    spare = packing.segments * length - packing.channels
    for row in range(count if spare else 0):
        fill(source + (row * pitch + packing.channels), spare, 0.0)
    for segment in range(packing.segments):
        floats, first = source + segment * length, target[0] + segment * (words + TRAILER)
        # A loop of its own, so that no row waits for its scale.
        for row in range(count):
            scale = 1.0
            if numbers == INT8:
                scale = _rotate(floats + row * pitch, length) * (1 / (127 * _GAIN))
            elif numbers == INT16:
                scale = _norm(floats + row * pitch, length) * (1 / _NORM)
            first[row * target[1] + words + SCALE] = scale
        for row in range(count):
            values, to = floats + row * pitch, first + row * target[1]
            if numbers == INT8:
                _to_int8(values, to, words, is_a)
            elif numbers == BFLOAT16:
                _to_bfloat16(values, to, words)
            else:
                _to_int16(values, to, words)


@compiled
def narrow_panel(
    packing: Packing,
    source: Floats,
    count: int,
    strides: tuple[int, int],
    target: Floats,
    room: Floats,
) -> None:
    """Makes a panel of b from `count` rows, one for each lane. `room` holds 2 * `LANES` rows."""
    pitch, words = packing.pitch, room + LANES * packing.pitch
    pack(source, (count, packing.channels), strides, room, pitch)
    narrow_rows(packing, room, count, (words, pitch), False)
    # Transposing stores whole blocks, and the last would reach into the next panel.
    pack(words, (packing.size, count), (1, pitch), room, LANES)
    for at in range(0, packing.size * LANES, LANES):
        store(target, at, load(room, at))
