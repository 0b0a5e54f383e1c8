"""Cuts tensors into bands, and bands into tasks."""

import functools
import math
from dataclasses import replace

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.bands import Window
from session.backends.cpu.layouts import panel_count
from session.backends.cpu.plans.operands import Region
from session.base.records import record
from session.compiler.program import aligned

Maps = tuple[int, int, int, int]

#: Tasks for each thread, where they cost nothing, so that a slow thread can fall behind.
TASKS_PER_THREAD = 16
#: What a task costs beside its bands: nothing has fetched the first, and it has sums of its own.
_TASK_COST = 30_000


@record
class Span:
    """The `extent` positions first, first + step, ... along an axis. Some may be padding."""

    first: int
    extent: int
    step: int = 1
    #: How far `first` moves from one band to the next.
    advance: int = 0


@record
class Banding:
    """Bands of `rows` rows, from `images` images, over a tensor (N, C, H, W)."""

    tensor: Maps
    images: int
    rows: int

    @classmethod
    def of(cls, tensor: Maps, pixels: float, row_multiple: int = 1, threads: int = 1) -> "Banding":
        """Bands of about `pixels` pixels, which leave little over and the threads little idle."""
        batch, _, height, width = tensor
        if pixels >= 0.75 * height * width:
            return cls(tensor, _even_share(batch, pixels / (height * width), threads), height)
        rows, wanted = math.ceil(height / row_multiple), pixels / width / row_multiple
        units = _even_share(rows, wanted, threads, batch)
        return cls(tensor, 1, min(units * row_multiple, height))

    @property
    def down(self) -> int:
        return math.ceil(self.tensor[2] / self.rows)

    @property
    def count(self) -> int:
        return math.ceil(self.tensor[0] / self.images) * self.down

    @property
    def own_rows(self) -> Span:
        return Span(0, self.rows, advance=self.rows)

    def window(
        self, tensor: Maps, rows: Span, columns: Span, pitch: int, scratch: Region
    ) -> Window:
        """The part of any tensor that goes with each of these bands, and room for it in scratch.

        With a `pitch` of one vector, it lies there panel after panel.
        """
        batch, channels, height, width = tensor
        pixels = self.images * rows.extent * columns.extent
        panels = panel_count(channels) if pitch == LANES else 1
        # An odd distance spreads a pixel's panels over the cache's sets.
        stretch = pixels | 1 if panels > 1 else 1
        positions = range(
            columns.first, columns.first + columns.extent * columns.step, columns.step
        )
        real = [position for position in positions if 0 <= position < width]
        return Window(
            pixels=batch * height * width,
            height=height,
            width=width,
            channels=channels,
            images=self.images,
            rows=rows.extent,
            bands_down=self.down,
            top=rows.first,
            advance=rows.advance,
            row_step=rows.step,
            columns=columns.extent,
            margin=positions.index(real[0]) if real else 0,
            real_columns=len(real),
            left=real[0] if real else 0,
            column_step=columns.step,
            scratch=scratch.take(((panels - 1) * stretch + pixels) * pitch + LANES),
            pitch=pitch,
            row_pitch=columns.extent * pitch,
            image_pitch=rows.extent * columns.extent * pitch,
            stretch=stretch,
        )

    def inside(self, padded: Window) -> Window:
        """The bands' own pixels, where they lie in a window that has more around them."""
        own = self.window(
            self.tensor, self.own_rows, Span(0, self.tensor[3]), padded.pitch, Region()
        )
        return replace(
            own,
            scratch=padded.scratch - padded.top * padded.row_pitch + padded.margin * padded.pitch,
            row_pitch=padded.row_pitch,
            image_pitch=padded.image_pitch,
        )


@functools.lru_cache(maxsize=1024)
def _even_share(total: int, wanted: float, threads: int, repeats: int = 1) -> int:
    """A share near `wanted`, in which the threads get soonest through `repeats` times `total`."""
    low, high = (min(max(round(wanted * factor), 1), total) for factor in (0.7, 1.4))
    # Where bands are too few, the threads share out the channels instead.
    if repeats * math.ceil(total / low) < threads:
        threads = 1

    def badness(share: int) -> float:
        turns = math.ceil(repeats * math.ceil(total / share) / threads)
        return turns * threads * share / (repeats * total) + 0.03 * abs(math.log(share / wanted))

    return min(range(low, high + 1), key=badness)


def as_one_run(window: Window) -> Window:
    """The same window, as a single run of pixels where it is one in both tensor and scratch."""
    is_whole = (window.columns, window.real_columns) == (window.width, window.width)
    is_dense = (window.row_pitch, window.image_pitch) == (
        window.width * window.pitch,
        window.rows * window.width * window.pitch,
    )
    tiles_image = window.rows * window.bands_down == window.height
    is_in_order = (window.top, window.row_step) == (0, 1) and (
        window.bands_down == 1 or window.advance == window.rows
    )
    if not (is_whole and is_dense and tiles_image and is_in_order):
        return window
    run = window.images * window.rows * window.width
    return replace(
        window, height=1, width=run, columns=run, real_columns=run, images=1, rows=1, bands_down=1
    )


def scratch_pitch(channels: int) -> int:
    """Whole vectors, and an odd number of them where a column of pixels would crowd a cache set."""
    pitch = aligned(channels)
    return pitch + LANES if pitch >= 4 * LANES and pitch // LANES % 2 == 0 else pitch


def chunk_count(bands: int, threads: int) -> int:
    return min(bands, threads * TASKS_PER_THREAD)


def piece_count(parts: int, most: int, threads: int) -> int:
    """Into how many pieces to cut each of a few parts, so that every thread has work."""
    return min(math.ceil(threads / parts), most)


def split_work(
    bands: int, panels: int, threads: int, *, staging: float, panel: float, chunk: float
) -> tuple[int, int]:
    """The numbers of chunks of bands, and of shares of panels, that should finish soonest.

    The costs are those of staging a band, which each share repeats; of one panel of one band; and
    of one panel of one chunk.
    """

    def duration(split: tuple[int, int]) -> float:
        chunks, shares = split
        share = math.ceil(panels / shares)
        task = math.ceil(bands / chunks) * (staging + share * panel) + share * chunk
        total = bands * (shares * staging + panels * panel) + chunks * panels * chunk
        task, total = task + _TASK_COST, total + chunks * shares * _TASK_COST
        # Threads never run equally fast, so part of one task is spent waiting for the slowest.
        straggling = 0.15 * task if threads > 1 else 0
        return (
            max(total / threads + 0.5 * task * (chunks * shares % threads > 0), task) + straggling
        )

    counts = sorted({1, *(max(threads * 2**power // 16, 1) for power in range(9))})
    splits = [(min(c, bands), min(s, panels)) for c in counts for s in counts]
    return min(splits, key=duration)
