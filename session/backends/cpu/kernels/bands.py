"""Bands: the pieces of a tensor that a task works on while they are in its cache.

A band is a few rows of one image, or a few whole images. `stage` copies a band of an operand into
scratch memory, working out its blend and adding the padding. `emit` copies a band of results back,
through the epilogue, and takes their sums. So the arithmetic between the two sees neither edges nor
fusion.
"""

import math

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.blend import Blend, blend_run
from session.backends.cpu.kernels.prefetch import want
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.loops import (
    CENTRE,
    CENTRED_SUMS,
    FIRST_SUM,
    MOMENTS,
    NO_SUMS,
    SECOND_SUM,
)
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import floats_at, load, splat, store, store_first
from session.backends.cpu.native.structs import Doubles, Floats, Longs, Struct


class Window(Struct):
    """Which pixels of an NHWC tensor each band holds, and where they lie in scratch memory."""

    pixels: int
    height: int
    width: int
    channels: int
    #: A band has `rows` rows from each of `images` images, and an image has `bands_down` bands.
    images: int
    rows: int
    bands_down: int
    #: Row r of band b is the image's row top + b * advance + r * row_step, which may be padding.
    top: int
    advance: int
    row_step: int
    #: A row is `margin` pixels of padding, `real_columns` from `left` on, and padding to the end.
    columns: int
    margin: int
    real_columns: int
    left: int
    column_step: int
    #: The offset of the band in scratch, and the distances between its pixels, rows and images.
    scratch: int
    pitch: int
    row_pitch: int
    image_pitch: int
    #: The vectors from one panel of a pixel to the next. Only a source can have more than 1.
    stretch: int = 1


class Source(Struct):
    blend: Blend
    window: Window
    padding: float


class Sink(Struct):
    """Where results go. With an `output_pitch` of 0 they are only summed."""

    blend: Blend
    window: Window
    output: Floats
    output_pitch: int
    sums: int
    centre: Floats
    #: Two rows of sums for each chunk of bands, in float64.
    totals: Doubles
    tally: int
    tally_pitch: int


