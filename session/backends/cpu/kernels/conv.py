"""Convolutions, dense layers and their gradients, a band at a time: stage, multiply, emit.

A task is one chunk of bands and one share of the output channels. With Winograd planes, the band is
transformed before and after 36 products.

A weight gradient stages its second factor in the place of the results. So one pass can take both
gradients: dy is staged once, meets x, and then dx replaces x.
"""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import (
    Sink,
    Source,
    chunk_bands,
    clear_totals,
    emit,
    stage,
    want_bands,
)
from session.backends.cpu.kernels.filters import GradientPlanes, gather_planes
from session.backends.cpu.kernels.prefetch import clear, want
from session.backends.cpu.kernels.product import Product, multiply
from session.backends.cpu.kernels.winograd import PLANES, Planes, transform_band
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import as_longs
from session.backends.cpu.native.structs import Floats, Ints, Struct

_Range = tuple[int, int]
_NOWHERE = Floats()


class Results(Struct):
    """The source times the filters: the forward pass or, transposed, the input's gradient."""

    product: Product
    filters: Floats
    planes: Planes
    sink: Sink


class Gathering(Struct):
    """The source times another tensor, summed over the pixels: the filters' gradient."""

    product: Product
    other: Source
    planes: Planes
    #: Each chunk sums into its own copy of the gradient, this far from the last.
    gradient: Floats
    chunk_stride: int
    #: With Winograd, it first sums into these.
    summed: GradientPlanes


class ConvJob(Struct):
    source: Source
    planes: Planes
    #: Either may be all zeros, and is then left out.
    results: Results
    gathering: Gathering
    bands: int
    chunks: int
    #: For each share: its range of panels, of input channels and of output channels.
    shares: Ints
    share_count: int
    #: With Winograd, the distance between the 36 planes of the filters.
    filter_stride: int
    #: The tiles of one band in one task, over which it fetches the next band, or none if 0.
    #: With shared planes it fetches those, and this is never 0.
    prefetch_tiles: int
    #: Whether all shares read the same planes of the source, and where those lie, band after band.
    #: A job with neither product puts them there.
    shares_planes: bool = False
    shared_planes: Floats = _NOWHERE


@inlined
def share_of(job: ConvJob, task: int) -> tuple[_Range, _Range, _Range]:
    at = job.shares + 6 * (task % job.share_count)
    return (1 * at[0], 1 * at[1]), (1 * at[2], 1 * at[3]), (1 * at[4], 1 * at[5])


@inlined
def _source_planes(job: ConvJob, band: int, scratch: Floats) -> Floats:
    if job.shares_planes:
        return job.shared_planes + band * PLANES * job.planes.stride
    return scratch + job.planes.scratch


@compiled
def want_next(job: ConvJob, band: int, count: int, stop: int, scratch: Floats) -> None:
    """Lists what emitting `count` bands and staging the next will need, or else shared planes."""
    source, other, sink = job.source, job.gathering.other, job.results.sink
    tiles, wanted = job.prefetch_tiles, as_longs(scratch)
    clear(wanted)
    if job.shares_planes:
        stride = job.planes.stride
        want(wanted, _source_planes(job, band, scratch), stride, PLANES * stride, tiles)
        return
    if tiles and band + count < stop:
        want_bands(source.blend, source.window, band + count, count, tiles, wanted)
        if job.gathering.product.tile_count:
            want_bands(other.blend, other.window, band + count, count, tiles, wanted)
    if tiles and job.results.product.tile_count:
        want_bands(sink.blend, sink.window, band, count, tiles, wanted)


@Kernel
def convolve(job: ConvJob, task: int, scratch: Floats) -> None:
    results, gathering, chunk = job.results, job.gathering, task // job.share_count
    emits, gathers = results.product.tile_count > 0, gathering.product.tile_count > 0
    is_winograd, sink = job.filter_stride > 0, results.sink
    (first, stop), inputs, outputs = share_of(job, task)
    near = results.planes if emits else gathering.planes
    own = scratch + near.scratch
    gradient, summed = gathering.gradient + chunk * gathering.chunk_stride, gathering.summed
    sums = gradient
    if is_winograd:
        apart = summed.first + task * PLANES * summed.stride
        sums = scratch + summed.scratch if summed.scratch else apart
        sums = sums + -first * summed.depth * LANES
    # A lanewise panel has channels of its own, which both products should find in the cache.
    together = 1 if gathering.product.spread else max(stop - first, 1)
    clear_totals(sink, chunk, outputs)
    bands = chunk_bands(job.bands, job.chunks, chunk)
    for band in bands:
        source = _source_planes(job, band, scratch)
        if not (job.shares_planes and (emits or gathers)):
            stage(job.source, band, inputs, scratch)
            if is_winograd:
                transform_band(job.source.window, job.planes, source, inputs, scratch)
        if gathers:
            stage(gathering.other, band, outputs, scratch)
            if is_winograd:
                transform_band(gathering.other.window, gathering.planes, own, outputs, scratch)
        want_next(job, band, 1, bands.stop, scratch)
        for plane in range(PLANES if is_winograd else 1):
            a, c = source + plane * job.planes.stride, own + plane * near.stride
            filters, total = (
                results.filters + plane * job.filter_stride,
                sums + plane * summed.stride,
            )
            for panel in range(first, stop, together):
                panels, adds = (panel, panel + together), band > bands.start
                if gathers:
                    multiply(gathering.product, a, c, total, panels, adds, scratch)
                if emits:
                    multiply(results.product, a, filters, c, panels, False, scratch)
        if emits:
            if is_winograd:
                transform_band(sink.window, results.planes, own, outputs, scratch)
            emit(sink, scratch + sink.window.scratch, band, chunk, outputs, scratch)
    if gathers and is_winograd:
        gather_planes(summed, sums, (first, stop), gradient)
