"""The work of a step that is in no program: taking in a batch, and the optimizer's update."""

import functools
import math
from dataclasses import replace

import numpy as np

from session.backends.base import Update, rule_settings
from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import update as optimizers
from session.backends.cpu.kernels.finite import FiniteJob, find_not_finite
from session.backends.cpu.native.structs import Doubles, Floats
from session.backends.cpu.native.threads import Call, Launch
from session.backends.cpu.plans.bands import chunk_count
from session.backends.cpu.plans.copy import to_channels_last
from session.backends.cpu.plans.operands import blank
from session.compiler.layout import Array
from session.graph.op import Shape
from session.graph.ops.update import UpdateRule


class Calls:
    """Keeps each launch for the next step. So only one thread may use it at a time."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._checking = functools.lru_cache(_checking)
        self._reordering = functools.lru_cache(_reordering)
        self._squaring = functools.lru_cache(_squaring)
        self._updating = functools.lru_cache(_updating)

    def all_finite(self, values: Array) -> bool:
        call, found = self._checking(values.size, self._threads)
        found[0] = 0
        call(self._threads, values=values)
        return not found[0]

    def to_channels_last(self, images: Array, target: Array) -> None:
        self._reordering(images.shape, self._threads)(self._threads, source=images, target=target)

    def norm(self, values: Array) -> float:
        call, totals = self._squaring(values.size)
        totals[:] = 0
        call(self._threads, values=values)
        return math.sqrt(totals.sum())

    def update(self, step: Update) -> None:
        table = [(each.start, each.stop, each.lr, each.decay) for each in step.segments]
        self._updating(step.rule, step.gradients.size, len(table))(
            self._threads,
            weights=step.weights,
            gradients=step.gradients,
            scale=step.clipped_scale(self.norm),
            segments=np.array(table, np.float64),
            **dict(zip(("first", "second"), step.state, strict=False)),
        )


def _slices(size: int) -> int:
    return math.ceil(size / optimizers.SLICE)


def _checking(size: int, threads: int) -> tuple[Call, Array]:
    found, tasks = np.zeros(1, np.float32), chunk_count(_slices(size), threads)
    job = FiniteJob(values=Floats(), size=size, tasks=tasks, found=Floats(found))
    return Call(Launch(find_not_finite, job, tasks)), found


def _reordering(shape: Shape, threads: int) -> Call:
    return Call(to_channels_last(shape, Floats(), Floats(), threads))


def _squaring(size: int) -> tuple[Call, Array]:
    totals = np.zeros(_slices(size) * LANES)
    job = optimizers.SquaresJob(values=Floats(), size=size, totals=Doubles(totals))
    return Call(Launch(optimizers.sum_squares, job, _slices(size))), totals


def _updating(rule: UpdateRule, size: int, segments: int) -> Call:
    job = replace(blank(optimizers.UpdateJob), segment_count=segments, **rule_settings(rule))
    return Call(Launch(optimizers.update, job, _slices(size)))