@inlined
def chunk_bands(bands: int, chunks: int, chunk: int) -> range:
    """The consecutive bands of one of `chunks` near-equal shares."""
    return range(bands * chunk // chunks, bands * (chunk + 1) // chunks)


@inlined
def fill(target: Floats, count: int, value: float) -> None:
    for index in range(0, count, LANES):
        store_first(target, index, splat(value), count - index)


@inlined
def real_run(window: Window, band: int, image: int, row: int) -> tuple[int, int]:
    """The first pixel of the tensor in a row of a band, and how many it has."""
    image += band // window.bands_down * window.images
    row = window.top + band % window.bands_down * window.advance + row * window.row_step
    first = (image * window.height + row) * window.width + window.left
    is_real = 0 <= row < window.height
    return first, max(min(window.real_columns, window.pixels - first), 0) if is_real else 0


@compiled
def stage(source: Source, band: int, channels: tuple[int, int], scratch: Floats) -> Floats:
    """Fills the band's scratch memory, and gives its start."""
    window, unused = source.window, (scratch, 0)
    staged, pitch = scratch + window.scratch, window.pitch
    for image in range(window.images):
        for row in range(window.rows):
            target = staged + (image * window.image_pitch + row * window.row_pitch)
            first, count = real_run(window, band, image, row)
            after = window.margin + count
            for channel in range(0, window.channels if count < window.columns else 0, pitch):
                own = target + channel * window.stretch
                fill(own, window.margin * pitch, source.padding)
                fill(own + after * pitch, (window.columns - after) * pitch, source.padding)
            run, inside = (first, window.column_step, count), target + window.margin * pitch
            blend_run(source.blend, run, channels, unused, (inside, pitch), unused)
    return staged


@compiled
def want_bands(
    blend: Blend, window: Window, band: int, count: int, tiles: int, wanted: Longs
) -> None:
    """Lists the tensors that staging or emitting `count` bands will read and write."""
    image, final = band // window.bands_down * window.images, band + count - 1
    top = window.top + band % window.bands_down * window.advance
    first = (image * window.height + max(top, 0)) * window.width
    image = (final // window.bands_down + 1) * window.images - 1
    top = window.top + final % window.bands_down * window.advance
    bottom = min(top + window.rows * window.row_step, window.height)
    last = min((image * window.height + bottom) * window.width, window.pixels)
    start, stop = first * window.channels, max(last, first) * window.channels
    for index in range(blend.tensor_count):
        want(wanted, floats_at(blend.tensors[index]), start, stop, tiles)


@compiled
def clear_totals(sink: Sink, chunk: int, channels: tuple[int, int]) -> None:
    if sink.sums != NO_SUMS:
        width = sink.window.channels
        for channel in range(channels[0], channels[1]):
            sink.totals[2 * chunk * width + channel] = 0
            sink.totals[(2 * chunk + 1) * width + channel] = 0


@compiled
def emit(
    sink: Sink, results: Floats, band: int, chunk: int, channels: tuple[int, int], scratch: Floats
) -> None:
    """Stores a band of results, and adds their sums to the chunk's totals."""
    window, blend, tally, rows = sink.window, sink.blend, scratch + sink.tally, sink.tally_pitch
    width, pitch, sums = window.channels, window.pitch, sink.sums
    if sums != NO_SUMS:
        for channel in range(channels[0], channels[1], LANES):
            store(tally, CENTRE * rows + channel, load(sink.centre, channel))
        if sums == MOMENTS:
            # Distances from the first pixel are small, however large the mean, and float32 will do.
            run, centre = (real_run(window, band, 0, 0)[0], 1, 1), tally + CENTRE * rows
            blend_run(blend, run, channels, (results, pitch), (centre, 0), (tally, rows))
        for channel in range(channels[0], channels[1], LANES):
            store(tally, FIRST_SUM * rows + channel, splat(0))
            store(tally, SECOND_SUM * rows + channel, splat(0))

    emitted, step = 0, sink.output_pitch
    for image in range(window.images):
        for row in range(window.rows):
            first, count = real_run(window, band, image, row)
            values = results + (image * window.image_pitch + row * window.row_pitch)
            target = sink.output + first * step if step else scratch
            run = (first, 1, count)
            blend_run(blend, run, channels, (values, pitch), (target, step), (tally, rows))
            emitted += count

    if sums != NO_SUMS:
        totals = sink.totals + 2 * chunk * width
        for channel in range(channels[0], channels[1]):
            offset = 0.0 if sums == CENTRED_SUMS else 1.0 * tally[CENTRE * rows + channel]
            total = 1.0 * tally[FIRST_SUM * rows + channel]
            squares = tally[SECOND_SUM * rows + channel] + offset * (2 * total + emitted * offset)
            totals[channel] += total + emitted * offset
            totals[width + channel] += squares


class MapJob(Struct):
    sink: Sink
    bands: int
    chunks: int


@Kernel
def map_bands(job: MapJob, chunk: int, scratch: Floats) -> None:
    """A blend or sums with no other work."""
    channels = (0, job.sink.window.channels)
    clear_totals(job.sink, chunk, channels)
    for band in chunk_bands(job.bands, job.chunks, chunk):
        emit(job.sink, scratch, band, chunk, channels, scratch)


_LARGEST_FLOAT = 3.4e38


class TotalsJob(Struct):
    totals: Doubles
    chunks: int
    channels: int
    pixels: int
    sums: int
    output: Floats
    scale: float
    pieces: int


@Kernel
def finish_sums(job: TotalsJob, task: int, scratch: Floats) -> None:
    """Adds up the chunks' totals, in order, and stores the rows that were asked for.

    A task is a piece of the channels. Where samples are summed apart, each has `chunks` chunks.
    """
    sample, width = task // job.pieces, job.channels
    totals = job.totals + 2 * sample * job.chunks * width
    own = chunk_bands(width, job.pieces, task % job.pieces)
    for chunk in range(1, job.chunks):
        for channel in own:
            totals[channel] += totals[2 * chunk * width + channel]
        for channel in own:
            totals[width + channel] += totals[(2 * chunk + 1) * width + channel]
    for channel in own:
        first, second = totals[channel], totals[width + channel]
        if job.sums == MOMENTS:
            first /= job.pixels
            second = second / job.pixels - first * first
            second = 0.0 if second < 0 else math.nan if second > _LARGEST_FLOAT else second
        job.output[sample * width + channel] = first * job.scale
        if job.sums == MOMENTS or job.sums == CENTRED_SUMS:
            job.output[width + channel] = second
