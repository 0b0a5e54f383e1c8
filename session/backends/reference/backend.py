"""The backend that runs every instruction with its reference kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.base import REFERENCE, Backend, Executable, Memory, Update
from session.backends.host_memory import allocate
from session.backends.reference.interpreter import interpret
from session.backends.reference.registry import ArrayModule
from session.backends.reference.update import adam, sgd
from session.compiler.layout import Array
from session.compiler.program import Phase, Program
from session.graph.ops.update import SgdRule


class _Interpreted(Executable):
    def __init__(self, xp: ArrayModule, program: Program) -> None:
        self._xp = xp
        self.kernels = [REFERENCE] * len(program.instructions)

    def bind(self, memory: Memory) -> None:
        self._memory = memory

    def run(self, phase: Phase) -> None:
        for instruction in self._memory.program.instructions:
            if instruction.phase == phase:
                interpret(self._xp, instruction, self._memory)

    def one_by_one(self) -> list[Callable[[], None]]:
        instructions = self._memory.program.instructions
        return [partial(interpret, self._xp, each, self._memory) for each in instructions]


class ReferenceBackend(Backend):
    """Unfused and in NCHW, on NumPy or on a module that mimics it, such as CuPy."""

    name = REFERENCE

    def __init__(self, dtype: str = "float32", xp: ArrayModule = np) -> None:
        self.dtype = np.dtype(dtype)
        self._xp = xp

    def zeros(self, size: int) -> Array:
        make = partial(self._xp.zeros, size, self.dtype)
        return allocate(size * self.dtype.itemsize, make) if self._xp is np else make()

    def to_device(self, values: NDArray[Any]) -> Array:
        return self._xp.asarray(values)

    def to_host(self, values: Array) -> NDArray[Any]:
        return super().to_host(values if self._xp is np else self._xp.asnumpy(values))

    def prepare(self, program: Program) -> Executable:
        return _Interpreted(self._xp, program)

    def norm(self, values: Array) -> float:
        return float(self._xp.sqrt((values.astype(self._xp.float64) ** 2).sum()))

    def update(self, step: Update) -> None:
        scale = step.clipped_scale(self.norm)
        for segment in step.segments:
            span = slice(segment.start, segment.stop)
            state = [slot[span] for slot in step.state]
            arrays = (step.weights[span], scale * step.gradients[span], state)
            with np.errstate(all="ignore"):
                if isinstance(step.rule, SgdRule):
                    sgd(self._xp, step.rule, segment, *arrays)
                else:
                    adam(self._xp, step.rule, segment, *arrays)
