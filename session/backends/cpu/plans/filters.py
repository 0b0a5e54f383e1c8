"""Plans the launches that make stored filters into those that a product reads."""

from dataclasses import replace

from session.backends.cpu.frozen_filters import FilterCopy
from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import filters as filter_kernels
from session.backends.cpu.kernels import narrow_conv
from session.backends.cpu.kernels.narrowing import Packing
from session.backends.cpu.kernels.winograd import PATCHES, PLANES
from session.backends.cpu.layouts import panel_count
from session.backends.cpu.native.structs import Floats
from session.backends.cpu.native.threads import Launch
from session.backends.cpu.plans.bands import piece_count
from session.backends.cpu.plans.geometry import Geometry, Scheme
from session.backends.cpu.plans.narrow import NAMES
from session.backends.cpu.plans.operands import Plan
from session.graph.op import Term

#: Transformed filters take four times the memory.
_KEPT_PLANES = 1024 * 1024


def transposing(geometry: Geometry, filters: Floats, target: Floats, *, back: bool) -> Launch:
    """From the stored filters to those of a transposed product, or `back`."""
    groups, taps = geometry.op.groups, geometry.taps
    # The real vectors of a tap, and the stored ones, in either order of channels.
    usual = (geometry.result[1] // groups,) * 2
    transposed = (geometry.inputs, replace(geometry, packing=None).depth)
    (depth, stored), (lanes, stored_after) = (transposed, usual) if back else (usual, transposed)
    panels = len(geometry.panels) if geometry.is_lanewise else groups * panel_count(depth)
    job = filter_kernels.TransposeJob(
        filters=filters,
        transposed=target,
        taps=taps,
        depth=depth,
        stored=stored,
        transposed_stored=stored_after,
        panels=0 if geometry.is_lanewise else panel_count(lanes),
        transposed_panels=panel_count(depth),
        pieces=piece_count(panels, taps, geometry.threads),
    )
    return Launch(filter_kernels.transpose_filters, job, panels * job.pieces)


def is_flipped(geometry: Geometry, scheme: Scheme) -> bool:
    return geometry.is_transposed and scheme.planes.kind == PATCHES


def needs_transposing(geometry: Geometry) -> bool:
    """Depthwise filters are their own transpose."""
    return geometry.is_transposed and not (geometry.is_lanewise and geometry.inputs == 1)


def prepared_filters(plan: Plan, geometry: Geometry, scheme: Scheme, weights: Term) -> Floats:
    """Adds the launches that make the filters as the product reads them."""
    filters = plan.pointer(weights)
    if needs_transposing(geometry):
        stored, filters = filters, plan.temporary(replace(geometry, packing=None).filter_size)
        plan.launches.append(transposing(geometry, stored, filters, back=False))
    if scheme.filter_stride:
        return _winograd_filters(plan, geometry, scheme, weights, filters)
    if geometry.packing:
        return _narrow_filters(plan, geometry, geometry.packing, weights, filters)
    return filters


def _winograd_filters(
    plan: Plan, geometry: Geometry, scheme: Scheme, weights: Term, filters: Floats
) -> Floats:
    """Frozen filters are transformed only when they have changed, unless they are large."""
    offset, panels = plan.program.places[weights].offset, len(geometry.panels)
    name, size = f"Winograd filters from {offset}", PLANES * scheme.filter_stride
    is_kept = plan.is_frozen and size <= _KEPT_PLANES
    job = filter_kernels.WinogradFiltersJob(
        filters=filters,
        planes=Floats(name) if is_kept else plan.temporary(size),
        stride=scheme.filter_stride,
        size=geometry.kernel[0],
        depth=geometry.depth,
        is_flipped=is_flipped(geometry, scheme),
        pieces=piece_count(panels, geometry.depth, plan.threads),
    )
    launch = Launch(filter_kernels.winograd_filters, job, panels * job.pieces)
    if is_kept:
        plan.filter_copy = FilterCopy(name, size, offset, launch)
    else:
        plan.launches.append(launch)
    return job.planes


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
        plan.filter_copy = FilterCopy(name, size, offset, launch)
    return job.narrowed
