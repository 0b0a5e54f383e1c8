"""Convolutions, dense layers and their gradients, with factors of narrow numbers.

Staging rounds each pixel while it is in the nearest cache. The filters are rounded once, and kept.
A weight gradient sums over pixels, so its words pair each pixel of a band with that of the next.
"""

from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.amx_product import multiply_in
from session.backends.cpu.kernels.bands import (
    Source,
    chunk_bands,
    clear_totals,
    emit,
    fill,
    real_run,
    stage,
)
from session.backends.cpu.kernels.blend import blend_run
from session.backends.cpu.kernels.conv import ConvJob, share_of, want_next
from session.backends.cpu.kernels.narrowing import Packing, bfloat16_pair, narrow_panel, narrow_rows
from session.backends.cpu.kernels.product import (
    BFLOAT16,
    INT8,
    INT16,
    PAIRS,
    SCALE,
    TRAILER,
)
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined, named
from session.backends.cpu.native.simd import load, splat, store
from session.backends.cpu.native.structs import Floats, Struct


class NarrowFiltersJob(Struct):
    filters: Floats
    narrowed: Floats
    packing: Packing
    taps: int
    #: The channels that are stored for each tap.
    depth: int


@inlined
def _panel_in_bfloat16(packing: Packing, source: Floats, target: Floats) -> None:
    """With no scales to find, it needs no transposing. That counts where the filters learn."""
    for segment in range(packing.segments):
        words = target + segment * (packing.words + TRAILER) * LANES
        for word in range(packing.words):
            low = segment * packing.length + word + word // LANES * LANES
            high = low + LANES
            x = load(source, low * LANES) if low < packing.channels else splat(0)
            y = load(source, high * LANES) if high < packing.channels else splat(0)
            store(words, word * LANES, bfloat16_pair(x, y))
        store(words, (packing.words + SCALE) * LANES, splat(1))


@Kernel
def narrow_filters(job: NarrowFiltersJob, panel: int, scratch: Floats) -> None:
    """From [panel][tap][channel][LANES] to [panel][tap][word][LANES]."""
    packing = job.packing
    for tap in range(panel * job.taps, (panel + 1) * job.taps):
        source = job.filters + tap * job.depth * LANES
        target = job.narrowed + tap * packing.size * LANES
        if packing.numbers == BFLOAT16:
            _panel_in_bfloat16(packing, source, target)
        else:
            narrow_panel(packing, source, LANES, (1, LANES), target, scratch)


class NarrowConvJob(Struct):
    conv: ConvJob
    packing: Packing
    #: The place in scratch of the pixels that wait to be rounded, and how many fit there.
    waiting: int
    most_waiting: int


@compiled
def _stage(job: NarrowConvJob, source: Source, band: int, scratch: Floats) -> Floats:
    """Padding is all zeros, as then its scales are."""
    window, packing, unused = source.window, job.packing, (scratch, 0)
    staged, pitch, floats = scratch + window.scratch, window.pitch, scratch + job.waiting
    channels, step = (0, packing.channels), window.column_step
    for image in range(window.images):
        for row in range(window.rows):
            target = staged + (image * window.image_pitch + row * window.row_pitch)
            first, count = real_run(window, band, image, row)
            after = window.margin + count
            if count < window.columns:
                fill(target, window.margin * pitch, 0.0)
                fill(target + after * pitch, (window.columns - after) * pitch, 0.0)
            for done in range(0, count, job.most_waiting):
                part = min(job.most_waiting, count - done)
                run, to = (first + done * step, step, part), target + (window.margin + done) * pitch
                blend_run(source.blend, run, channels, unused, (floats, packing.pitch), unused)
                narrow_rows(packing, floats, part, (to, pitch), True)
    return staged


def _convolution(numbers: int) -> Callable[[NarrowConvJob, int, Floats], None]:
    multiply = multiply_in(numbers)

    def convolution(job: NarrowConvJob, task: int, scratch: Floats) -> None:
        conv, results, chunk = job.conv, job.conv.results, task // job.conv.share_count
        panels, _, outputs = share_of(conv, task)
        sums = scratch + results.sink.window.scratch
        clear_totals(results.sink, chunk, outputs)
        bands = chunk_bands(conv.bands, conv.chunks, chunk)
        for band in bands:
            staged = _stage(job, conv.source, band, scratch)
            want_next(conv, band, 1, bands.stop, scratch)
            multiply(results.product, staged, results.filters, sums, panels, False, scratch)
            emit(results.sink, sums, band, chunk, outputs, scratch)

    return compiled(named(convolution, numbers))


_in_int8, _in_int16, _in_bfloat16 = map(_convolution, (INT8, INT16, BFLOAT16))


@Kernel
def convolve_int8(job: NarrowConvJob, task: int, scratch: Floats) -> None:
    _in_int8(job, task, scratch)


@Kernel
def convolve_int16(job: NarrowConvJob, task: int, scratch: Floats) -> None:
    _in_int16(job, task, scratch)


@Kernel
def convolve_bfloat16(job: NarrowConvJob, task: int, scratch: Floats) -> None:
    _in_bfloat16(job, task, scratch)


class PairedGradientJob(Struct):
    conv: ConvJob
    #: How much further on in scratch the second band of a pair is staged.
    second: int


@compiled
def _stage_pair(
    source: Source, pair: int, channels: tuple[int, int], scratch: Floats, second: int
) -> Floats:
    """A band past the last one is all padding."""
    window = source.window
    staged = stage(source, 2 * pair, channels, scratch)
    other = stage(source, 2 * pair + 1, channels, scratch + second)
    for pixel in range(window.images * window.rows * window.columns):
        start = pixel * window.pitch
        for at in range(start + channels[0], start + channels[1], LANES):
            store(staged, at, bfloat16_pair(load(staged, at), load(other, at)))
    return staged


_multiply_pairs = multiply_in(PAIRS)


@Kernel
def weight_gradient_bfloat16(job: PairedGradientJob, task: int, scratch: Floats) -> None:
    conv, gathering, chunk = job.conv, job.conv.gathering, task // job.conv.share_count
    panels, inputs, outputs = share_of(conv, task)
    gradient = gathering.gradient + chunk * gathering.chunk_stride
    pairs = chunk_bands((conv.bands + 1) // 2, conv.chunks, chunk)
    for pair in pairs:
        a = _stage_pair(conv.source, pair, inputs, scratch, job.second)
        b = _stage_pair(gathering.other, pair, outputs, scratch, job.second)
        want_next(conv, 2 * pair, 2, 2 * pairs.stop, scratch)
        _multiply_pairs(gathering.product, a, b, gradient, panels, pair > pairs.start, scratch)
