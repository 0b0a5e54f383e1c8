"""Formulas as vector instructions. The processor has no exp, log or erf, so those are series."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from llvmlite import ir

from session.backends.cpu.host import LANES
from session.backends.cpu.native.primitives import Builder, call_llvm, primitive
from session.backends.cpu.native.simd import Vec
from session.graph import formula as f
from session.graph.formula import Formula

VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

#: Adding this rounds a float32 to a whole number n, and leaves n + 127 in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
#: ln 2 in two parts. The first has few bits, so its product with n is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROOT_OF_HALF_BITS = 0x3F3504F3
#: 2 ** r between -1/2 and 1/2, through Chebyshev's points.
_EXP2_SERIES = (1.0, 0.693121045, 0.24022349, 0.0559219758, 0.00966636852)
#: erf(z) / z as a ratio of polynomials in z * z, fitted for the least largest error up to the
#: limit, where erf is 1 in float32. With rounding, that error is 3e-7.
_ERF_LIMIT = 3.85
_ERF_ABOVE = (1.12837906, 0.189967318, 0.0527470684, 0.00376232343, 2.87596452e-4, 2.09058857e-6)
_ERF_BELOW = (1.0, 0.501686185, 0.113979482, 0.0149599682, 0.00116693119, 3.86512284e-5)


def _polynomial(x: Formula, coefficients: Sequence[float]) -> Formula:
    *rest, second, last = coefficients
    total = x * last + second
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


def _exp_parts(x: Formula, most: float) -> tuple[Formula, Formula]:
    """(2 ** n, exp(r) - 1) for x = n ln 2 + r, the second by its Taylor series as |r| < 0.35."""
    x = f.minimum(f.maximum(x, -88), most)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = n * -_LN2_LOW + (n * -_LN2_HIGH + x)
    series = _polynomial(r, [1 / math.factorial(k) for k in range(1, 7)])
    return f.apply("low_bits_as_exponent", rounded), series * r


def _exp(x: Formula) -> Formula:
    power, rest = _exp_parts(x, 89)  # where the power is infinite
    return power * (rest + 1)


def _rough_exp2(x: Formula) -> Formula:
    x = f.maximum(x, -127)
    rounded = x + _ROUNDER
    series = _polynomial(x - (rounded - _ROUNDER), _EXP2_SERIES)
    return f.apply("low_bits_as_exponent", rounded) * series


def _expm1(x: Formula) -> Formula:
    power, rest = _exp_parts(x, 88)
    return power * rest + (power - 1)


def _sigmoid(x: Formula) -> Formula:
    """exp(-x) = 2 ** (n + r). Padé's ratio for 2 ** r is short, and shares the one division."""
    ln2 = math.log(2)
    power = f.minimum(f.maximum(x, -89), 88) * (-1 / ln2)
    rounded = power + _ROUNDER
    r = power + (_ROUNDER - rounded)
    even, odd = _polynomial(r * r, (1, ln2**2 / 10)), _polynomial(r * r, (ln2 / 2, ln2**3 / 120))
    above, below = even + r * odd, even - r * odd
    return below / (f.apply("low_bits_as_exponent", rounded) * above + below)


def _log(x: Formula) -> Formula:
    """x = m * 2 ** n with m near 1, and log m = 2 artanh((m - 1) / (m + 1))."""
    m, n = f.apply("mantissa", x), f.apply("exponent", x)
    s = (m - 1) / (m + 1)
    usual = s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)]) + n * math.log(2)
    return f.where_above(x, 0, f.where_above(math.inf, x, usual, x), f.sqrt(x) - math.inf)


def _erf(z: Formula) -> Formula:
    z = f.minimum(f.maximum(z, -_ERF_LIMIT), _ERF_LIMIT)
    return z * _polynomial(z * z, _ERF_ABOVE) / _polynomial(z * z, _ERF_BELOW)


_X, _Y = f.variables(2)
_SPELLED = {
    "exp": _exp(_X),
    "expm1": _expm1(_X),
    "log": _log(_X),
    "power": f.exp(f.log(_X) * _Y),
    "erf": _erf(_X),
    "tanh": f.expm1(_X + _X) / (f.expm1(_X + _X) + 2),
    "sigmoid": _sigmoid(_X),
    "softplus": f.maximum(_X, 0) + f.log(f.exp(-f.absolute(_X)) + 1),
}
_ROUGH_EXP2 = _rough_exp2(_X)


def emit_formula(builder: Builder, formula: Formula, *inputs: Any) -> Any:
    """Adds the instructions that work it out for vectors, and gives the result."""

    def intrinsic(name: str, *arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.v{LANES}f32", VECTOR, *arguments)

    def add(a: Any, b: Any) -> Any:
        # Fused by this rule and not at LLVM's choice, so that a backward pass that works a value
        # out again gets the very bits that the forward pass took the ReLU of.
        for product, other in ((a, b), (b, a)):
            if isinstance(product, ir.Instruction) and product.opname == "fmul":
                return intrinsic("fmuladd", *product.operands, other)
        return builder.fadd(a, b)

    def where_above(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    def bits(x: Any) -> Any:
        return builder.bitcast(x, _INTEGERS)

    def whole(number: int) -> Any:
        return _INTEGERS([number] * LANES)

    def exponent(x: Any) -> Any:
        return builder.ashr(builder.sub(bits(x), whole(_ROOT_OF_HALF_BITS)), whole(23))

    functions: dict[str, Callable[..., Any]] = {
        "add": add,
        "subtract": builder.fsub,
        "multiply": builder.fmul,
        "divide": builder.fdiv,
        "where_above": where_above,
        "maximum": lambda x, floor: where_above(floor, x, floor, x),
        "minimum": lambda x, ceiling: where_above(x, ceiling, ceiling, x),
        "absolute": partial(intrinsic, "fabs"),
        "sqrt": partial(intrinsic, "sqrt"),
        "low_bits_as_exponent": lambda x: builder.bitcast(builder.shl(bits(x), whole(23)), VECTOR),
        "exponent": lambda x: builder.sitofp(exponent(x), VECTOR),
        "mantissa": lambda x: builder.bitcast(
            builder.sub(bits(x), builder.shl(exponent(x), whole(23))), VECTOR
        ),
        **{name: partial(emit_formula, builder, spelled) for name, spelled in _SPELLED.items()},
    }
    return formula.evaluate(inputs, lambda number: VECTOR([number] * LANES), functions)


@primitive
def exp(builder: Builder, x: Vec) -> Vec:
    return cast(Vec, emit_formula(builder, _SPELLED["exp"], x))


@primitive
def rough_exp2(builder: Builder, x: Vec) -> Vec:
    """2 ** x for x up to 0, to 1e-5. It is 0 from -127 down."""
    return cast(Vec, emit_formula(builder, _ROUGH_EXP2, x))
