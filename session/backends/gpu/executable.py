"""A program's plans, bound to memory and run, call by call or as captured CUDA graphs."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from session.backends.base import REFERENCE, Executable, Memory
from session.backends.gpu.cublas import bind_product
from session.backends.gpu.device import Device
from session.backends.gpu.launch import Launch
from session.backends.gpu.loss_scale import LossScale
from session.backends.gpu.numbers import dtype_of
from session.backends.gpu.plans.choosing import plan_for
from session.backends.gpu.plans.plan import HALTED, Convolution, Plan, Product, Scratch, View
from session.backends.reference.interpreter import interpret
from session.compiler.layout import OWN_TYPE, Array, NumberType
from session.compiler.program import PHASES, Phase, Program, aligned

_Call = Callable[[], None]


class _Bound(NamedTuple):
    """Reference kernels allocate, and CuPy will not capture cuBLAS. They run between graphs."""

    call: _Call
    can_capture: bool = True


class GpuExecutable(Executable):
    """Its workspace holds the parameters rounded to `half`, if any are, and then the scratch."""

    def __init__(
        self,
        program: Program,
        device: Device,
        halted: Array,
        loss_scale: LossScale | None,
        *,
        half: NumberType,
        tf32: bool,
        captures: bool,
    ) -> None:
        self._device, self._halted, self._loss_scale = device, halted, loss_scale
        self._captures = captures
        self.plans = [plan_for(program, each, tf32=tf32) for each in program.instructions]
        self.kernels: list[str] = [plan.kernel for plan in self.plans]
        count = aligned(max((plan.rounded for plan in self.plans), default=0))
        self._rounding = Plan(program, tf32)
        if count:
            masters = View("parameters", OWN_TYPE, 0, (count,), (1,))
            self._rounding.copy(View("rounded", half, 0, (count,), (1,)), masters)
        self._scratch_start = aligned(half.size(count))
        self.workspace = self._scratch_start + max((plan.scratch for plan in self.plans), default=0)

    def bind(self, memory: Memory) -> None:
        self._memory, program = memory, memory.program
        workspace = memory.spaces["arena"][program.arena_size :]
        self._spaces: dict[str, Array] = {"rounded": workspace}
        self._spaces["scratch"] = workspace[self._scratch_start :]
        self._spaces.update(memory.spaces.items())
        # All plans are built before any is bound, so that they share the largest workspace.
        for index, plan in enumerate(self.plans):
            problems = (step.problem for step in plan.steps if isinstance(step, Convolution))
            if not all(map(self._device.convolver.supports, problems)):
                self.kernels[index] = REFERENCE
        self._before = list(map(self._bound, self._rounding.steps))
        self._after: list[_Bound] = []
        if self._loss_scale and program.loss_scale:
            self._before.append(_Bound(self._loss_scale.giving(memory, program.loss_scale)))
            self._after += map(_Bound, self._loss_scale.removing(memory))
        self._calls = [
            [_Bound(functools.partial(interpret, self._device.xp, instruction, memory), False)]
            if kernel == REFERENCE
            else list(map(self._bound, plan.steps))
            for instruction, plan, kernel in zip(
                program.instructions, self.plans, self.kernels, strict=True
            )
        ]
        self._phases = {phase: list(self._grouped(phase)) for phase in PHASES}

    def _bound(self, step: Launch | Convolution | Product) -> _Bound:
        if isinstance(step, Product):
            return _Bound(bind_product(self._device.xp, step, self._find), can_capture=False)
        if isinstance(step, Convolution):
            return _Bound(self._device.convolver.bind(step.problem, *map(self._find, step.arrays)))
        return _Bound(step.bind(self._device, self._find))

    def _find(self, array: Any) -> Array:
        """A kernel takes only its address, so it runs on to the end of its buffer."""
        match array:
            case View(space, number_type, start):
                return self._spaces[space].view(dtype_of(number_type))[start:]
            case Scratch(dtype, start):
                return self._spaces["scratch"][start:].view(dtype)
        return self._halted if array is HALTED else self._device.xp.asarray(array)

    def _grouped(self, phase: Phase) -> Iterator[_Call]:
        listing = list(self._before) if phase == "forward" else []
        for instruction, calls in zip(self._memory.program.instructions, self._calls, strict=True):
            if instruction.phase == phase:
                listing += calls
        if phase == "backward":
            listing += self._after
        for can_capture, group in itertools.groupby(listing, key=lambda each: each.can_capture):
            run = [each.call for each in group]
            yield from [_Captured(self._device, run)] if can_capture and self._captures else run

    def run(self, phase: Phase) -> None:
        for call in self._phases[phase]:
            call()

    def one_by_one(self) -> list[_Call]:
        """The gradients that these leave are still times any loss scale."""

        def finish(calls: Sequence[_Bound]) -> None:
            with self._device.active():
                for each in calls:
                    each.call()
                self._device.stream.synchronize()

        return [
            functools.partial(finish, calls if index else [*self._before, *calls])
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
