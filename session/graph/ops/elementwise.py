"""Operators that are a formula of their inputs' elements. They need no kernel and no gradient."""

import functools
from collections.abc import Callable
from itertools import zip_longest

from session.base.records import record
from session.errors import GraphError
from session.graph.formula import Formula, variables
from session.graph.op import Gradients, Op, Shape, Term
from session.graph.ops.channel import ChannelSum, SumTo
from session.graph.ops.shape import reshaped


@record
class Elementwise(Op):
    """Inputs are broadcast together, as in NumPy."""

    is_internal = True

    def formula(self, *inputs: Formula) -> Formula:
        raise NotImplementedError

    def aligned(self, *inputs: Shape) -> tuple[Shape, ...]:
        """The shapes under which the inputs are broadcast, with as many axes as the result."""
        rank = max(map(len, inputs))
        return tuple((1,) * (rank - len(shape)) + shape for shape in inputs)

    def shape(self, *inputs: Shape) -> Shape:
        axes = list(zip_longest(*self.aligned(*inputs)))
        if any(len({*sizes, 1}) > 2 for sizes in axes):
            raise GraphError(f"shapes {' and '.join(map(str, inputs))} do not broadcast together.")
        return tuple(map(max, axes))

    def gradient(self, y: Term, dy: Term, *inputs: Term) -> Gradients:
        terms = (*inputs, y, dy)
        shapes = (*self.aligned(*(x.shape for x in inputs)), y.shape, y.shape)
        gradients: list[Term | None] = []
        for position, x in enumerate(inputs):
            formula, read = _gradient_formula(self, position, len(inputs))
            if formula.function == "input":
                dx = terms[read[0]]
            else:
                dx = Map(formula, tuple(shapes[n] for n in read))(*(terms[n] for n in read))
            gradients.append(reshaped(summed_to(shapes[position], dx), x.shape))
        return tuple(gradients)


@record
class Map(Elementwise):
    """Any formula, of inputs that are broadcast under `shapes`, and further to any `result`."""

    is_internal = True
    expression: Formula
    shapes: tuple[Shape, ...]
    result: Shape | None = None

    def shape(self, *inputs: Shape) -> Shape:
        return self.result or super().shape(*inputs)

    def formula(self, *inputs: Formula) -> Formula:
        return self.expression

    def aligned(self, *inputs: Shape) -> tuple[Shape, ...]:
        return self.shapes


@functools.cache
def _gradient_formula(op: Elementwise, position: int, count: int) -> tuple[Formula, list[int]]:
    """The gradient for one input, and which of the inputs, y and dy it reads."""
    *inputs, y, dy = everything = variables(count + 2)
    forward = op.formula(*inputs)
    gradient = forward.tangent(inputs[position], dy) or dy * 0
    # The next layer keeps y anyway, so a gradient that needs nothing else frees the inputs.
    if set((from_result := gradient.replaced({forward: y})).parts).isdisjoint(inputs):
        gradient = from_result
    read = [x for x in reversed(everything) if x in gradient.parts]
    renumbered = gradient.replaced(dict(zip(read, variables(len(read)), strict=True)))
    return renumbered, [everything.index(x) for x in read]


def mapped(formula: Callable[..., Formula], *inputs: Term) -> Term:
    """The term for a function of formulas."""
    shapes = Elementwise().aligned(*(x.shape for x in inputs))
    return Map(formula(*variables(len(inputs))), shapes)(*inputs)


def spread(x: Term, shape: Shape, scale: float) -> Term:
    """`scale` times x, broadcast to a shape with as many axes."""
    return Map(variables(1)[0] * scale, (x.shape,), shape)(x)


def summed_to(shape: Shape, x: Term) -> Term:
    """The gradient of an array of this shape, from that of the array as it was broadcast."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    kept = [axis for axis, size in enumerate(padded) if size > 1]
    if x.shape != padded:
        x = ChannelSum(*kept)(x) if kept in ([1], [len(padded) - 1]) else SumTo(padded)(x)
    return reshaped(x, shape)
