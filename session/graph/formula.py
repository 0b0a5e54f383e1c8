"""Element-wise expressions, with their derivatives.

A backend knows the few functions here, and so can run any operator that is spelled in them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

_Value = TypeVar("_Value")
_MOST_MULTIPLIED = 1024


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of other formulas; or "input" or "number", with its position or `value`.

    Equal formulas are one object, so they compare and hash at once, however large.
    """

    function: str
    arguments: tuple[Formula, ...]
    value: float

    def __add__(self, other: Formula | float) -> Formula:
        return apply("add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Formula:
        return apply("subtract", other, self)

    def __mul__(self, other: Formula | float) -> Formula:
        return apply("multiply", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Formula:
        return apply("divide", other, self)

    def __pow__(self, exponent: float) -> Formula:
        """Whole powers are products, which are exact and take negative numbers too."""
        if exponent == 0:
            return self * 0 + 1
        if exponent % 1 or abs(exponent) > _MOST_MULTIPLIED:
            return sqrt(self) if exponent == 0.5 else apply("power", self, exponent)
        if exponent < 2:
            return self if exponent == 1 else 1 / self**-exponent
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __neg__(self) -> Formula:
        return 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    @functools.cached_property
    def parts(self) -> tuple[Formula, ...]:
        """Each distinct formula in this one, after its arguments."""
        return (*dict.fromkeys(part for each in self.arguments for part in each.parts), self)

    def evaluate(
        self,
        inputs: Sequence[_Value],
        number: Callable[[float], _Value],
        functions: Mapping[str, Callable[..., _Value]],
    ) -> _Value:
        """The result in a backend's own terms, with each part worked out once."""
        values: dict[Formula, _Value] = {}
        for part in self.parts:
            if part.function == "input":
                values[part] = inputs[int(part.value)]
            elif part.function == "number":
                values[part] = number(part.value)
            else:
                values[part] = functions[part.function](*map(values.get, part.arguments))
        return values[self]

    def replaced(self, changes: Mapping[Formula, Formula]) -> Formula:
        """The formula with some of its parts exchanged for others."""
        new: dict[Formula, Formula] = {}
        for part in self.parts:
            arguments = tuple(new[argument] for argument in part.arguments)
            new[part] = changes.get(part) or _formula(part.function, arguments, part.value)
        return new[self]

    def tangent(self, x: Formula, dx: Formula) -> Formula | None:
        """dx times the derivative by the input x, or None where that is always zero."""
        tangents = {x: dx}
        for part in self.parts:
            given = [tangents.get(argument) for argument in part.arguments]
            if part.function == "where_above":
                if any(given[2:]):
                    a, b, *_ = part.arguments
                    tangents[part] = where_above(a, b, given[2] or 0, given[3] or 0)
            elif any(given):
                rules = zip(_TANGENTS[part.function], given, strict=True)
                terms = [rule(d, part, *part.arguments) for rule, d in rules if d]
                tangents[part] = sum(terms[1:], terms[0])
        return tangents.get(self)


_made: dict[tuple[str, tuple[Formula, ...], float], Formula] = {}


def _formula(function: str, arguments: tuple[Formula, ...], value: float) -> Formula:
    # Unlike `functools.cache`, this gives two threads that ask at once the same object.
    key = (function, arguments, value)
    return _made.get(key) or _made.setdefault(key, Formula(*key))


def variables(count: int) -> tuple[Formula, ...]:
    """The first inputs."""
    return tuple(_formula("input", (), float(position)) for position in range(count))


def apply(function: str, *arguments: Formula | float) -> Formula:
    formulas = (
        x if isinstance(x, Formula) else _formula("number", (), float(x)) for x in arguments
    )
    return _formula(function, tuple(formulas), 0.0)


#: `maximum` and `minimum` keep a NaN in their first argument, so that divergence shows.
#: `where_above(a, b, then, otherwise)` is `then` where a > b.
maximum, minimum, where_above, absolute, sqrt, exp, expm1, log, erf, tanh, sigmoid, softplus = (
    functools.partial(apply, function)
    for function in (
        *("maximum", "minimum", "where_above", "absolute", "sqrt", "exp", "expm1", "log"),
        *("erf", "tanh", "sigmoid", "softplus"),
    )
)

#: For each argument of a function, the result's tangent from that argument's tangent d, the
#: result y and the arguments. A rule that reads y alone lets the input be freed.
_TANGENTS: dict[str, tuple[Callable[..., Formula], ...]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "subtract": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "multiply": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "divide": (lambda d, y, a, b: d / b, lambda d, y, a, b: -d * y / b),
    "power": (
        lambda d, y, a, b: d * b * apply("power", a, b - 1),
        lambda d, y, a, b: d * y * log(a),
    ),
    "maximum": (
        lambda d, y, a, b: where_above(y, b, d, 0),
        lambda d, y, a, b: where_above(y, b, 0, d),
    ),
    "minimum": (
        lambda d, y, a, b: where_above(b, y, d, 0),
        lambda d, y, a, b: where_above(b, y, 0, d),
    ),
    "absolute": (lambda d, y, x: where_above(x, 0, d, where_above(0, x, -d, 0)),),
    "sqrt": (lambda d, y, x: d * 0.5 / y,),
    "exp": (lambda d, y, x: d * y,),
    "expm1": (lambda d, y, x: d * (y + 1),),
    "log": (lambda d, y, x: d / x,),
    "erf": (lambda d, y, x: d * exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "tanh": (lambda d, y, x: d * (1 - y * y),),
    "sigmoid": (lambda d, y, x: d * (y * (1 - y)),),
    "softplus": (lambda d, y, x: d * sigmoid(x),),
}
FUNCTIONS = frozenset({*_TANGENTS, "where_above"})
