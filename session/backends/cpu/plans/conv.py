"""Plans a convolution or dense layer, or a gradient of one. Shapes alone pick the algorithm."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Literal

from session.backends.cpu.frozen_filters import NarrowCopy
from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import filters as filter_kernels
from session.backends.cpu.kernels import narrow_conv
from session.backends.cpu.kernels.conv import (
    ConvJob,
    WeightGradientJob,
    Work,
    convolve,
    weight_gradient,
)
from session.backends.cpu.kernels.narrowing import Packing
from session.backends.cpu.kernels.product import BFLOAT16, FLOAT32, INT8, INT16, Product
from session.backends.cpu.kernels.winograd import PATCHES, PLANES
from session.backends.cpu.layouts import FilterPanels, LanewiseFilters, panel_count
from session.backends.cpu.native.structs import Floats, Ints
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import piece_count, split_work
from session.backends.cpu.plans.direct import direct_scheme
from session.backends.cpu.plans.geometry import Direction, Geometry, Scheme
from session.backends.cpu.plans.narrow import NAMES, numbers_for, packing_of
from session.backends.cpu.plans.operands import Plan, Region
from session.backends.cpu.plans.winograd import winograd_schemes
from session.compiler.blend import Blend
from session.graph.op import Term
from session.graph.ops.linear import (
    Convolve,
    ConvolveInputGradient,
    ConvolveWeightGradient,
    as_maps,
)

#: "winograd" is taken wherever it applies, and "auto" where it should be faster.
Algorithm = Literal["auto", "direct", "winograd"]

#: The cycles that it takes to write a vector of filters or of their gradient, and read it back.
_FILTER_COST = 16
_CACHED_FILTERS = 64 * 1024
_USUAL_BATCH = 8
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
    op, (first, second), output = instruction.op, instruction.operands, instruction.output
    weights = output if isinstance(op, ConvolveWeightGradient) else second.tensor
    layout = plan.program.places[weights].layout
    if not isinstance(layout, FilterPanels):
        return False

    direction: Direction
    if isinstance(op, ConvolveWeightGradient):
        conv, direction, shapes = op.forward, "weight gradient", (second.shape, first.shape)
    elif isinstance(op, ConvolveInputGradient):
        conv, direction, shapes = op.forward, "input gradient", (first.shape, op.result)
    else:
        assert isinstance(op, Convolve)
        conv, direction, shapes = op, "forward", (first.shape, output.shape)
    source, result = map(as_maps, shapes)
    kernel, is_lanewise = as_maps(weights.shape)[2:], isinstance(layout, LanewiseFilters)
    geometry = Geometry(conv, direction, source, result, kernel, is_lanewise, plan.threads)
    # With one pixel a sample, a layer takes little time, and is often the one that decides.
    y = shapes[not geometry.is_transposed]
    if narrowest != FLOAT32 and math.prod(y[1:]) > weights.shape[0]:
        geometry, algorithm = _narrowed(geometry, algorithm, narrowest)
    if direction == "weight gradient":
        _plan_weight_gradient(plan, geometry, algorithm)
    else:
        _plan_result(plan, geometry, weights, algorithm)
    return True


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
    # A narrow tile must have a run, and no tap reaches some pixels of such a gradient.
    has_gaps = geometry.is_transposed and any(
        stride > 1 and (size < stride or dilation > 1)
        for size, stride, dilation in zip(
            geometry.kernel, geometry.op.stride, geometry.op.dilation, strict=True
        )
    )
    if numbers != FLOAT32 and not has_gaps:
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
    return scheme.banding.count * band + PLANES * scheme.filter_stride / LANES * _FILTER_COST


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
        staging=at_once * scheme.staging_cost,
        panel=at_once * scheme.panel_cost,
        chunk=vectors * _FILTER_COST if geometry.direction == "weight gradient" else 0,
    )
    cuts = itertools.pairwise(len(panels) * share // shares for share in range(shares + 1))
    return chunks, [
        [first, stop, panels[first, 0], panels[stop - 1, 1], panels[first, 2], panels[stop - 1, 3]]
        for first, stop in cuts
    ]


def _fetching_filters(geometry: Geometry, scheme: Scheme) -> Product:
    """The scheme's product, which fetches its filters ahead if they cannot stay in the cache."""
    if _filter_floats(geometry, scheme) <= _CACHED_FILTERS:
        return scheme.product
    pitch = geometry.depth * LANES * (1 if scheme.filter_stride else geometry.taps)
    return replace(
        scheme.product,
        filter_pitch=pitch,
        fetched_floats=math.ceil(pitch / scheme.product.tile_count),
        makes_filters=geometry.direction == "weight gradient",
    )


def _work(
    plan: Plan, geometry: Geometry, algorithm: Algorithm, source: Blend, filters: Floats
) -> Work:
    scheme, (chunks, shares) = _scheme(geometry, algorithm), _tasks(geometry, algorithm)
    plan.kernel = f"{scheme.name} {geometry.kernel[0]}x{geometry.kernel[1]} {geometry.direction}"
    tiles = (
        scheme.product.tile_count * len(geometry.panels) * (PLANES if scheme.filter_stride else 1)
    )
    return Work(
        source=plan.source(source, scheme.source),
        product=_fetching_filters(geometry, scheme),
        bands=scheme.banding.count,
        chunks=chunks,
        shares=Ints.to(shares),
        share_count=len(shares),
        inputs=scheme.inputs,
        outputs=scheme.outputs,
        filters=filters,
        filter_stride=scheme.filter_stride,
        prefetch_tiles=tiles if len(shares) == 1 else 0,
    )


