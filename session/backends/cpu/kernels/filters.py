"""Prepares filters for a product, and collects their gradient after one.

Filters are stored as [panel][tap][depth][LANES], which is what the forward product reads. A task is
one of the `pieces` of a panel, so that a layer with few panels keeps many threads busy.
"""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import chunk_bands
from session.backends.cpu.kernels.product import swapped
from session.backends.cpu.kernels.winograd import (
    PATCH,
    gather_filter_3,
    gather_filter_5,
    transform_filter_3,
    transform_filter_5,
)
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import compiled, inlined
from session.backends.cpu.native.simd import (
    keep_first,
    load,
    local_vectors,
    splat,
    store,
    zip_high,
    zip_low,
)
from session.backends.cpu.native.structs import Floats, Ints, Struct

_HALF = LANES // 2


class TransposeJob(Struct):
    filters: Floats
    transposed: Floats
    taps: int
    #: The vectors of a tap that are real, and those that it stores before and after.
    depth: int
    stored: int
    transposed_stored: int
    #: The panels in a group before and after. Lanewise filters have 0 of either.
    panels: int
    transposed_panels: int
    pieces: int


@inlined
def _interleave(rows: Floats, target: Floats) -> None:
    """Four of these in a row transpose 16 vectors."""
    for row in range(_HALF):
        upper, lower = load(rows, row * LANES), load(rows, (row + _HALF) * LANES)
        store(target, 2 * row * LANES, zip_low(upper, lower))
        store(target, (2 * row + 1) * LANES, zip_high(upper, lower))


@inlined
def transpose_vectors(block: Floats, target: Floats) -> None:
    """Transposes 16 vectors, and spoils them unless they are the target."""
    spare = local_vectors()
    _interleave(block, spare)
    _interleave(spare, block)
    _interleave(block, spare)
    _interleave(spare, target)


@Kernel
def transpose_filters(job: TransposeJob, task: int, scratch: Floats) -> None:
    """Exchanges input and output channels within each group."""
    taps, depth, panel = job.taps, job.depth, task // job.pieces
    own = chunk_bands(taps, job.pieces, task % job.pieces)
    if job.panels == 0:
        for row in range((panel * taps + own.start) * depth, (panel * taps + own.stop) * depth):
            store(job.transposed, row * LANES, swapped(load(job.filters, row * LANES), row % depth))
        return
    group, first = panel // job.transposed_panels, panel % job.transposed_panels * LANES
    block = local_vectors()
    for tap in own:
        for source in range(job.panels):
            at = (((group * job.panels + source) * taps + tap) * job.stored + first) * LANES
            for row in range(LANES):
                is_real = first + row < depth
                store(
                    block, row * LANES, load(job.filters, at + row * LANES) if is_real else splat(0)
                )
            transpose_vectors(block, block)
            to = ((panel * taps + tap) * job.transposed_stored + source * LANES) * LANES
            for row in range(LANES):
                if source * LANES + row < job.transposed_stored:
                    store(job.transposed, to + row * LANES, load(block, row * LANES))


class WinogradFiltersJob(Struct):
    filters: Floats
    planes: Floats
    stride: int
    #: The filters' height and width.
    size: int
    depth: int
    is_flipped: bool
    pieces: int


@Kernel
def winograd_filters(job: WinogradFiltersJob, task: int, scratch: Floats) -> None:
    """Fills 36 planes of [panel][depth][LANES]."""
    tap, size, stride, panel = job.depth * LANES, job.size, job.stride, task // job.pieces
    first, step = ((size * size - 1) * tap, -tap) if job.is_flipped else (0, tap)
    filters, planes = job.filters + (panel * size * size * tap + first), job.planes + panel * tap
    for channel in chunk_bands(job.depth, job.pieces, task % job.pieces):
        at = channel * LANES
        places = (filters + at, size * step, step, planes + at, PATCH * stride, stride)
        transform_filter_3(*places) if size == 3 else transform_filter_5(*places)


class GradientPlanes(Struct):
    """Where each task sums the 36 planes of its own panels' gradient."""

    #: They lie one task after another from `first`, or else at that place in scratch.
    first: Floats
    scratch: int
    stride: int
    #: The filters' height and width.
    size: int
    depth: int
    is_flipped: bool


@compiled
def gather_planes(
    planes: GradientPlanes, sums: Floats, panels: tuple[int, int], gradient: Floats
) -> None:
    """Transforms them back while they are in the cache. As filters they take a quarter the room."""
    tap, size, stride = planes.depth * LANES, planes.size, planes.stride
    last, step = ((size * size - 1) * tap, -tap) if planes.is_flipped else (0, tap)
    for panel in range(panels[0], panels[1]):
        source, target = sums + panel * tap, gradient + (panel * size * size * tap + last)
        for at in range(0, tap, LANES):
            places = (source + at, PATCH * stride, stride, target + at, size * step, step)
            gather_filter_3(*places) if size == 3 else gather_filter_5(*places)


class CollectJob(Struct):
    partial: Floats
    chunks: int
    chunk_stride: int
    gradient: Floats
    #: The vectors in a panel.
    vectors: int
    #: How many lanes of each panel are real channels. The others must stay zero.
    lanes: Ints
    pieces: int


@Kernel
def collect_gradient(job: CollectJob, task: int, scratch: Floats) -> None:
    """Adds up the chunks' gradients."""
    panel, own = task // job.pieces, chunk_bands(job.vectors, job.pieces, task % job.pieces)
    for vector in own:
        at = (panel * job.vectors + vector) * LANES
        total = load(job.partial, at)
        for chunk in range(1, job.chunks):
            total += load(job.partial, chunk * job.chunk_stride + at)
        store(job.gradient, at, keep_first(total, job.lanes[panel]))
