"""The forward pass of convolutions and dense layers, with factors of narrow numbers.

Staging rounds each pixel while it is in the nearest cache. The filters are rounded once, and kept.
"""

from collections.abc import Callable

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import (
    Source,
    chunk_bands,
    clear_totals,
    emit,
    fill,
    real_run,
)
from session.backends.cpu.kernels.blend import blend_run
from session.backends.cpu.kernels.conv import ConvJob, share_of, want_next
from session.backends.cpu.kernels.narrowing import Packing, narrow_panel, narrow_rows
from session.backends.cpu.kernels.product import BFLOAT16, INT8, INT16, narrow_multiply
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, named
from session.backends.cpu.native.structs import Floats, Struct


class NarrowFiltersJob(Struct):
    filters: Floats
    narrowed: Floats
    packing: Packing
    taps: int


@Kernel
def narrow_filters(job: NarrowFiltersJob, panel: int, scratch: Floats) -> None:
    """From [panel][tap][channel][LANES] to [panel][tap][word][LANES]."""
    packing = job.packing
    for tap in range(panel * job.taps, (panel + 1) * job.taps):
        source = job.filters + tap * packing.channels * LANES
        target = job.narrowed + tap * packing.size * LANES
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
    multiply = narrow_multiply(numbers)

    def convolution(job: NarrowConvJob, task: int, scratch: Floats) -> None:
        work, sink, chunk = job.conv.work, job.conv.sink, task // job.conv.work.share_count
        panels, _, outputs = share_of(work, task)
        results = scratch + sink.window.scratch
        clear_totals(sink, chunk, outputs)
        bands = chunk_bands(work.bands, work.chunks, chunk)
        for band in bands:
            staged = _stage(job, work.source, band, scratch)
            want_next(job.conv, band, bands.stop, scratch)
            multiply(work.product, staged, work.filters, results, panels, scratch)
            emit(sink, results, band, chunk, outputs, scratch)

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
