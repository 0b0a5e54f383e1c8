"""What an operator is, and the shaped terms that operators expand into."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from typing import ClassVar, Literal

Shape = tuple[int, ...]
Pair = tuple[int, int]
Role = Literal[
    "data", "label", "weight", "bias", "gamma", "beta", "slope", "running_mean", "running_var"
]
STATISTICS: tuple[Role, ...] = ("running_mean", "running_var")

_births = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """One array of a compiled step: an operator applied to other terms, with its shape.

    Terms are numbered as they are made, which is an order in which they can be computed.
    """

    op: Op
    inputs: tuple[Term, ...]
    shape: Shape
    birth: float = field(default_factory=lambda: next(_births))

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.shape}>"


Gradients = tuple[Term | None, ...]


@dataclass(frozen=True)
class Op:
    """An operator: its attributes, its shape rule and its gradient. It knows no array or device.

    Either a backend has a kernel for it, or `expand` spells it in operators that have one.
    Operators that only `expand` and `gradient` make need no gradient of their own.
    """

    #: Whether the result lies inside its input's memory, where the layouts allow it.
    is_view: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        """The stem of automatic names, and the word for this operator in plans and errors."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    def implied(self, x: Shape, /) -> dict[Role, Shape]:
        """The shapes of the parameters or label, given that of the data."""
        return {}

    @property
    def roles(self) -> tuple[Role, ...]:
        """What follows the data among the inputs, in order."""
        return ()

    def shape(self, *inputs: Shape) -> Shape:
        """The result's shape. Raises `GraphError` for inputs that do not fit."""
        return inputs[0]

    def for_inference(self) -> Op:
        """This operator as it acts outside training."""
        return self

    def expand(self, *inputs: Term) -> Term:
        """The result, in operators that have kernels."""
        return self(*inputs)

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        """The gradient for each input, or None for one that gets none, given the result's `dy`."""
        raise NotImplementedError(f"{self.kind} has no gradient")

    def __call__(self, *inputs: Term) -> Term:
        return Term(self, inputs, self.shape(*(term.shape for term in inputs)))


@dataclass(frozen=True)
class Sized(Op):
    """An operator whose result has a shape that its inputs do not tell."""

    result: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.result


@dataclass(frozen=True)
class Variable(Op):
    """An input, label or parameter of a network. The operators that use it say which."""


@dataclass(frozen=True)
class Given(Sized):
    """An array that a step reads and does not compute."""

    name: str
    source: Literal["input", "parameter", "output_grad", "noise"]
