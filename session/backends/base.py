"""What every backend offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.gather import Gather, Pixels
from session.base.arrays import all_finite
from session.base.records import record
from session.compiler.layout import OWN_TYPE, ROW_ORDER, Array, Target
from session.compiler.program import Phase, Program, Space
from session.graph.op import Term
from session.graph.ops.loss import SoftmaxOutput
from session.graph.ops.update import SgdRule, UpdateRule

REFERENCE = "reference"
PLAIN, MOMENTUM, NESTEROV, ADAM, DECOUPLED_ADAM = range(5)
#: Gives each rank the list of what all of them passed to it.
AllGather = Callable[[Any], list[Any]]


class Memory:
    """A program's terms in a device's flat buffers."""

    def __init__(self, program: Program, spaces: Mapping[Space, Array]) -> None:
        self.program, self.spaces = program, spaces
        #: Of the terms in plain row order. Making one would show in a small network's latency.
        self._views: dict[Term, Array] = {}

    def flat(self, term: Term) -> Array:
        place = self.program.places[term]
        return self.spaces[place.space][place.offset : place.offset + place.size(term.shape)]

    def read(self, term: Term) -> Array:
        if (view := self._view(term)) is not None:
            return view
        place = self.program.places[term]
        return place.number_type.read(self.flat(term), place.layout, term.shape)

    def write(self, term: Term, values: Array) -> None:
        if (view := self._view(term)) is not None:
            view[...] = values
            return
        place = self.program.places[term]
        place.number_type.write(self.flat(term), place.layout, term.shape, values)

    def _view(self, term: Term) -> Array | None:
        if term not in self._views:
            place = self.program.places[term]
            is_plain = place.number_type is OWN_TYPE and bool(place.layout.axes(term.shape))
            is_in_order = is_plain and place.layout.agrees(ROW_ORDER, term.shape)
            self._views[term] = self.flat(term).reshape(term.shape) if is_in_order else None
        return self._views[term]


@record
class Segment:
    """Elements of the flat buffers that an update treats alike."""

    start: int
    stop: int
    lr: float
    decay: float


@record
class Update:
    """One optimizer step in place. `state` has a buffer for each of the rule's slots.

    The gradient is multiplied by `scale`, and then shrunk to a norm of at most `clip_norm`.
    """

    rule: UpdateRule
    weights: Array
    gradients: Array
    state: Sequence[Array]
    segments: Sequence[Segment]
    scale: float
    clip_norm: float | None = None

    def clipped_scale(self, norm: Callable[[Array], float]) -> float:
        if self.clip_norm is None:
            return self.scale
        scaled_norm = self.scale * norm(self.gradients)
        return self.scale * (self.clip_norm / scaled_norm if scaled_norm > self.clip_norm else 1)


def rule_settings(rule: UpdateRule) -> dict[str, Any]:
    """The rule, as the fast kernels take it."""
    if isinstance(rule, SgdRule):
        kind = PLAIN if not rule.slots else NESTEROV if rule.nesterov else MOMENTUM
        first, second, epsilon = rule.momentum, 0.0, 0.0
    else:
        kind = DECOUPLED_ADAM if rule.decoupled else ADAM
        first, second, epsilon = rule.beta1, rule.beta2, rule.epsilon
    momenta = {"first_momentum": first, "second_momentum": second}
    clip = math.inf if rule.clip is None else rule.clip
    return {"rule": kind, "epsilon": epsilon, "clip": clip, **momenta}


class Executable(ABC):
    """A program with a kernel chosen for each instruction. Making one allocates nothing large."""

    #: The name of each instruction's kernel.
    kernels: Sequence[str]
    #: The elements that it needs in the arena, after the program's own.
    workspace: int = 0
    #: The elements that its threads need for themselves, and its narrow filters: not in the arena.
    scratch: int = 0

    @abstractmethod
    def bind(self, memory: Memory) -> None:
        """Gets ready to run on `memory`."""

    @abstractmethod
    def run(self, phase: Phase) -> None: ...

    @abstractmethod
    def one_by_one(self) -> list[Callable[[], None]]:
        """A call for each instruction that returns when it is done, for profiling."""


@record
class ClassCounts:
    """Totals over the samples that the loss does not ignore. A tie goes to the lowest class.

    `nll` is the negative log-likelihood of the labels.
    `ranks[r]` counts the samples with r classes ahead of their label. `hits` counts each class's
    right guesses, and `mentions` how often it is a label or a guess. `confusion` may have no rows.
    """

    samples: float
    nll: float
    loss: float
    ranks: NDArray[np.float64]
    hits: NDArray[np.float64]
    mentions: NDArray[np.float64]
    confusion: NDArray[np.float64]


class Counting(ABC):
    """A classifier's totals, kept on the device."""

    @abstractmethod
    def add(self, memory: Memory, probabilities: Term, labels: NDArray[Any]) -> None: ...

    @abstractmethod
    def read(self, *, wait: bool) -> ClassCounts:
        """Without `wait`, the last few batches may be missing."""


class FiniteCheck(ABC):
    """Judges a step's outputs on the device, so that the host need not wait for them.

    From the first output that is not finite, no kernel changes a parameter, the optimizer's state
    or a count, until `take_failure` has reported it. Its calls need no `Backend.active`.
    """

    @abstractmethod
    def require_finite(self, memory: Memory, term: Term, check_id: int) -> None:
        """`check_id` is a number above 0 by which to report this array."""

    @abstractmethod
    def take_failure(self, *, wait: bool) -> int | None:
        """The `check_id` of the first array that failed. Without `wait`, it may be late."""

    @abstractmethod
    def start_counting(self, loss: SoftmaxOutput, classes: int, *, confusion: bool) -> Counting: ...


class Backend(Target, ABC):
    """A device, and the kernels that run programs on it."""

    name: str
    #: Where it runs and at what precision, for people to read.
    description: str = "cpu"
    dtype: np.dtype[Any]
    #: The type of the factors in layers that are fixed or only predict. It is never "auto".
    frozen_dtype: str = "float32"
    #: The memory of the device that is in use before any array is.
    overhead_bytes: int = 0
    #: What a device offers that works while the host goes on.
    finite_check: FiniteCheck | None = None

    def active(self) -> AbstractContextManager[object]:
        """All work on this backend's arrays, and every other call to it, happens inside this."""
        return nullcontext()

    @abstractmethod
    def zeros(self, size: int) -> Array:
        """A flat buffer on the device."""

    def to_device(self, values: NDArray[Any]) -> Array:
        return values

    def to_host(self, values: Array) -> NDArray[Any]:
        """A copy in row order."""
        return np.array(values, order="C")

    def all_finite(self, values: NDArray[Any]) -> bool:
        """Looks at an array on the host, and so needs no `active`."""
        return all_finite(values)

    def write_input(
        self, memory: Memory, term: Term, values: NDArray[Any] | Gather | Pixels
    ) -> None:
        """Brings one of a step's inputs from the host."""
        memory.write(term, self.to_device(np.asarray(values)))

    def note_written(self, start: int, stop: int) -> None:
        """Hears that a range of the parameters was set, in case it keeps anything made of them."""

    @abstractmethod
    def prepare(self, program: Program) -> Executable: ...

    @abstractmethod
    def update(self, step: Update) -> None: ...

    def direct_sum(
        self, buffers: Sequence[tuple["Backend", Array]], rank: int, gather: AllGather
    ) -> Callable[[], None] | None:
        """A call that leaves the total of all ranks' `buffers` in each, without the host's help.

        It is None where there is no such way. All ranks ask at once.
        """
        return None
