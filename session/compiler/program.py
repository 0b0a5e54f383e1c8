"""What the compiler makes and a backend runs."""

from collections.abc import Iterator, Mapping
from typing import Literal

from session.base.records import record
from session.compiler.blend import Blend
from session.compiler.layout import OWN_TYPE, Layout, NumberType
from session.graph.op import Op, Shape, Term

Phase = Literal["forward", "statistics", "backward"]
PHASES: tuple[Phase, ...] = ("forward", "statistics", "backward")
Space = Literal["parameters", "gradients", "arena"]

#: Buffers start at multiples of this many elements, which is a cache line of float32.
ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@record
class Instruction:
    """output = epilogue(op(*operands)), and optionally sums by channel over that output.

    The first input of `epilogue` stands for the operator's result, which is never stored. `sums` is
    a `Moments`, `CentredSums` or `ChannelSum` term whose first input is `output`.

    A convolution's input gradient may bring its `weight_gradient` along, which has the same dy.
    """

    layer: str
    phase: Phase
    op: Op
    operands: tuple[Blend, ...]
    output: Term
    epilogue: Blend | None = None
    sums: Term | None = None
    weight_gradient: "Instruction | None" = None

    def reads(self) -> Iterator[Term]:
        for operand in self.operands:
            yield from (x.term for x in operand.inputs)
        if self.epilogue is not None:
            yield from (x.term for x in self.epilogue.inputs[1:])
        if self.sums is not None:
            yield from self.sums.inputs[1:]
        if self.weight_gradient is not None:
            yield from (x.term for x in self.weight_gradient.operands[1].inputs)

    def writes(self) -> tuple[Term, ...]:
        gradient = self.weight_gradient.output if self.weight_gradient else None
        return tuple(term for term in (self.output, self.sums, gradient) if term is not None)


@record
class Place:
    """Where and how an array is stored. The offset counts elements."""

    space: Space
    offset: int
    layout: Layout
    number_type: NumberType = OWN_TYPE

    def size(self, shape: Shape) -> int:
        return self.number_type.size(self.layout.size(shape))


@record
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
    loss_scale: Term | None
    output_gradients: Mapping[str, Term]
    outputs: tuple[Term, ...]
    input_gradients: Mapping[str, Term]

    def keeps_order(self, copy: Instruction) -> bool:
        """Whether a `Copy` writes its elements in the order in which it reads them."""
        return copy.operands[0].layout.agrees(self.places[copy.output].layout, copy.output.shape)
