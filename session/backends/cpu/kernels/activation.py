"""tanh, sigmoid and leaky ReLU with their gradients, over flat arrays."""

import math

from session.backends.cpu.host import LANES
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import (
    Vec,
    at_least,
    at_most,
    fma,
    load,
    low_bits_as_exponent,
    splat,
    store_first,
    where_above,
)
from session.backends.cpu.native.structs import Floats, Struct

TANH, SIGMOID, LEAKY_RELU = range(3)
#: The floats in one task.
SLICE = 16384

#: Adding this rounds a float32 to a whole number n, and leaves n + 127 in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
#: ln 2 in two parts. The first has few bits, so its product with n is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


class ActivationJob(Struct):
    function: int
    slope: float
    is_gradient: bool
    #: The input or, for the gradients of tanh and sigmoid, the result.
    x: Floats
    dy: Floats
    output: Floats
    size: int


@inlined
def _exp_parts(x: Vec) -> tuple[Vec, Vec]:
    """(2 ** n, exp(r) - 1) for x = n ln 2 + r, the second by its Taylor series as |r| < 0.35."""
    x = at_most(at_least(x, splat(-87)), splat(87))
    rounded = fma(x, splat(1 / math.log(2)), splat(_ROUNDER))
    n = rounded - splat(_ROUNDER)
    r = fma(n, splat(-_LN2_LOW), fma(n, splat(-_LN2_HIGH), x))
    series = splat(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1):
        series = fma(series, r, splat(1 / factorial))
    return low_bits_as_exponent(rounded), series * r


@inlined
def _value(function: int, x: Vec, slope: Vec) -> Vec:
    zero, one = splat(0), splat(1)
    if function == TANH:
        power, rest = _exp_parts(x + x)
        grown = fma(power, rest, power - one)  # exp(2x) - 1, exact near 0 too
        return grown / (grown + splat(2))
    if function == SIGMOID:
        power, rest = _exp_parts(zero - x)
        return one / (fma(power, rest, power) + one)
    return where_above(x, zero, x, slope * x)


@inlined
def _derivative(function: int, at: Vec, slope: Vec) -> Vec:
    one = splat(1)
    if function == TANH:
        return one - at * at
    if function == SIGMOID:
        return at * (one - at)
    return where_above(at, splat(0), one, slope)


@Kernel
def activation(job: ActivationJob, task: int, scratch: Floats) -> None:
    function, slope, stop = job.function, splat(job.slope), min((task + 1) * SLICE, job.size)
    x, dy, output, is_gradient = job.x, job.dy, job.output, job.is_gradient
    for at in range(task * SLICE, stop, LANES):
        if is_gradient:
            result = load(dy, at) * _derivative(function, load(x, at), slope)
        else:
            result = _value(function, load(x, at), slope)
        store_first(output, at, result, stop - at)
