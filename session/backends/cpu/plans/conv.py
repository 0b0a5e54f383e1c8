"""Plans a convolution or dense layer, or a gradient of one. Shapes alone pick the algorithm."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Literal

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import filters as filter_kernels
from session.backends.cpu.kernels import narrow_conv
from session.backends.cpu.kernels.conv import ConvJob, Gathering, Results, convolve
from session.backends.cpu.kernels.filters import GradientPlanes
from session.backends.cpu.kernels.product import BFLOAT16, FLOAT32, INT8, INT16, Product
from session.backends.cpu.kernels.winograd import PLANES
from session.backends.cpu.layouts import FilterPanels, LanewiseFilters, panel_count
from session.backends.cpu.native.structs import Floats, Ints
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import piece_count, scratch_pitch, split_work
from session.backends.cpu.plans.direct import direct_scheme
from session.backends.cpu.plans.filters import (
    is_flipped,
    needs_transposing,
    prepared_filters,
    transposing,
)
from session.backends.cpu.plans.geometry import Direction, Geometry, Scheme, Side
from session.backends.cpu.plans.narrow import NAMES, numbers_for, packing_of
from session.backends.cpu.plans.operands import Plan, Region, blank
from session.backends.cpu.plans.winograd import winograd_schemes
from session.compiler.layout import Layout
from session.compiler.program import Instruction
from session.graph.op import Term
from session.graph.ops.linear import (
    Convolve,
    ConvolveInputGradient,
    ConvolveWeightGradient,
    as_maps,
)

#: "winograd" is taken wherever it applies, and "auto" where it should be faster.
Algorithm = Literal["auto", "direct", "winograd"]

#: The cycles that it takes to write a vector of the filters' gradient and read it back, and the
#: same for Winograd's filters, which matter only where they are too large for the cache.
_GRADIENT_COST, _PLANES_COST = 64, 40
#: Each share stages the band again, and with no fetching ahead, so it mostly waits for memory.
_RESTAGING = 16
_CACHED_FILTERS = 64 * 1024
#: A tile that asked for more floats at once would only wait for them.
_MOST_FETCHED = 1024
_USUAL_BATCH = 8
_JOINED_FILTERS = 64 * 1024
#: Scratch is still in the cache from the last layer, but every thread has it, and it never shrinks.
_SCRATCH_PLANES = 160 * 1024
_NO_RESULTS, _NO_GATHERING = blank(Results), blank(Gathering)
#: Pixels wait to be rounded in the first-level cache.
_WAITING_FLOATS, _LEAST_WAITING = 3072, 4
_NARROW_KERNELS = {
    INT8: narrow_conv.convolve_int8,
    INT16: narrow_conv.convolve_int16,
    BFLOAT16: narrow_conv.convolve_bfloat16,
}


def plan_conv(plan: Plan, algorithm: Algorithm, narrowest: int = FLOAT32) -> bool:
    """Adds the launches, unless the weights are not stored in panels.

    `narrowest` is the type of numbers that the layer may multiply, if that should be faster.
    """
    instruction = plan.instruction
    is_gradient = isinstance(instruction.op, ConvolveWeightGradient)
    weights = instruction.output if is_gradient else instruction.operands[1].tensor
    layout = plan.program.places[weights].layout
    if not isinstance(layout, FilterPanels):
        return False
    geometry, algorithm = _choice(instruction, layout, plan.threads, algorithm, narrowest)
    _plan(plan, geometry, weights, algorithm)
    return True


def joins_gradients(joined: Instruction, algorithm: Algorithm, narrowest: int) -> bool:
    """Whether one pass should take both gradients: if the filters and theirs stay in the cache."""
    layout = joined.operands[1].layout
    if not isinstance(layout, FilterPanels):
        return False
    # Joined, both products have the input's channels as their lanes, of which RGB fills few.
    if joined.output.shape[1] < LANES // 2 and not isinstance(layout, LanewiseFilters):
        return False
    assert joined.weight_gradient is not None
    for apart in (joined.weight_gradient, replace(joined, weight_gradient=None)):
        geometry, chosen = _choice(apart, layout, 1, algorithm, narrowest)
        is_large = _filter_floats(geometry, _scheme(geometry, chosen)) > _JOINED_FILTERS
        if geometry.is_narrow or (is_large and not geometry.is_lanewise):
            return False
    return True


def _choice(
    instruction: Instruction, layout: Layout, threads: int, algorithm: Algorithm, narrowest: int
) -> tuple[Geometry, Algorithm]:
    op, (first, second), output = instruction.op, instruction.operands, instruction.output
    weights = (output if isinstance(op, ConvolveWeightGradient) else second).shape
    direction: Direction
    if isinstance(op, ConvolveWeightGradient):
        conv, direction, shapes = op.forward, "weight gradient", (second.shape, first.shape)
    elif isinstance(op, ConvolveInputGradient):
        conv, shapes = op.forward, (first.shape, op.result)
        direction = "gradients" if instruction.weight_gradient else "input gradient"
    else:
        assert isinstance(op, Convolve)
        conv, direction, shapes = op, "forward", (first.shape, output.shape)
    source, result = map(as_maps, shapes)
    kernel, is_lanewise = as_maps(weights)[2:], isinstance(layout, LanewiseFilters)
    geometry = Geometry(conv, direction, source, result, kernel, is_lanewise, threads)
    # With one pixel a sample, a layer takes little time, and is often the one that decides.
    y = shapes[not geometry.is_transposed]
    if narrowest != FLOAT32 and math.prod(y[1:]) > weights[0] and direction != "gradients":
        return _narrowed(geometry, algorithm, narrowest)
    return geometry, algorithm


def _narrowed(
    geometry: Geometry, algorithm: Algorithm, narrowest: int
) -> tuple[Geometry, Algorithm]:
    """Narrow numbers where they should be faster.

    The choice is the same for all batch sizes and thread counts. Rounding to few bits magnifies
    the small differences between algorithms, and a sample's result must not depend on its batch.
    """
    usual = replace(
        geometry,
        source=(_USUAL_BATCH, *geometry.source[1:]),
        result=(_USUAL_BATCH, *geometry.result[1:]),
        threads=1,
    )
    is_winograd = geometry.taps > 1 and bool(_scheme(usual, algorithm).filter_stride)
    channels = min(geometry.source[1], geometry.result[1])
    numbers = numbers_for(narrowest, channels) if geometry.op.groups == 1 else FLOAT32
    if numbers != FLOAT32:
        is_paired = geometry.direction == "weight gradient"
        packing = None if is_paired else packing_of(numbers, geometry.inputs)
        narrow = replace(usual, packing=packing, is_paired=is_paired)
        if not is_winograd or _cost(narrow, _scheme(narrow, "direct")) < _cost(
            usual, _scheme(usual, algorithm)
        ):
            return replace(geometry, packing=packing, is_paired=is_paired), "direct"
    return geometry, "winograd" if is_winograd else "direct"


def _filter_floats(geometry: Geometry, scheme: Scheme) -> int:
    return PLANES * scheme.filter_stride or geometry.filter_size


@functools.lru_cache(maxsize=1024)
def _scheme(geometry: Geometry, algorithm: Algorithm) -> Scheme:
    schemes = [] if algorithm == "direct" else winograd_schemes(geometry)
    if algorithm != "winograd" or not schemes:
        schemes.insert(0, direct_scheme(geometry))
    return min(schemes, key=functools.partial(_cost, geometry))


def _cost(geometry: Geometry, scheme: Scheme) -> float:
    band = geometry.op.groups * scheme.staging_cost + len(geometry.panels) * scheme.panel_cost
    return scheme.banding.count * band + PLANES * scheme.filter_stride / LANES * _PLANES_COST


@functools.lru_cache(maxsize=1024)
def _tasks(geometry: Geometry, algorithm: Algorithm) -> tuple[int, list[list[int]]]:
    """The number of chunks, and each share's ranges of panels, source and result channels."""
    scheme, panels = _scheme(geometry, algorithm), geometry.panels
    vectors = _filter_floats(geometry, scheme) / LANES / len(panels)
    at_once = 1 + geometry.is_paired
    chunks, shares = split_work(
        math.ceil(scheme.banding.count / at_once),
        len(panels),
        geometry.threads,
        staging=at_once * scheme.staging_cost * _RESTAGING,
        panel=at_once * scheme.panel_cost,
        chunk=vectors * _GRADIENT_COST if geometry.gathers else 0,
    )
    cuts = itertools.pairwise(len(panels) * share // shares for share in range(shares + 1))
    return chunks, [
        [first, stop, panels[first, 0], panels[stop - 1, 1], panels[first, 2], panels[stop - 1, 3]]
        for first, stop in cuts
    ]


def _fetching_filters(geometry: Geometry, scheme: Scheme, side: Side, stride: int) -> Product:
    """The side's product, which fetches its filters ahead if they cannot stay in the cache."""
    pitch = geometry.depth * LANES * (1 if scheme.filter_stride else geometry.taps)
    fetched = math.ceil(pitch / side.product.tile_count)
    if _filter_floats(geometry, scheme) <= _CACHED_FILTERS or fetched > _MOST_FETCHED:
        return side.product
    return replace(
        side.product,
        filter_pitch=pitch,
        fetched_floats=fetched,
        makes_filters=side is scheme.gathering,
        plane_stride=stride,
    )


def _plan(plan: Plan, geometry: Geometry, weights: Term, algorithm: Algorithm) -> None:
    scheme, (chunks, shares) = _scheme(geometry, algorithm), _tasks(geometry, algorithm)
    instruction, scratch = plan.instruction, Region(scheme.scratch)
    plan.kernel = f"{scheme.name} {geometry.kernel[0]}x{geometry.kernel[1]} {geometry.direction}"
    results, gathering, collecting = _NO_RESULTS, _NO_GATHERING, list[Launch]()
    if side := scheme.results:
        results = Results(
            product=_fetching_filters(geometry, scheme, side, scheme.filter_stride),
            filters=prepared_filters(plan, geometry, scheme, weights),
            planes=side.planes,
            sink=plan.sink(instruction.epilogue, side.window, chunks, scratch, instruction.sums),
        )
    if side := scheme.gathering:
        summed = _gradient_planes(plan, geometry, scheme, chunks, len(shares), scratch)
        gathering, collecting = _gathering(plan, geometry, scheme, side, chunks, summed)
    tiles = sum(side.product.tile_count for side in scheme.sides) * len(geometry.panels)
    job = ConvJob(
        # A weight gradient by itself has dy and x as its operands, and x as its source.
        source=plan.source(instruction.operands[not geometry.emits], scheme.source),
        planes=scheme.planes,
        results=results,
        gathering=gathering,
        bands=scheme.banding.count,
        chunks=chunks,
        shares=Ints.to(shares),
        share_count=len(shares),
        filter_stride=scheme.filter_stride,
        prefetch_tiles=tiles * (PLANES if scheme.filter_stride else 1) * (len(shares) == 1),
    )
    tasks = chunks * len(shares)
    transforms_again = scheme.filter_stride and geometry.op.groups == 1 and len(shares) > 1
    if transforms_again and job.bands < plan.threads:  # all bands' planes must have room at once
        job = _sharing_planes(plan, job, tiles, scratch.size)
    if packing := geometry.packing:
        most = max(_WAITING_FLOATS // packing.pitch, _LEAST_WAITING)
        narrow = narrow_conv.NarrowConvJob(
            conv=job, packing=packing, waiting=scratch.take(most * packing.pitch), most_waiting=most
        )
        launch = Launch(_NARROW_KERNELS[packing.numbers], narrow, tasks, scratch.size)
        plan.add(f"{plan.kernel} in {NAMES[packing.numbers]}", launch)
    elif geometry.is_paired:
        paired = narrow_conv.PairedGradientJob(conv=job, second=scratch.size)
        launch = Launch(narrow_conv.weight_gradient_bfloat16, paired, tasks, 2 * scratch.size)
        plan.add(f"{plan.kernel} in bfloat16", launch)
    else:
        plan.launches.append(Launch(convolve, job, tasks, scratch.size))
    plan.finish(results.sink, chunks, instruction.sums)
    plan.launches += collecting


def _sharing_planes(plan: Plan, job: ConvJob, tiles: int, scratch: int) -> ConvJob:
    """Adds a launch that transforms the source, which each share would otherwise do again."""
    floats, channels = PLANES * job.planes.stride, job.source.window.channels
    planes, own_tiles = plan.temporary(job.bands * floats), PLANES * tiles // job.share_count
    job = replace(job, shares_planes=True, shared_planes=planes, prefetch_tiles=own_tiles)
    vectors = panel_count(channels)
    count = piece_count(job.bands, vectors, plan.threads)
    cuts = (min(vectors * piece // count * LANES, channels) for piece in range(count + 1))
    transforming = replace(
        job,
        results=_NO_RESULTS,
        gathering=_NO_GATHERING,
        chunks=job.bands,
        shares=Ints.to([[0, 0, *piece, 0, 0] for piece in itertools.pairwise(cuts)]),
        share_count=count,
    )
    plan.launches.append(Launch(convolve, transforming, job.bands * count, scratch))
    return job


def _gradient_planes(
    plan: Plan, geometry: Geometry, scheme: Scheme, chunks: int, shares: int, scratch: Region
) -> GradientPlanes:
    most_panels = math.ceil(len(geometry.panels) / shares)
    stride = scratch_pitch(most_panels * geometry.depth * LANES) if scheme.filter_stride else 0
    is_small = PLANES * stride <= _SCRATCH_PLANES
    return GradientPlanes(
        first=Floats() if is_small else plan.temporary(chunks * shares * PLANES * stride),
        scratch=scratch.take(PLANES * stride) if is_small else 0,
        stride=stride,
        size=geometry.kernel[0],
        depth=geometry.depth,
        is_flipped=is_flipped(geometry, scheme),
    )


def _gathering(
    plan: Plan, geometry: Geometry, scheme: Scheme, side: Side, chunks: int, summed: GradientPlanes
) -> tuple[Gathering, list[Launch]]:
    """And the launches that turn the chunks' sums into the gradient, as the filters are stored."""
    instruction, launches = plan.instruction.weight_gradient or plan.instruction, list[Launch]()
    gradient = plan.pointer(instruction.output)
    if needs_transposing(geometry):
        stored, gradient = gradient, plan.temporary(geometry.filter_size)
        launches.append(transposing(geometry, gradient, stored, back=True))
    lanes = geometry.panels[:, 3] - geometry.panels[:, 2]
    size, vectors = geometry.filter_size + LANES, geometry.taps * geometry.depth
    if chunks > 1 or lanes.min() < LANES:
        collect = filter_kernels.CollectJob(
            gradient=gradient,
            partial=(gradient := plan.temporary(chunks * size)),
            chunks=chunks,
            chunk_stride=size,
            vectors=vectors,
            lanes=Ints.to(lanes),
            pieces=piece_count(len(lanes), vectors, plan.threads),
        )
        tasks = len(lanes) * collect.pieces
        launches.insert(0, Launch(filter_kernels.collect_gradient, collect, tasks))
    gathering = Gathering(
        product=_fetching_filters(geometry, scheme, side, summed.stride),
        other=plan.source(instruction.operands[geometry.is_transposed], side.window),
        planes=side.planes,
        gradient=gradient,
        chunk_stride=size,
        summed=summed,
    )
    return gathering, launches
