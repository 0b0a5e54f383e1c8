"""Copies between strided blocks: changes of layout, slices, borders and joins."""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import chunk_bands, fill
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import load, store_first
from session.backends.cpu.native.structs import Floats, Longs, Struct


class CopyJob(Struct):
    source: Floats
    target: Floats
    #: (size, stride in the source, stride in the target) for each axis, from the innermost on.
    axes: Longs
    axis_count: int
    #: The runs along the innermost axis, which are shared among the tasks.
    runs: int
    tasks: int


@inlined
def copy_run(source: Floats, target: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store_first(target, at, load(source, at), count - at)


@Kernel
def copy_block(job: CopyJob, task: int, scratch: Floats) -> None:
    count, source_step, target_step = job.axes[0], job.axes[1], job.axes[2]
    for run in chunk_bands(job.runs, job.tasks, task):
        source, target, rest = job.source, job.target, run
        for axis in range(1, job.axis_count):
            rest, index = divmod(rest, job.axes[3 * axis])
            source = source + index * job.axes[3 * axis + 1]
            target = target + index * job.axes[3 * axis + 2]
        if target_step == 1 and source_step == 1:
            copy_run(source, target, count)
        elif target_step == 1 and source_step == 0:
            fill(target, count, source[0])
        else:
            for index in range(count):
                target[index * target_step] = source[index * source_step]
