"""Formulas, on whole arrays."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.formula import Formula, variables
from session.graph.op import Shape
from session.graph.ops.elementwise import Elementwise


def _sigmoid(xp: ArrayModule, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x > 0, 1, small) / (1 + small)


def _erf(xp: ArrayModule, x: Array) -> Array:
    """By erf(z) = 2 / sqrt(pi) * exp(-z^2) * the sum of z (2 z^2)^n / (2n + 1)!!.

    Neither NumPy nor CuPy has erf. The terms share a sign, so nothing cancels, and beyond 6 erf is
    1 in float64.
    """
    z = xp.clip(x.astype(xp.float64), -6, 6)
    term, total, ratio = z, z, 2 * z * z
    for n in range(1, 100):
        term = term * ratio / (2 * n + 1)
        total = total + term
    return total * xp.exp(-z * z) * (2 / math.sqrt(math.pi))


@functools.cache
def _functions(xp: ArrayModule) -> dict[str, Callable[..., Array]]:
    return {
        **{name: getattr(xp, name) for name in ("maximum", "minimum", "sqrt", "exp", "expm1")},
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "power": operator.pow,
        "where_above": lambda a, b, then, otherwise: xp.where(a > b, then, otherwise),
        "absolute": xp.abs,
        "log": xp.log,
        "erf": functools.partial(_erf, xp),
        "tanh": xp.tanh,
        "sigmoid": functools.partial(_sigmoid, xp),
        "softplus": lambda x: xp.logaddexp(x, 0),
    }


def evaluate(xp: ArrayModule, formula: Formula, inputs: Sequence[Array], shape: Shape) -> Array:
    values = formula.evaluate(inputs, float, _functions(xp))
    return values if values.shape == shape else values + xp.zeros(shape, values.dtype)


@kernel(Elementwise)
def elementwise(xp: ArrayModule, op: Elementwise, *inputs: Array) -> Array:
    shapes = op.aligned(*(x.shape for x in inputs))
    aligned = [x.reshape(shape) for x, shape in zip(inputs, shapes, strict=True)]
    return evaluate(
        xp, op.formula(*variables(len(inputs))), aligned, op.shape(*(x.shape for x in inputs))
    )
