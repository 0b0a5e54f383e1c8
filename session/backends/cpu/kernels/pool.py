"""Pooling and its gradient, on staged bands."""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import (
    Sink,
    Source,
    Window,
    chunk_bands,
    clear_totals,
    emit,
    fill,
    stage,
)
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import (
    Vec,
    at_least,
    load,
    or_nan_of,
    splat,
    store,
    where_above,
)
from session.backends.cpu.native.structs import Floats, Ints, Struct


class Windows(Struct):
    """The pooling windows over a band of x."""

    is_max: bool
    bands: int
    chunks: int
    images: int
    down: int
    across: int
    #: Offsets in the band of x: of an image, the first window, the next ones, and a window's taps.
    image_pitch: int
    first: int
    down_step: int
    across_step: int
    taps: Ints
    tap_count: int
    #: 1 / each window's extent: `down` for each band of an image, and `across`.
    bands_down: int
    row_weights: Floats
    column_weights: Floats


@inlined
def _corner(windows: Windows, image: int, y: int, x: int) -> int:
    down, across = y * windows.down_step, x * windows.across_step
    return windows.first + image * windows.image_pitch + down + across


@inlined
def _pooled_at(pooled: Window, windows: Windows, image: int, y: int, x: int) -> int:
    return ((image * windows.down + y) * windows.across + x) * pooled.pitch


@inlined
def _weight(windows: Windows, band: int, y: int, x: int) -> Vec:
    row = band % windows.bands_down * windows.down + y
    return splat(windows.row_weights[row] * windows.column_weights[x])


@inlined
def _maximum(windows: Windows, corner: Floats) -> Vec:
    best = load(corner, 0)
    for tap in range(1, windows.tap_count):
        value = load(corner, windows.taps[tap])
        best = or_nan_of(at_least(best, value), value)
    return best


class PoolJob(Struct):
    windows: Windows
    x: Source
    sink: Sink


@Kernel
def pool(job: PoolJob, chunk: int, scratch: Floats) -> None:
    windows, sink = job.windows, job.sink
    channels, results = (0, sink.window.channels), scratch + sink.window.scratch
    for band in chunk_bands(windows.bands, windows.chunks, chunk):
        staged = stage(job.x, band, channels, scratch)
        for image in range(windows.images):
            for y in range(windows.down):
                for x in range(windows.across):
                    corner = staged + _corner(windows, image, y, x)
                    target = results + _pooled_at(sink.window, windows, image, y, x)
                    weight = _weight(windows, band, y, x)
                    for channel in range(0, channels[1], LANES):
                        if windows.is_max:
                            store(target, channel, _maximum(windows, corner + channel))
                            continue
                        total = splat(0)
                        for tap in range(windows.tap_count):
                            total += load(corner, windows.taps[tap] + channel)
                        store(target, channel, total * weight)
        emit(sink, results, band, chunk, channels, scratch)


class PoolGradientJob(Struct):
    """dx is gathered in a band shaped like that of x, and the sink takes the band's own rows."""

    windows: Windows
    x: Source
    dy: Source
    sink: Sink
    dx_scratch: int


@inlined
def _send_to_maximum(windows: Windows, dy: Vec, x: Floats, dx: Floats) -> None:
    best, zero = _maximum(windows, x), splat(0)
    for tap in range(windows.tap_count):
        at = windows.taps[tap]
        claimed = where_above(best, load(x, at), zero, dy)
        store(dx, at, load(dx, at) + claimed)
        dy -= claimed  # A tie goes to the first.


@Kernel
def pool_gradient(job: PoolGradientJob, chunk: int, scratch: Floats) -> None:
    windows, sink, dx = job.windows, job.sink, scratch + job.dx_scratch
    channels = (0, sink.window.channels)
    clear_totals(sink, chunk, channels)
    for band in chunk_bands(windows.bands, windows.chunks, chunk):
        staged_dy = stage(job.dy, band, channels, scratch)
        staged_x = stage(job.x, band, channels, scratch) if windows.is_max else dx
        fill(dx, windows.images * windows.image_pitch, 0.0)
        for image in range(windows.images):
            for y in range(windows.down):
                for x in range(windows.across):
                    dy = staged_dy + _pooled_at(job.dy.window, windows, image, y, x)
                    weight = _weight(windows, band, y, x)
                    for channel in range(0, channels[1], LANES):
                        at, value = _corner(windows, image, y, x) + channel, load(dy, channel)
                        if windows.is_max:
                            _send_to_maximum(windows, value, staged_x + at, dx + at)
                            continue
                        for tap in range(windows.tap_count):
                            index = at + windows.taps[tap]
                            store(dx, index, load(dx, index) + value * weight)
        emit(sink, scratch + sink.window.scratch, band, chunk, channels, scratch)