def _plan_result(plan: Plan, geometry: Geometry, weights: Term, algorithm: Algorithm) -> None:
    scheme, filters, panels = (
        _scheme(geometry, algorithm),
        plan.pointer(weights),
        len(geometry.panels),
    )
    if geometry.is_transposed:
        stored_depth = weights.shape[1]
        transpose = filter_kernels.TransposeJob(
            filters=filters,
            transposed=(filters := plan.temporary(replace(geometry, packing=None).filter_size)),
            taps=geometry.taps,
            depth=stored_depth,
            panels=0 if geometry.is_lanewise else panel_count(geometry.inputs),
            transposed_panels=panel_count(stored_depth),
            pieces=(pieces := piece_count(panels, geometry.taps, plan.threads)),
        )
        plan.launches.append(Launch(filter_kernels.transpose_filters, transpose, panels * pieces))
    if scheme.filter_stride:
        transform = filter_kernels.WinogradFiltersJob(
            filters=filters,
            planes=(filters := plan.temporary(PLANES * scheme.filter_stride)),
            stride=scheme.filter_stride,
            size=geometry.kernel[0],
            depth=geometry.depth,
            is_flipped=geometry.is_transposed and scheme.inputs.kind == PATCHES,
            pieces=(pieces := piece_count(panels, geometry.depth, plan.threads)),
        )
        plan.launches.append(Launch(filter_kernels.winograd_filters, transform, panels * pieces))
    if geometry.packing:
        filters = _narrow_filters(plan, geometry, geometry.packing, weights, filters)

    instruction, scratch = plan.instruction, Region(scheme.scratch)
    work = _work(plan, geometry, algorithm, instruction.operands[0], filters)
    sink = plan.sink(instruction.epilogue, scheme.result, work.chunks, scratch, instruction.sums)
    job, tasks = ConvJob(work=work, sink=sink), work.chunks * work.share_count
    if packing := geometry.packing:
        most = max(_WAITING_FLOATS // packing.pitch, _LEAST_WAITING)
        narrow = narrow_conv.NarrowConvJob(
            conv=job, packing=packing, waiting=scratch.take(most * packing.pitch), most_waiting=most
        )
        launch = Launch(_NARROW_KERNELS[packing.numbers], narrow, tasks, scratch.size)
        plan.add(f"{plan.kernel} in {NAMES[packing.numbers]}", launch)
    else:
        plan.launches.append(Launch(convolve, job, tasks, scratch.size))
    plan.finish(sink, work.chunks, instruction.sums)


def _narrow_filters(
    plan: Plan, geometry: Geometry, packing: Packing, weights: Term, filters: Floats
) -> Floats:
    """Transposed filters are rounded in every pass, and the others whenever they have changed."""
    dtype, offset = NAMES[packing.numbers], plan.program.places[weights].offset
    name, size = f"{dtype} filters from {offset}", geometry.filter_size
    job = narrow_conv.NarrowFiltersJob(
        filters=filters,
        narrowed=plan.temporary(size) if geometry.is_transposed else Floats(name),
        packing=packing,
        taps=geometry.taps,
        depth=replace(geometry, packing=None).depth,
    )
    room = 2 * LANES * packing.pitch
    launch = Launch(narrow_conv.narrow_filters, job, len(geometry.panels), room)
    if geometry.is_transposed:
        plan.launches.append(launch)
    else:
        plan.narrow_copy = NarrowCopy(name, dtype, size, offset, launch)
    return job.narrowed


def _plan_weight_gradient(plan: Plan, geometry: Geometry, algorithm: Algorithm) -> None:
    scheme, (chunks, _) = _scheme(geometry, algorithm), _tasks(geometry, algorithm)
    (dy, x), gradient = plan.instruction.operands, plan.pointer(plan.instruction.output)
    lanes = geometry.panels[:, 3] - geometry.panels[:, 2]
    is_final = chunks == 1 and not scheme.filter_stride and lanes.min() == LANES
    size = _filter_floats(geometry, scheme) + LANES
    partial = gradient if is_final else plan.temporary(chunks * size)

    work = _work(plan, geometry, algorithm, x, partial)
    job = WeightGradientJob(work=work, dy=plan.source(dy, scheme.result), chunk_stride=size)
    tasks = chunks * work.share_count
    if geometry.is_paired:
        paired = narrow_conv.PairedGradientJob(gradient=job, second=scheme.scratch)
        launch = Launch(narrow_conv.weight_gradient_bfloat16, paired, tasks, 2 * scheme.scratch)
        plan.add(f"{plan.kernel} in bfloat16", launch)
    else:
        plan.launches.append(Launch(weight_gradient, job, tasks, scheme.scratch))
    if not is_final:
        collect = filter_kernels.CollectJob(
            partial=partial,
            chunks=chunks,
            chunk_stride=size,
            stride=scheme.filter_stride,
            gradient=gradient,
            taps=geometry.taps,
            depth=geometry.depth,
            lanes=Ints.to(lanes),
            pieces=piece_count(len(lanes), geometry.depth, plan.threads),
        )
        scratch = PLANES * (geometry.depth + 1) * LANES if scheme.filter_stride else 0
        tasks = len(lanes) * collect.pieces
        plan.launches.append(Launch(filter_kernels.collect_gradient, collect, tasks, scratch))
