"""Work along the innermost axis: layer norm's statistics, sums, softmax and its loss.

A band of rows is staged, with its blend, and then read from the nearest cache as often as needed.
"""

import math

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import Source, chunk_bands, stage
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.functions import exp
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import (
    at_least,
    fma,
    keep_first,
    lane_maximum,
    lane_sum,
    load,
    splat,
    store,
    store_first,
)
from session.backends.cpu.native.structs import Floats, Struct

SUMS, MOMENTS, PRODUCTS = range(3)
#: A longer row is summed in pieces, and those in float64.
_PIECE = 4096


class RowsJob(Struct):
    x: Source
    #: The second factor of `PRODUCTS`.
    other: Source
    output: Floats
    rows: int
    band_rows: int
    bands: int
    chunks: int
    kind: int = SUMS
    scale: float = 1.0
    eps: float = 0.0


@inlined
def row_sums(a: Floats, b: Floats, centre: float, count: int) -> tuple[float, float]:
    """The sums of a - centre, and of (a - centre) * (b - centre)."""
    first, second, middle = 0.0, 0.0, splat(centre)
    for start in range(0, count, _PIECE):
        total = products = splat(0)
        stop = min(start + _PIECE, count)
        whole = stop - stop % LANES
        for at in range(start, whole, LANES):
            value = load(a, at) - middle
            total += value
            products = fma(value, load(b, at) - middle, products)
        if whole < stop:
            value = keep_first(load(a, whole) - middle, stop - whole)
            total += value
            products = fma(value, keep_first(load(b, whole) - middle, stop - whole), products)
        first += lane_sum(total)
        second += lane_sum(products)
    return first, second


@Kernel
def reduce_rows(job: RowsJob, chunk: int, scratch: Floats) -> None:
    width, pitch, share = job.x.window.channels, job.x.window.pitch, job.scale
    for band in chunk_bands(job.bands, job.chunks, chunk):
        x, first = stage(job.x, band, (0, width), scratch), band * job.band_rows
        other = stage(job.other, band, (0, width), scratch) if job.kind == PRODUCTS else x
        count, output = min(job.band_rows, job.rows - first), job.output + first
        for row in range(count):
            total, products = row_sums(x + row * pitch, other + row * pitch, 0.0, width)
            output[row] = total * share
            if job.kind == PRODUCTS:
                output[job.rows + row] = products * share
        # A loop of its own, so that no row waits for its mean.
        for row in range(count if job.kind == MOMENTS else 0):
            _, squares = row_sums(x + row * pitch, x + row * pitch, 1.0 * output[row], width)
            output[job.rows + row] = 1 / math.sqrt(squares * share + job.eps)


@compiled
def exponentiate(row: Floats, count: int, scale: float) -> float:
    """Replaces x by exp(scale * (x - its maximum)), and gives 1 / the sum of those.

    The row must have room for one more vector. What is left of its last becomes zeros.
    """
    best, total, factor = splat(-math.inf), splat(0), splat(scale)
    store(row, count, best)
    for at in range(0, count, LANES):
        best = at_least(best, load(row, at))
    best = splat(lane_maximum(best))
    for at in range(0, count, LANES):
        power = exp((load(row, at) - best) * factor)
        store(row, at, power)
        total += power
    return 1 / lane_sum(total)


@inlined
def store_scaled(source: Floats, target: Floats, count: int, scale: float) -> None:
    for at in range(0, count, LANES):
        store_first(target, at, load(source, at) * splat(scale), count - at)


@Kernel
def softmax(job: RowsJob, chunk: int, scratch: Floats) -> None:
    width, pitch = job.x.window.channels, job.x.window.pitch
    for band in chunk_bands(job.bands, job.chunks, chunk):
        x, first = stage(job.x, band, (0, width), scratch), band * job.band_rows
        for row in range(min(job.band_rows, job.rows - first)):
            share = exponentiate(x + row * pitch, width, 1.0)
            store_scaled(x + row * pitch, job.output + (first + row) * width, width, share)


class CrossEntropyJob(Struct):
    probabilities: Floats
    labels: Floats
    output: Floats
    samples: int
    classes: int
    #: What each class's samples count for, the loss's own weight included.
    weights: Floats
    on_label: float
    off_label: float
    #: NaN where no label is.
    ignored: float
    mean_over_valid: bool


@Kernel
def cross_entropy_gradient(job: CrossEntropyJob, task: int, scratch: Floats) -> None:
    valid = 0
    for sample in range(job.samples):
        valid += job.labels[sample] != job.ignored
    share = job.samples / max(valid, 1) if job.mean_over_valid else 1.0
    for sample in range(job.samples):
        label, first = job.labels[sample], sample * job.classes
        weight = 0.0 if label == job.ignored else share * job.weights[int(label)]
        for at in range(first, first + job.classes):
            target = job.on_label if at - first == label else job.off_label
            job.output[at] = (job.probabilities[at] - target) * weight
