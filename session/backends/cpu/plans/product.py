"""Builds the tables of a `Product` from lists of rows and of the terms that they sum."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from session.backends.cpu.kernels import product as table
from session.backends.cpu.kernels.product import BROAD, FLAT, SHORT, TALL, Product
from session.backends.cpu.native.structs import Ints

Offsets = NDArray[np.int64]

#: A longer sum is made in passes, so that each pass's vectors of b stay in the first-level cache.
#: A weight gradient has few tiles, and short passes also spread its prefetching evenly.
PASS_DEPTH, SHORT_PASS_DEPTH = 256, 64


def grid(*axes: tuple[Iterable[int], int]) -> Offsets:
    """The offsets of all combinations of (indices, pitch) along several axes, in row order."""
    offsets = np.zeros(1, np.int64)
    for indices, pitch in axes:
        offsets = np.add.outer(offsets, np.fromiter(indices, np.int64) * pitch).ravel()
    return offsets


@dataclass(frozen=True)
class Block:
    """Rows that sum over the same terms: c[c_row] = the sum of a[a_row + a_k] * b[b_k]."""

    a_rows: Offsets
    c_rows: Offsets
    a_terms: Offsets
    b_terms: Offsets


def is_broad(panels: int) -> bool:
    """Whether a product takes broad tiles, given how many of its panels read the same a."""
    return 0 < BROAD <= panels


@functools.lru_cache(maxsize=4096)
def tile_heights(rows: int, broad: bool) -> list[int]:
    """Tiles that cover `rows` rows with the least to spare, and then in the fewest tiles."""
    most, least = (SHORT, FLAT) if broad else (TALL, SHORT)
    options = [
        [most] * max(math.ceil((rows - short * least) / most), 0) + [least] * short
        for short in range(most)
    ]
    return min(options, key=lambda heights: (sum(heights), len(heights)))


def build_product(
    blocks: Iterable[Block], a_step: int, b_step: int, panels: Offsets, pass_depth: int = PASS_DEPTH
) -> Product:
    """`panels` has a row for each panel: its offsets in a, b and c, and its real lanes."""
    tiles: list[Offsets] = []
    runs: list[Offsets] = []
    run_count, broad = 0, is_broad(int(np.sum(panels[:, 0] == panels[0, 0])))
    for block in blocks:
        entries = _entries(block, broad)
        depth = len(block.a_terms)
        passes = max(round(depth / pass_depth), 1)
        for start, stop in itertools.pairwise(depth * cut // passes for cut in range(passes + 1)):
            runs.append(_runs(block.a_terms[start:stop], block.b_terms[start:stop], a_step, b_step))
            tiles.append(entries.copy())
            tiles[-1][:, table.FIRST_RUN] = run_count
            run_count += len(runs[-1])
            tiles[-1][:, table.LAST_RUN] = run_count
            tiles[-1][:, table.CONTINUES] = start > 0
    return Product(
        tiles=Ints.to(np.concatenate(tiles)),
        tile_count=sum(map(len, tiles)),
        runs=Ints.to(np.concatenate(runs)),
        a_step=a_step,
        b_step=b_step,
        panels=Ints.to(panels),
        is_broad=broad,
    )


def _entries(block: Block, broad: bool) -> Offsets:
    count = len(block.a_rows)
    heights = np.array(tile_heights(count, broad))
    # Spare rows of a tile repeat its last real one, and so store the same sum again.
    stops = np.cumsum(heights)[:, None]
    rows = np.minimum(stops - heights[:, None] + np.arange(TALL), np.minimum(stops, count) - 1)
    entries = np.zeros((len(heights), table.ENTRY), np.int64)
    entries[:, table.HEIGHT] = heights
    entries[:, table.A_ROWS : table.C_ROWS] = block.a_rows[rows]
    entries[:, table.C_ROWS :] = block.c_rows[rows]
    return entries


def _runs(a: Offsets, b: Offsets, a_step: int, b_step: int) -> Offsets:
    """(first a, first b, the b after the last) of each segment that moves by the steps."""
    breaks = np.ones(len(a), bool)
    breaks[1:] = (np.diff(a) != a_step) | (np.diff(b) != b_step)
    starts = np.flatnonzero(breaks)
    stops = b[starts] + b_step * np.diff(starts, append=len(a))
    return np.stack([a[starts], b[starts], stops], axis=1)
