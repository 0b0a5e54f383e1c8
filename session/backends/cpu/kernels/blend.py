"""The element-wise work of every kernel: blends, and sums by channel, over a run of NHWC pixels."""

from session.backends.cpu.host import LANES
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import (
    at_least,
    fma,
    load,
    splat,
    store,
    store_first,
    where_above,
)
from session.backends.cpu.native.structs import Floats, Struct

NO_SUMS, PLAIN_SUMS, MOMENTS, CENTRED_SUMS = range(4)
#: The rows of a tally, in which a band's sums are gathered in float32.
FIRST_SUM, SECOND_SUM, CENTRE = range(3)

#: A run is walked in blocks of about this many floats, a vector of channels at a time. The scales
#: then stay in registers, while memory is still read nearly in order.
_BLOCK = 2048
#: Each block is summed from zero, so a short one also keeps the rounding of float32 sums small.
_LEAST_PIXELS, _MOST_PIXELS = 8, 32


class Part(Struct):
    """data * scale + shift. A scale or shift that is absent points at ones or zeros."""

    data: Floats
    scale: Floats
    shift: Floats


class Blend(Struct):
    """max(the sum of the first `parts` parts, floor), zeroed where a gate is not above 0."""

    parts: int
    first: Part
    second: Part
    third: Part
    floor: float
    is_gated: bool
    gate: Part
    #: The second factor of `CENTRED_SUMS`.
    partner: Floats


@inlined
def _blend_vectors(
    blend: Blend,
    first: Floats,
    first_pitch: int,
    at: int,
    pitch: int,
    target: Floats,
    target_pitch: int,
    pixels: int,
    channel: int,
    lanes: int,
    sums: int,
    tally: Floats,
    tally_pitch: int,
    parts: int,
    is_gated: bool,
) -> None:
    zero, floor = splat(0), splat(blend.floor)
    second, third, gate, partner = blend.second, blend.third, blend.gate, blend.partner
    second_data, third_data, gate_data = second.data, third.data, gate.data
    scale, shift = load(blend.first.scale, channel), load(blend.first.shift, channel)
    second_scale = third_scale = gate_scale = gate_shift = zero
    if parts > 1:
        second_scale, shift = load(second.scale, channel), shift + load(second.shift, channel)
    if parts > 2:
        third_scale, shift = load(third.scale, channel), shift + load(third.shift, channel)
    if is_gated:
        gate_scale, gate_shift = load(gate.scale, channel), load(gate.shift, channel)
    centre = first_sum = second_sum = zero
    if sums != NO_SUMS:
        centre = load(tally, CENTRE * tally_pitch + channel)

    for pixel in range(pixels):
        index = at + pixel * pitch + channel
        value = fma(load(first, pixel * first_pitch + channel), scale, shift)
        if parts > 1:
            value = fma(load(second_data, index), second_scale, value)
        if parts > 2:
            value = fma(load(third_data, index), third_scale, value)
        value = at_least(value, floor)
        if is_gated:
            # The very sum that the forward pass took the ReLU of, so the two agree to the bit.
            value = where_above(
                fma(load(gate_data, index), gate_scale, gate_shift), zero, value, zero
            )
        store_first(target, pixel * target_pitch + channel, value, lanes)
        if sums == CENTRED_SUMS:
            first_sum += value
            second_sum = fma(value, load(partner, index) - centre, second_sum)
        elif sums != NO_SUMS:
            value -= centre
            first_sum += value
            second_sum = fma(value, value, second_sum)

    if sums != NO_SUMS:
        firsts, seconds = tally + FIRST_SUM * tally_pitch, tally + SECOND_SUM * tally_pitch
        store(firsts, channel, load(firsts, channel) + first_sum)
        store(seconds, channel, load(seconds, channel) + second_sum)


@compiled
def blend_run(
    blend: Blend,
    first: Floats,
    first_pitch: int,
    at: int,
    pitch: int,
    target: Floats,
    target_pitch: int,
    pixels: int,
    channels: tuple[int, int],
    sums: int,
    tally: Floats,
    tally_pitch: int,
) -> None:
    """Writes a range of channels of a run of pixels to `target`, and adds them to `tally`.

    The first part is read from `first`, and the other tensors from element `at` on. A pitch is the
    distance between pixels.
    """
    start, stop = channels
    block = min(max(_BLOCK // pitch, _LEAST_PIXELS), _MOST_PIXELS)
    for done in range(0, pixels, block):
        run = (
            blend,
            first + done * first_pitch,
            first_pitch,
            at + done * pitch,
            pitch,
            target + done * target_pitch,
            target_pitch,
            min(block, pixels - done),
        )
        for channel in range(start, stop, LANES):
            _blend_vectors(
                *run, channel, stop - channel, sums, tally, tally_pitch, blend.parts, blend.is_gated
            )
