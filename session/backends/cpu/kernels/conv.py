"""Convolutions and dense layers, a band at a time: stage, multiply, emit.

A task is one chunk of bands and one share of the output channels. With Winograd planes, the band is
transformed before and after 36 products.
"""

from session.backends.cpu.kernels.bands import (
    Sink,
    Source,
    chunk_bands,
    clear_totals,
    emit,
    stage,
    want_bands,
)
from session.backends.cpu.kernels.prefetch import clear
from session.backends.cpu.kernels.product import Product, multiply
from session.backends.cpu.kernels.winograd import PLANES, Planes, transform_band
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import as_longs
from session.backends.cpu.native.structs import Floats, Ints, Struct

_Range = tuple[int, int]


class Work(Struct):
    """What a convolution and its weight gradient have in common."""

    source: Source
    product: Product
    bands: int
    chunks: int
    #: For each share: its range of panels, of input channels and of output channels.
    shares: Ints
    share_count: int
    #: Empty for the direct algorithm.
    inputs: Planes
    outputs: Planes
    #: The filters or their gradient, and with Winograd the distance between their 36 planes.
    filters: Floats
    filter_stride: int
    #: The tiles of one band in one task, over which the next band is fetched; 0 for no fetching.
    prefetch_tiles: int


@inlined
def share_of(work: Work, task: int) -> tuple[_Range, _Range, _Range]:
    at = work.shares + 6 * (task % work.share_count)
    return (1 * at[0], 1 * at[1]), (1 * at[2], 1 * at[3]), (1 * at[4], 1 * at[5])


class ConvJob(Struct):
    work: Work
    sink: Sink


@inlined
def want_next(job: ConvJob, band: int, stop: int, scratch: Floats) -> None:
    """Lists what emitting this band and staging the next will need, for the product to fetch."""
    source, sink, tiles, wanted = (
        job.work.source,
        job.sink,
        job.work.prefetch_tiles,
        as_longs(scratch),
    )
    clear(wanted)
    if tiles:
        if band + 1 < stop:
            want_bands(source.blend, source.window, band + 1, 1, tiles, wanted)
        want_bands(sink.blend, sink.window, band, 1, tiles, wanted)


@Kernel
def convolve(job: ConvJob, task: int, scratch: Floats) -> None:
    """The forward pass or, with transposed filters, the gradient for the input."""
    work, sink, chunk = job.work, job.sink, task // job.work.share_count
    panels, inputs, outputs = share_of(work, task)
    results = scratch + sink.window.scratch
    clear_totals(sink, chunk, outputs)
    bands = chunk_bands(work.bands, work.chunks, chunk)
    for band in bands:
        staged = stage(work.source, band, inputs, scratch)
        want_next(job, band, bands.stop, scratch)
        if work.inputs.images:
            transform_band(work.source.window, work.inputs, inputs, scratch)
            for plane in range(PLANES):
                a = scratch + (work.inputs.scratch + plane * work.inputs.stride)
                c = scratch + (work.outputs.scratch + plane * work.outputs.stride)
                b = work.filters + plane * work.filter_stride
                multiply(work.product, a, b, c, panels, False, scratch)
            transform_band(sink.window, work.outputs, outputs, scratch)
        else:
            multiply(work.product, staged, work.filters, results, panels, False, scratch)
        emit(sink, results, band, chunk, outputs, scratch)


class WeightGradientJob(Struct):
    work: Work
    dy: Source
    #: Each chunk sums into its own copy of the gradient, this far from the last.
    chunk_stride: int


@Kernel
def weight_gradient(job: WeightGradientJob, task: int, scratch: Floats) -> None:
    work, chunk = job.work, task // job.work.share_count
    panels, inputs, outputs = share_of(work, task)
    gradient, adds, tiles = work.filters + chunk * job.chunk_stride, False, work.prefetch_tiles
    bands, wanted = chunk_bands(work.bands, work.chunks, chunk), as_longs(scratch)
    for band in bands:
        x, dy = stage(work.source, band, inputs, scratch), stage(job.dy, band, outputs, scratch)
        clear(wanted)
        if tiles and band + 1 < bands.stop:
            want_bands(work.source.blend, work.source.window, band + 1, 1, tiles, wanted)
            want_bands(job.dy.blend, job.dy.window, band + 1, 1, tiles, wanted)
        if work.inputs.images:
            transform_band(work.source.window, work.inputs, inputs, scratch)
            transform_band(job.dy.window, work.outputs, outputs, scratch)
            for plane in range(PLANES):
                a = scratch + (work.inputs.scratch + plane * work.inputs.stride)
                b = scratch + (work.outputs.scratch + plane * work.outputs.stride)
                c = gradient + plane * work.filter_stride
                multiply(work.product, a, b, c, panels, adds, scratch)
        else:
            multiply(work.product, x, dy, gradient, panels, adds, scratch)
        adds = True
