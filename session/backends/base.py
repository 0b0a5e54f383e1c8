"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.compiler.layout import Array, Layout
from session.compiler.program import Phase, Program, Space
from session.graph.op import Shape, Term
from session.graph.ops.update import UpdateRule

REFERENCE = "reference"


@dataclass(frozen=True)
class Memory:
    """A program's terms in a device's flat buffers."""

    program: Program
    spaces: Mapping[Space, Array]

    def flat(self, term: Term) -> Array:
        place = self.program.places[term]
        return self.spaces[place.space][place.offset : place.offset + place.layout.size(term.shape)]

    def read(self, term: Term) -> Array:
        return self.program.places[term].layout.read(self.flat(term), term.shape)

    def write(self, term: Term, values: Array) -> None:
        self.program.places[term].layout.write(self.flat(term), term.shape, values)


@dataclass(frozen=True)
class Stretch:
    """Elements of the flat buffers that an update treats alike."""

    start: int
    stop: int
    lr: float
    decay: float


class Executable(ABC):
    """A program with a kernel chosen for each instruction. Making one allocates nothing large."""

    #: The name of each instruction's kernel.
    kernels: Sequence[str]
    #: The elements that it needs in the arena, after the program's own.
    workspace: int = 0

    @abstractmethod
    def bind(self, memory: Memory) -> None:
        """Gets ready to run on `memory`."""

    @abstractmethod
    def run(self, phase: Phase) -> None: ...

    @abstractmethod
    def one_by_one(self) -> list[Callable[[], None]]:
        """A call for each instruction that returns when it is done, for profiling."""


class Backend(ABC):
    """A device, and the kernels that run programs on it."""

    name: str
    dtype: np.dtype[Any]
    fuses: bool = False
    activation_layout: Layout = Layout()

    def filter_layout(self, shape: Shape, groups: int) -> Layout:
        return Layout()

    @abstractmethod
    def zeros(self, size: int) -> Array:
        """A flat buffer on the device."""

    def to_device(self, values: NDArray[Any]) -> Array:
        return values

    def to_host(self, values: Array) -> NDArray[Any]:
        """A copy in row order."""
        return np.array(values, order="C")

    @abstractmethod
    def prepare(self, program: Program) -> Executable: ...

    @abstractmethod
    def norm(self, values: Array) -> float:
        """The Euclidean norm of a flat buffer."""

    @abstractmethod
    def update(
        self,
        rule: UpdateRule,
        weights: Array,
        gradients: Array,
        state: Sequence[Array],
        stretches: Sequence[Stretch],
        scale: float,
    ) -> None:
        """One optimizer step in place. `state` has a buffer for each of the rule's slots."""
