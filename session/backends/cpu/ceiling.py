"""The machine's practical arithmetic limit: the kernels' own tile, on data that stays in cache."""

import time

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.prefetch import LIST_FLOATS
from session.backends.cpu.kernels.product import BROAD, SHORT, TALL, WIDE, RepeatJob, repeat_product
from session.backends.cpu.native.threads import Batch, Launch
from session.backends.cpu.plans.product import Block, build_product, grid

_PANELS, _ROWS = (BROAD, 3 * SHORT) if BROAD else (WIDE, 2 * TALL)
_DEPTH, _REPEATS = 200 // _PANELS, 2000


def measure_ceiling(threads: int) -> float:
    """The best of a few tries, in floating-point operations a second."""
    b_start = LIST_FLOATS + _ROWS * _DEPTH // LANES * LANES + LANES
    c_start = b_start + _PANELS * _DEPTH * LANES
    rows, terms = range(_ROWS), range(_DEPTH)
    block = Block(grid((rows, _DEPTH)), grid((rows, LANES)), grid((terms, 1)), grid((terms, LANES)))
    panels = [
        [LIST_FLOATS, b_start + panel * _DEPTH * LANES, c_start + panel * _ROWS * LANES, LANES]
        for panel in range(_PANELS)
    ]
    product = build_product([block], 1, LANES, np.array(panels))
    job, tasks = RepeatJob(product=product, panels=_PANELS, repeats=_REPEATS), 16 * threads
    batch = Batch([Launch(repeat_product, job, tasks, c_start + _PANELS * _ROWS * LANES)], {})
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        batch.run(threads)
        seconds.append(time.perf_counter() - start)
    return 2 * tasks * _REPEATS * _ROWS * _DEPTH * _PANELS * LANES / min(seconds)
