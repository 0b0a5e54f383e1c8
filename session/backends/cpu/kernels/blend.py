"""The element-wise work of every kernel: blends, and sums by channel, over a run of NHWC pixels."""

from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import (
    Vec,
    address_of,
    at_least,
    fma,
    load,
    prefetch_nearest,
    splat,
    store,
    store_first,
    where_above,
)
from session.backends.cpu.native.structs import Floats, Struct

NO_SUMS, PLAIN_SUMS, MOMENTS, CENTRED_SUMS = range(4)
#: The rows of a tally, in which a band's sums are gathered in float32.
FIRST_SUM, SECOND_SUM, CENTRE = range(3)


class Part(Struct):
    """data * scale + shift. A scale or shift that is absent points at ones or zeros."""

    data: Floats
    scale: Floats
    shift: Floats


class Blend(Struct):
    """The sum of the first `parts` parts: zeroed where a gate is not above 0, or else floored."""

    parts: int
    first: Part
    second: Part
    third: Part
    floor: float
    is_gated: bool
    gate: Part
    #: The second factor of `CENTRED_SUMS`.
    partner: Floats
    #: A run is walked in blocks of this many pixels, a vector of channels at a time.
    block: int


#: The blend; its first tensor and that one's pitch; the element at which the other tensors start,
#: and their pitch; the target and its pitch; and the number of pixels. A pitch is the distance
#: from one pixel to the next.
Run = tuple[Blend, Floats, int, int, int, Floats, int, int]
#: The kind of sums, the tally, and the distance between its rows.
Sums = tuple[int, Floats, int]
_Loop = Callable[[Run, tuple[int, int], Sums], None]

#: Stands for a setting that a loop reads as it runs.
_ANY = -1


@inlined
def _streamed(data: Floats, index: int, ahead: int) -> Vec:
    prefetch_nearest(data + ahead)
    return load(data, index)


def _loop(fixed_parts: int, fixed_gate: int, fixed_sums: int) -> _Loop:
    """The loop of `blend_run`, with whichever settings are fixed compiled into it."""

    def loop(run: Run, channels: tuple[int, int], summing: Sums) -> None:
        blend, first, first_pitch, at, pitch, target, target_pitch, pixels = run
        parts = blend.parts if fixed_parts == _ANY else fixed_parts
        is_gated = blend.is_gated if fixed_gate == _ANY else fixed_gate
        sums = summing[0] if fixed_sums == _ANY else fixed_sums
        tally, tally_pitch = summing[1], summing[2]
        second, third, gate = blend.second.data + at, blend.third.data + at, blend.gate.data + at
        partner, zero, floor = blend.partner + at, splat(0), splat(blend.floor)
        block = blend.block

        for done in range(0, pixels, block):
            # Memory is fast only in the order of its addresses, so the next block is fetched so.
            later = done + block
            ahead, first_ahead, target_ahead = (
                later * pitch,
                later * first_pitch,
                later * target_pitch,
            )
            for channel in range(channels[0], channels[1], LANES):
                scale, shift = load(blend.first.scale, channel), load(blend.first.shift, channel)
                scale2 = scale3 = gate_scale = gate_shift = centre = total = squares = zero
                if parts > 1:
                    scale2 = load(blend.second.scale, channel)
                    shift += load(blend.second.shift, channel)
                if parts > 2:
                    scale3 = load(blend.third.scale, channel)
                    shift += load(blend.third.shift, channel)
                if is_gated:
                    gate_scale = load(blend.gate.scale, channel)
                    gate_shift = load(blend.gate.shift, channel)
                if sums != NO_SUMS:
                    centre = load(tally, CENTRE * tally_pitch + channel)
                lanes = channels[1] - channel if fixed_parts == _ANY else LANES

                for pixel in range(done, min(done + block, pixels)):
                    index = pixel * pitch + channel
                    value = _streamed(first, pixel * first_pitch + channel, first_ahead)
                    value = fma(value, scale, shift)
                    if parts > 1:
                        value = fma(_streamed(second, index, ahead), scale2, value)
                    if parts > 2:
                        value = fma(_streamed(third, index, ahead), scale3, value)
                    if is_gated:
                        # The very sum that the forward pass took the ReLU of, to the bit.
                        opening = fma(_streamed(gate, index, ahead), gate_scale, gate_shift)
                        value = where_above(opening, zero, value, zero)
                    else:
                        value = at_least(value, floor)
                    place = pixel * target_pitch + channel
                    prefetch_nearest(target + target_ahead)
                    store_first(target, place, value, lanes)
                    if sums == CENTRED_SUMS:
                        total += value
                        squares = fma(value, _streamed(partner, index, ahead) - centre, squares)
                    elif sums != NO_SUMS:
                        value -= centre
                        total += value
                        squares = fma(value, value, squares)
                    ahead += LANES
                    first_ahead += LANES
                    target_ahead += LANES

                if sums != NO_SUMS:
                    index = FIRST_SUM * tally_pitch + channel
                    store(tally, index, load(tally, index) + total)
                    index = SECOND_SUM * tally_pitch + channel
                    store(tally, index, load(tally, index) + squares)

    return compiled(named(loop, fixed_parts, fixed_gate, fixed_sums))


_general = _loop(_ANY, _ANY, _ANY)
_one, _two = _loop(1, False, NO_SUMS), _loop(2, False, NO_SUMS)
_one_summed, _two_summed = _loop(1, False, MOMENTS), _loop(2, False, MOMENTS)
_one_gated, _two_gated = _loop(1, True, CENTRED_SUMS), _loop(2, True, CENTRED_SUMS)


@compiled
def _whole_vectors(run: Run, channels: tuple[int, int], summing: Sums) -> None:
    """The cases that networks spend their time in have loops of their own."""
    is_single, sums = run[0].parts == 1, summing[0]
    if sums == NO_SUMS:
        _one(run, channels, summing) if is_single else _two(run, channels, summing)
    elif sums == CENTRED_SUMS:
        _one_gated(run, channels, summing) if is_single else _two_gated(run, channels, summing)
    else:
        _one_summed(run, channels, summing) if is_single else _two_summed(run, channels, summing)


@inlined
def _is_in_place(run: Run) -> bool:
    blend, target = run[0], address_of(run[5])
    return target == address_of(run[1]) or target == address_of(blend.second.data + run[3])


@compiled
def blend_run(run: Run, channels: tuple[int, int], summing: Sums) -> None:
    """Writes a range of channels of a run of pixels to its target, and adds them to the tally."""
    blend, (start, stop), (sums, tally, tally_pitch) = run[0], channels, summing
    whole = stop - (stop - start) % LANES
    if blend.parts > 2 or bool(blend.is_gated) != (sums == CENTRED_SUMS):
        whole = start
    if whole > start:
        _whole_vectors(run, (start, whole), summing)
    if whole == stop:
        return
    if whole == start or _is_in_place(run):
        _general(run, (whole, stop), summing)
        return
    # One more vector, which ends at the last channel, is faster than storing a part of one. It
    # repeats channels, whose sums must count once.
    first, second = (
        FIRST_SUM * tally_pitch + whole - LANES,
        SECOND_SUM * tally_pitch + whole - LANES,
    )
    total = squares = splat(0)
    if sums != NO_SUMS:
        total, squares = load(tally, first), load(tally, second)
    _whole_vectors(run, (stop - LANES, stop), summing)
    if sums != NO_SUMS:
        store(tally, first, total)
        store(tally, second, squares)
