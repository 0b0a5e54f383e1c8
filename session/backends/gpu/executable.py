"""A program's plans, bound to memory and run, call by call or as captured CUDA graphs."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from session.backends.base import REFERENCE, Executable, Memory
from session.backends.gpu.bfloat16 import BFLOAT16
from session.backends.gpu.device import Device
from session.backends.gpu.launch import Launch
from session.backends.gpu.plans import HALTED, Convolution, Planner, Rounded, Scratch, converted
from session.backends.reference.interpreter import interpret
from session.compiler.layout import Array
from session.compiler.program import PHASES, Phase, Program, aligned
from session.graph.op import Term

_Call = Callable[[], None]


def stored(memory: Memory, term: Term) -> Array:
    """A term's elements as a kernel takes them: flat, and bfloat16 as uint16."""
    flat, place = memory.flat(term), memory.program.places[term]
    return flat.view(np.uint16) if place.number_type == BFLOAT16 else flat


class GpuExecutable(Executable):
    """Its workspace holds the parameters rounded to bfloat16, if any are, and then the scratch."""

    def __init__(
        self, program: Program, device: Device, halted: Array, *, tf32: bool, captures: bool
    ) -> None:
        self._device, self._halted, self._captures = device, halted, captures
        planner = Planner(program, tf32)
        self.plans = [planner.plan(instruction) for instruction in program.instructions]
        self.kernels: list[str] = [plan.kernel for plan in self.plans]
        arrays = [array for plan in self.plans for array in plan.arrays()]
        rounded = [array.term for array in arrays if isinstance(array, Rounded)]
        ends = (program.places[term].offset + math.prod(term.shape) for term in rounded)
        self._rounded_count = max(ends, default=0)
        self._scratch_start = aligned(Scratch(np.uint16, self._rounded_count).elements)
        scratch = max((array.elements for array in arrays if isinstance(array, Scratch)), default=0)
        self.workspace = self._scratch_start + scratch

    def bind(self, memory: Memory) -> None:
        self._memory = memory
        self._workspace = memory.spaces["arena"][memory.program.arena_size :]
        # All plans are built before any is bound, so that they share the largest workspace.
        for index, plan in enumerate(self.plans):
            problems = (step.problem for step in plan.steps if isinstance(step, Convolution))
            if not all(map(self._device.convolver.supports, problems)):
                self.kernels[index] = REFERENCE
        self._rounding: list[_Call] = []
        if count := self._rounded_count:
            copy, masters = self._workspace.view(np.uint16), memory.spaces["parameters"]
            launch = converted("to_channels_last", copy, masters, (count,), True)
            self._rounding.append(launch.bind(self._device))
        self._calls = [self._bound(index) for index in range(len(self.plans))]
        self._phases = {phase: list(self._grouped(phase)) for phase in PHASES}

    def _bound(self, index: int) -> list[_Call]:
        device, memory = self._device, self._memory
        if self.kernels[index] == REFERENCE:
            return [
                functools.partial(interpret, device.xp, memory.program.instructions[index], memory)
            ]
        return [
            step.bind(device, self._find)
            if isinstance(step, Launch)
            else device.convolver.bind(step.problem, *map(self._find, step.arrays))
            for step in self.plans[index].steps
        ]

    def _find(self, array: Any) -> Array:
        match array:
            case Term():
                return stored(self._memory, array)
            case Rounded(term):
                start = self._memory.program.places[term].offset
                return self._workspace.view(np.uint16)[start : start + math.prod(term.shape)]
            case Scratch():
                start = self._scratch_start
                return self._workspace[start : start + array.elements].view(array.type)
        return self._halted if array is HALTED else self._device.xp.asarray(array)

    def _grouped(self, phase: Phase) -> Iterator[_Call]:
        """Reference kernels allocate and call cuBLAS, so they stay between the captured graphs."""
        listing = [(True, call) for call in self._rounding if phase == "forward"]
        for index, instruction in enumerate(self._memory.program.instructions):
            if instruction.phase == phase:
                listing += [(self.kernels[index] != REFERENCE, call) for call in self._calls[index]]
        for is_ours, group in itertools.groupby(listing, key=lambda entry: entry[0]):
            calls = [call for _, call in group]
            yield from [_Captured(self._device, calls)] if is_ours and self._captures else calls

    def run(self, phase: Phase) -> None:
        for call in self._phases[phase]:
            call()

    def one_by_one(self) -> list[_Call]:
        def finish(calls: Sequence[_Call]) -> None:
            with self._device.active():
                for call in calls:
                    call()
                self._device.stream.synchronize()

        return [
            functools.partial(finish, calls if index else [*self._rounding, *calls])
            for index, calls in enumerate(self._calls)
        ]


class _Captured:
    """Calls that run as they are once, which loads their code, and from then on as one graph."""

    def __init__(self, device: Device, calls: Sequence[_Call]) -> None:
        self._stream, self._calls = device.stream, calls
        self._is_warm = False
        self._graph: Any = None

    def __call__(self) -> None:
        if not self._is_warm:
            self._issue()
            self._is_warm = True
            return
        if self._graph is None:
            self._stream.begin_capture()
            try:
                self._issue()
            finally:
                graph = self._stream.end_capture()
            self._graph = graph
        self._graph.launch(self._stream)

    def _issue(self) -> None:
        for call in self._calls:
            call()
