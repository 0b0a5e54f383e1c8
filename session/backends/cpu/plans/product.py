"""Builds the tables of a `Product` from lists of rows and of the terms that they sum."""

import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import amx_product as amx
from session.backends.cpu.kernels import product as table
from session.backends.cpu.kernels.product import BROAD, FLAT, FLOAT32, SHORT, TALL, Product
from session.backends.cpu.native.amx import MOST_STEPS
from session.backends.cpu.native.structs import Ints
from session.base.records import record
from session.graph.op import Pair

Offsets = NDArray[np.int64]

#: A longer sum is made in passes, so that each pass's vectors of b stay in the first-level cache.
#: A weight gradient has few tiles, and short passes also spread its prefetching evenly.
PASS_DEPTH, SHORT_PASS_DEPTH = 256, 64
_BROAD_TILES = SHORT, FLAT


def grid(*axes: tuple[Iterable[int], int]) -> Offsets:
    """The offsets of all combinations of (indices, pitch) along several axes, in row order."""
    offsets = np.zeros(1, np.int64)
    for indices, pitch in axes:
        offsets = np.add.outer(offsets, np.fromiter(indices, np.int64) * pitch).ravel()
    return offsets


@record
class Block:
    """Rows that sum over the same terms: c[c_row] = the sum of a[a_row + a_k] * b[b_k]."""

    a_rows: Offsets
    c_rows: Offsets
    a_terms: Offsets
    b_terms: Offsets


def tiles_for(panels: int, numbers: int) -> Pair:
    """The two heights of a product's tiles, given how many of its panels read the same a."""
    if amx.is_on_amx(numbers):
        return amx.ROWS, LANES
    return _BROAD_TILES if 0 < BROAD <= panels else (TALL, SHORT)


@functools.lru_cache(maxsize=4096)
def tile_heights(rows: int, tiles: Pair) -> list[int]:
    """Tiles that cover `rows` rows with the least to spare, and then in the fewest tiles."""
    most, least = tiles
    options = [
        [most] * max(math.ceil((rows - short * least) / most), 0) + [least] * short
        for short in range(most)
    ]
    return min(options, key=lambda heights: (sum(heights), len(heights)))


def build_product(
    blocks: Iterable[Block],
    a_step: int,
    b_step: int,
    panels: Offsets,
    pass_depth: int = PASS_DEPTH,
    numbers: int = FLOAT32,
) -> Product:
    """`panels` has a row for each panel: its offsets in a, b and c, and its real lanes."""
    tiles: list[Offsets] = []
    runs: list[Offsets] = []
    run_count, heights = 0, tiles_for(int(np.sum(panels[:, 0] == panels[0, 0])), numbers)
    unit = LANES if amx.is_on_amx(numbers) else 1
    terms = 0
    for block in blocks:
        entries = _entries(block, heights)
        depth = len(block.a_terms)
        terms += depth * len(entries)
        passes = max(round(depth / pass_depth), 1)
        cuts = (math.ceil(depth * cut // passes / unit) * unit for cut in range(passes + 1))
        for start, stop in itertools.pairwise(cuts):
            assert unit == 1 or stop - start <= MOST_STEPS * LANES, "AMX has no room for the pass"
            runs.append(_runs(block.a_terms[start:stop], block.b_terms[start:stop], a_step, b_step))
            tiles.append(entries.copy())
            tiles[-1][:, table.FIRST_RUN] = run_count
            run_count += len(runs[-1])
            tiles[-1][:, table.LAST_RUN] = run_count
            tiles[-1][:, table.CONTINUES] = start > 0
    tile_count = sum(map(len, tiles))
    return Product(
        tiles=Ints.to(np.concatenate(tiles)),
        tile_count=tile_count,
        runs=Ints.to(np.concatenate(runs)),
        tile_depth=max(terms // tile_count, 1),
        a_step=a_step,
        b_step=b_step,
        panels=Ints.to(panels),
        is_broad=heights == _BROAD_TILES,
    )


def _entries(block: Block, tiles: Pair) -> Offsets:
    count, room = len(block.a_rows), max(TALL, *tiles)
    heights = np.array(tile_heights(count, tiles))
    # Spare rows of a tile repeat its last real one, so that they may store the same sum again.
    stops = np.cumsum(heights)[:, None]
    rows = np.minimum(stops - heights[:, None] + np.arange(room), np.minimum(stops, count) - 1)
    entries = np.zeros((len(heights), table.A_ROWS), np.int64)
    entries[:, table.HEIGHT] = rows[:, -1] - rows[:, 0] + 1
    return np.hstack([entries, block.a_rows[rows], block.c_rows[rows]])


def _runs(a: Offsets, b: Offsets, a_step: int, b_step: int) -> Offsets:
    """(first a, first b, the b after the last) of each segment that moves by the steps."""
    breaks = np.ones(len(a), bool)
    breaks[1:] = (np.diff(a) != a_step) | (np.diff(b) != b_step)
    starts = np.flatnonzero(breaks)
    stops = b[starts] + b_step * np.diff(starts, append=len(a))
    return np.stack([a[starts], b[starts], stops], axis=1)
