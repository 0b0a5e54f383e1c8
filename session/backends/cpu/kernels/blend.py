"""The element-wise work of every kernel: a blend, and sums by channel, over a run of pixels."""

from session.backends.cpu.native.loops import call_loop
from session.backends.cpu.native.primitives import compiled
from session.backends.cpu.native.structs import Floats, Longs, Struct


class Blend(Struct):
    loop: Longs
    #: The addresses of the inputs, and of the tensors that are worth fetching ahead.
    inputs: Longs
    tensors: Longs
    tensor_count: int
    #: The pixels of a sample or, where no input tells samples apart, of them all.
    period: int
    channels: int
    #: A run is walked in blocks of this many pixels.
    block: int
    #: That of the window which it fills, if it fills one.
    stretch: int = 1


#: An array with its pitch, which is the distance from one pixel or row to the next.
Rows = tuple[Floats, int]


@compiled
def blend_run(
    blend: Blend,
    run: tuple[int, int, int],
    channels: tuple[int, int],
    given: Rows,
    target: Rows,
    tally: Rows,
) -> None:
    """Writes a range of channels to `target`, and adds them to the tally if the blend has sums.

    `run` is the first pixel, the step to the next and their number. Only an epilogue reads `given`.
    """
    (pixel, step, count), period, sample, done = run, blend.period, 0, 0
    if pixel >= period:
        sample, pixel = pixel // period, pixel % period
    while done < count:
        part = min(count - done, period - pixel)
        arrays = (given[0] + done * given[1], target[0] + done * target[1], tally[0])
        place = (sample, period, pixel, step, part, blend.block, blend.channels, blend.stretch)
        call_loop(
            blend.loop, blend.inputs, *arrays, given[1], target[1], tally[1], *place, *channels
        )
        sample, pixel, done = sample + 1, 0, done + part
