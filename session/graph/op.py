"""What an operator is, and the shaped terms that operators expand into."""

from __future__ import annotations

import functools
import itertools
import math
import re
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from session.base.records import record
from session.errors import GraphError

Shape = tuple[int, ...]
Pair = tuple[int, int]
#: What a parameter is for. Decay, initial values and the presets of freezing go by this.
Role = Literal["weight", "bias", "norm", "embedding", "statistic"]
#: What follows the data among a layer's inputs. It ends the name of a parameter made for it.
Slot = Literal["label", "weight", "bias", "gamma", "beta", "slope", "running_mean", "running_var"]

_order = itertools.count()


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """One array of a compiled step: an operator applied to other terms, with its shape.

    Terms are numbered as they are made, which is an order in which they can be computed.
    """

    op: Op
    inputs: tuple[Term, ...]
    shape: Shape
    order: float = field(default_factory=lambda: next(_order))

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.shape}>"


Gradients = tuple[Term | None, ...]


@record
class Op:
    """An operator: its attributes, its shape rule and its gradient. It knows no array or device.

    Either a backend has a kernel for it, or `expand` spells it in operators that have one.
    Operators that only `expand` and `gradient` make need no gradient of their own.
    """

    #: Whether the result lies inside its input's memory, where the layouts allow it.
    is_view: ClassVar[bool] = False
    #: How many inputs a layer takes before its slots. None is any number from one.
    arity: ClassVar[int | None] = 1

    @property
    def kind(self) -> str:
        """The stem of automatic names, and the word for this operator in plans and errors."""
        return _snake_case(type(self).__name__)

    @classmethod
    def is_layer(cls) -> bool:
        """Whether a network can hold it. It cannot hold a base, or what only the compiler makes."""
        is_hidden = cls.__name__.startswith("_") or vars(cls).get("is_internal", False)
        return cls.gradient is not Op.gradient and not is_hidden

    def implied(self, x: Shape, /) -> dict[Slot, Shape]:
        """The shapes of the parameters or label, given that of the data."""
        return {}

    @property
    def slots(self) -> tuple[Slot, ...]:
        """What follows the data among the inputs, in order."""
        return ()

    def shape(self, *inputs: Shape) -> Shape:
        """The result's shape. Raises `GraphError` for inputs that do not fit."""
        return inputs[0]

    def mixes_samples(self, x: Shape, /) -> bool:
        """Whether it works along the first axis of x, in a way that shapes alone may not show."""
        return False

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


@record
class Sized(Op):
    """An operator whose result has a shape that its inputs do not tell."""

    result: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.result


@record
class Variable(Op):
    """A node with no inputs. As it stands, an input or a label: the layers that read it decide."""

    arity: ClassVar[int | None] = 0


@record
class Parameter(Variable):
    """An array that is stored with the network.

    In a layer's slot it needs no `size`. It starts at `initial` unless an initializer is asked.
    """

    role: Role
    size: Shape | None = None
    initial: float | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not (self.size and min(self.size) > 0):
            raise GraphError(f"parameter: a shape has axes of 1 or more, unlike {self.size}.")
        if not math.isfinite(self.initial or 0):
            raise GraphError(f"parameter: initial must be a finite number, not {self.initial}.")


@record
class Constant(Variable):
    """An array that is part of the graph, with its `values` in row order."""

    size: Shape
    values: tuple[float, ...] = field(repr=False)

    def __post_init__(self) -> None:
        if min(self.size, default=0) < 1 or math.prod(self.size) != len(self.values):
            raise GraphError(f"constant: {len(self.values)} values do not fill {self.size}.")
        if not all(map(math.isfinite, self.values)):
            raise GraphError("constant: holds NaN or infinity.")

    def shape(self, *inputs: Shape) -> Shape:
        return self.size


#: The parameter that each slot takes.
SLOT_PARAMETERS: dict[Slot, Parameter] = {
    "weight": Parameter("weight"),
    "bias": Parameter("bias"),
    "gamma": Parameter("norm"),
    "beta": Parameter("norm", initial=0.0),
    "slope": Parameter("bias", initial=0.25),
    "running_mean": Parameter("statistic"),
    "running_var": Parameter("statistic", initial=1.0),
}


@record
class Given(Sized):
    """An array that a step reads and does not compute."""

    name: str
    source: Literal["input", "parameter", "output_grad", "noise", "loss_scale"]
