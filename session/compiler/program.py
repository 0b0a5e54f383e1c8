"""What the compiler makes and a backend runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from session.compiler.layout import Layout
from session.graph.op import Op, Term

Phase = Literal["forward", "statistics", "backward"]
PHASES: tuple[Phase, ...] = ("forward", "statistics", "backward")
Space = Literal["parameters", "gradients", "arena"]

#: Buffers start at multiples of this many elements, which is a cache line of float32.
ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Part:
    """tensor * scale + shift, with one scale and shift a channel."""

    tensor: Term
    scale: Term | None = None
    shift: Term | None = None

    def terms(self) -> Iterator[Term]:
        return (term for term in (self.tensor, self.scale, self.shift) if term is not None)


@dataclass(frozen=True)
class Blend:
    """A sum of parts, through a ReLU if asked, and zeroed wherever `gate` is not above 0.

    Batch norm, bias, residual sums, ReLU and all their gradients are blends. A kernel can work one
    out while it loads an operand or stores its result, which saves a trip to memory.
    """

    parts: tuple[Part, ...]
    relu: bool = False
    gate: Part | None = None

    @classmethod
    def of(cls, term: Term) -> "Blend":
        return cls((Part(term),))

    @property
    def is_plain(self) -> bool:
        """Whether this is just a tensor as it is stored."""
        return self == Blend.of(self.parts[0].tensor)

    @property
    def tensor(self) -> Term:
        """The first part's tensor, which has the blend's shape."""
        return self.parts[0].tensor

    def all_parts(self) -> tuple[Part, ...]:
        return self.parts if self.gate is None else (*self.parts, self.gate)

    def terms(self) -> Iterator[Term]:
        return (term for part in self.all_parts() for term in part.terms())


@dataclass(frozen=True)
class Instruction:
    """output = epilogue(op(*operands)), and optionally sums by channel over that output.

    The first part of `epilogue` stands for the operator's result, which is never stored. `sums` is
    a `Moments`, `CentredSums` or `ChannelSum` term whose first input is `output`.
    """

    layer: str
    phase: Phase
    op: Op
    operands: tuple[Blend, ...]
    output: Term
    epilogue: Blend | None = None
    sums: Term | None = None

    def reads(self) -> Iterator[Term]:
        for operand in self.operands:
            yield from operand.terms()
        if self.epilogue is not None:
            yield from (term for term in self.epilogue.terms() if term is not self.epilogue.tensor)
        if self.sums is not None:
            yield from self.sums.inputs[1:]

    def writes(self) -> tuple[Term, ...]:
        return (self.output,) if self.sums is None else (self.output, self.sums)


@dataclass(frozen=True)
class Place:
    """Where and how an array is stored. The offset counts elements."""

    space: Space
    offset: int
    layout: Layout


@dataclass(frozen=True)
class Program:
    """One step of a network for inputs of known shapes, with all of its memory planned.

    The forward phase changes no parameter. The statistics phase moves the running statistics. The
    backward phase fills the flat gradient buffer, and may overwrite what the forward phase kept.
    """

    instructions: tuple[Instruction, ...]
    places: Mapping[Term, Place]
    arena_size: int
    inputs: Mapping[str, Term]
    constants: Mapping[Term, tuple[float, ...]]
    noise_key: Term | None
    output_gradients: Mapping[str, Term]
    outputs: tuple[Term, ...]
    input_gradients: Mapping[str, Term]
