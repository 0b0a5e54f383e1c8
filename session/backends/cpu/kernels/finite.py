"""Looks for NaN and infinity in a batch."""

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import chunk_bands
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.simd import fma, lane_sum, load, splat
from session.backends.cpu.native.structs import Floats, Struct


class FiniteJob(Struct):
    values: Floats
    size: int
    tasks: int
    found: Floats


@Kernel
def find_not_finite(job: FiniteJob, task: int, scratch: Floats) -> None:
    """Zero times infinity or NaN is NaN. The array is a user's, with no spare vector after it."""
    vectors, zero = job.size // LANES, splat(0)
    total = zero
    for vector in chunk_bands(vectors, job.tasks, task):
        total = fma(zero, load(job.values, vector * LANES), total)
    result = 1.0 * lane_sum(total)
    for at in range(vectors * LANES, job.size):
        result += 0.0 * job.values[at]
    if result != 0:
        job.found[0] = 1
