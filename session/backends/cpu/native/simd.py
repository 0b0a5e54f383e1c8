"""A portable vector of `LANES` floats, which LLVM maps to the processor's own registers."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from session.backends.cpu.host import LANES
from session.backends.cpu.native.primitives import Builder, call_llvm, define, on_stack, primitive
from session.backends.cpu.native.structs import Floats, Longs

_I32, _FLOAT = ir.IntType(32), ir.FloatType()
_VECTOR, _INTEGERS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_I32, LANES)
_SUFFIX = f"v{LANES}f32"


class Vec:
    """The annotation for a vector. It has `+`, `-`, `*` and `/`, lane by lane."""

    if TYPE_CHECKING:

        def __add__(self, other: "Vec") -> "Vec": ...
        def __sub__(self, other: "Vec") -> "Vec": ...
        def __mul__(self, other: "Vec") -> "Vec": ...
        def __truediv__(self, other: "Vec") -> "Vec": ...


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, x, y: getattr(builder, instruction)(x, y)


for _instruction, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv,),
}.items():
    for _operator in _operators:
        define(_operator, Vec, [Vec, Vec], _arithmetic(_instruction))


def _address(builder: Builder, at: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(at, [index]), _VECTOR.as_pointer())


def _everywhere(builder: Builder, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _first_lanes(builder: Builder, count: Any) -> Any:
    limit = _everywhere(builder, builder.trunc(count, _I32))
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limit)


def _shuffled(builder: Builder, x: Vec, y: Vec, lanes: list[int]) -> Any:
    return builder.shuffle_vector(x, y, _INTEGERS(lanes))


@primitive
def load(builder: Builder, at: Floats, index: int) -> Vec:
    return builder.load(_address(builder, at, index), align=4)


@primitive
def store(builder: Builder, at: Floats, index: int, value: Vec) -> None:
    builder.store(value, _address(builder, at, index), align=4)


@primitive
def store_first(builder: Builder, at: Floats, index: int, value: Vec, count: int) -> None:
    """Stores the first `count` lanes, or all where it is `LANES` or more."""
    long = ir.IntType(64)
    with builder.if_else(builder.icmp_signed(">=", count, long(LANES)), likely=True) as (
        whole,
        part,
    ):
        with whole:
            builder.store(value, _address(builder, at, index), align=4)
        with part:
            # A masked store takes tens of cycles on AMD, and Arm has none. So store 8, 4, 2 and 1.
            rest, width = value, LANES // 2
            while width:
                has_piece = builder.icmp_signed("!=", builder.and_(count, long(width)), long(0))
                low, high = (
                    builder.shuffle_vector(rest, rest, ir.VectorType(_I32, width)(list(lanes)))
                    for lanes in (range(width), range(width, 2 * width))
                )
                with builder.if_then(has_piece):
                    first = builder.add(index, builder.and_(count, long(-2 * width)))
                    address = builder.bitcast(builder.gep(at, [first]), low.type.as_pointer())
                    builder.store(low, address, align=4)
                rest, width = builder.select(has_piece, high, low), width // 2


@primitive
def keep_first(builder: Builder, x: Vec, count: int) -> Vec:
    """x with zeros after its first `count` lanes."""
    return builder.select(_first_lanes(builder, count), x, _VECTOR(None))


@primitive
def splat(builder: Builder, value: float) -> Vec:
    return _everywhere(builder, builder.fptrunc(value, _FLOAT))


@primitive
def splat_at(builder: Builder, at: Floats, index: int) -> Vec:
    return _everywhere(builder, builder.load(builder.gep(at, [index])))


@primitive
def fma(builder: Builder, x: Vec, y: Vec, z: Vec) -> Vec:
    """x * y + z."""
    return call_llvm(builder, f"llvm.fmuladd.{_SUFFIX}", _VECTOR, x, y, z)


@primitive
def fma_low(builder: Builder, x: Vec, y: Vec, z: Vec) -> Vec:
    """x * y + z in the first half of the lanes, and zeros in the rest."""
    half = ir.VectorType(_FLOAT, LANES // 2)
    first = ir.VectorType(_I32, LANES // 2)(list(range(LANES // 2)))
    halves = (builder.shuffle_vector(vector, vector, first) for vector in (x, y, z))
    result = call_llvm(builder, f"llvm.fmuladd.v{LANES // 2}f32", half, *halves)
    return _shuffled(builder, result, half(None), list(range(LANES)))


@primitive
def sqrt(builder: Builder, x: Vec) -> Vec:
    return call_llvm(builder, f"llvm.sqrt.{_SUFFIX}", _VECTOR, x)


@primitive
def absolute(builder: Builder, x: Vec) -> Vec:
    return call_llvm(builder, f"llvm.fabs.{_SUFFIX}", _VECTOR, x)


@primitive
def where_above(builder: Builder, x: Vec, y: Vec, then: Vec, otherwise: Vec) -> Vec:
    """`then` where x > y, and `otherwise` in the other lanes, those with a NaN among them."""
    return builder.select(builder.fcmp_ordered(">", x, y), then, otherwise)


@primitive
def at_least(builder: Builder, x: Vec, floor: Vec) -> Vec:
    """The larger of the two. A NaN in x stays, so that divergence shows."""
    return builder.select(builder.fcmp_ordered(">", floor, x), floor, x)


@primitive
def or_nan_of(builder: Builder, x: Vec, other: Vec) -> Vec:
    """x, with a NaN wherever `other` has one."""
    return builder.select(builder.fcmp_unordered("uno", other, other), other, x)


@primitive
def at_most(builder: Builder, x: Vec, ceiling: Vec) -> Vec:
    """The smaller of the two. A NaN in x stays."""
    return builder.select(builder.fcmp_ordered("<", ceiling, x), ceiling, x)


@primitive
def swap_ones(builder: Builder, x: Vec) -> Vec:
    """Lane i takes lane i ^ 1. `swap_twos` and `swap_fours` do so with 2 and 4."""
    return _shuffled(builder, x, x, [lane ^ 1 for lane in range(LANES)])


@primitive
def swap_twos(builder: Builder, x: Vec) -> Vec:
    return _shuffled(builder, x, x, [lane ^ 2 for lane in range(LANES)])


@primitive
def swap_fours(builder: Builder, x: Vec) -> Vec:
    return _shuffled(builder, x, x, [lane ^ 4 for lane in range(LANES)])


@primitive
def swap_eights(builder: Builder, x: Vec) -> Vec:
    return _shuffled(builder, x, x, [lane ^ 8 for lane in range(LANES)])


@primitive
def parity(builder: Builder, bits: int) -> Vec:
    """-1 in the lanes whose number has an odd count of `bits` set, and 1 in the others."""
    shared = builder.and_(
        _INTEGERS(list(range(LANES))), _everywhere(builder, builder.trunc(bits, _I32))
    )
    count = call_llvm(builder, f"llvm.ctpop.v{LANES}i32", _INTEGERS, shared)
    is_odd = builder.trunc(count, ir.VectorType(ir.IntType(1), LANES))
    return builder.select(is_odd, _VECTOR([-1] * LANES), _VECTOR([1] * LANES))


def _across(builder: Builder, x: Any, join: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        x = join(x, _shuffled(builder, x, x, [lane ^ distance for lane in range(LANES)]))
    return builder.fpext(builder.extract_element(x, _I32(0)), ir.DoubleType())


@primitive
def lane_sum(builder: Builder, x: Vec) -> float:
    return _across(builder, x, builder.fadd)


@primitive
def lane_maximum(builder: Builder, x: Vec) -> float:
    return _across(builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


_ZIPPED = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]


@primitive
def zip_low(builder: Builder, x: Vec, y: Vec) -> Vec:
    """The first halves of x and y, interleaved."""
    return _shuffled(builder, x, y, _ZIPPED[:LANES])


@primitive
def zip_high(builder: Builder, x: Vec, y: Vec) -> Vec:
    return _shuffled(builder, x, y, _ZIPPED[LANES:])


@primitive
def local_vectors(builder: Builder) -> Floats:
    """Room for 36 vectors on the stack. LLVM keeps in registers those with constant indices."""
    room = on_stack(builder, ir.ArrayType(_VECTOR, 36))
    return builder.bitcast(room, _FLOAT.as_pointer())


@primitive
def as_longs(builder: Builder, memory: Floats) -> Longs:
    return builder.bitcast(memory, ir.IntType(64).as_pointer())


@primitive
def floats_at(builder: Builder, address: int) -> Floats:
    return builder.inttoptr(address, _FLOAT.as_pointer())


@primitive
def address_of(builder: Builder, data: Floats) -> int:
    return builder.ptrtoint(data, ir.IntType(64))


def _prefetch(builder: Builder, pointer: Any, locality: int) -> None:
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(locality), _I32(1))


@primitive
def prefetch(builder: Builder, address: int) -> None:
    """Asks for the line at a byte address in the second-level cache. It cannot fault."""
    _prefetch(builder, builder.inttoptr(address, ir.IntType(8).as_pointer()), 2)


@primitive
def prefetch_nearest(builder: Builder, data: Floats) -> None:
    """Asks for a line in the first-level cache."""
    _prefetch(builder, builder.bitcast(data, ir.IntType(8).as_pointer()), 3)
