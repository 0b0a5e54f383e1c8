"""Vectors of 32-bit words that each hold two or four narrow numbers, and their dot products.

A word travels as the bits of a float. An instruction that the processor lacks is spelled out in
plain arithmetic, which gives the same sums more slowly.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from session.backends.cpu.host import LANES, dot_instructions
from session.backends.cpu.native.primitives import Builder, call_llvm, primitive
from session.backends.cpu.native.simd import Vec

_I16, _I32 = ir.IntType(16), ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)


def _all(number: int) -> Any:
    return _WORDS([number] * LANES)


def _lanes(builder: Builder, x: Any, y: Any, lanes: range) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _by_register(builder: Builder, bits: int, emit: Callable[..., Any], *vectors: Any) -> Any:
    """An instruction for registers of `bits` bits, on whole vectors."""
    if bits == 32 * LANES:
        return emit(*vectors)
    low, high = (
        emit(*(_lanes(builder, x, x, lanes) for x in vectors))
        for lanes in (range(LANES // 2), range(LANES // 2, LANES))
    )
    return _lanes(builder, low, high, range(LANES))


def _fields(builder: Builder, words: Any, bits: int, *, signed: bool = True) -> Iterator[Any]:
    shift = builder.ashr if signed else builder.lshr
    for above in range(0, 32, bits):
        yield shift(builder.shl(words, _all(above)), _all(32 - bits))


def _integer_dot(builder: Builder, bits: int, instruction: str, *vectors: Vec) -> Any:
    a, b, sums = (builder.bitcast(x, _WORDS) for x in vectors)
    register, has_vnni, *_ = dot_instructions()

    def vnni(*operands: Any) -> Any:
        name = f"llvm.x86.avx512.{instruction}.{register}"
        return call_llvm(builder, name, operands[0].type, *operands)

    def pairs(total: Any, *factors: Any) -> Any:
        name = "llvm.x86.avx2.pmadd.wd" if register == 256 else "llvm.x86.avx512.pmaddw.d.512"
        halves = (builder.bitcast(x, ir.VectorType(_I16, register // 16)) for x in factors)
        total = builder.add(total, call_llvm(builder, name, total.type, *halves))
        # Or LLVM would regroup the additions of an unrolled loop, and run out of registers.
        return builder.asm(ir.FunctionType(total.type, [total.type]), "", "=v,0", [total], True)

    if has_vnni:
        sums = _by_register(builder, register, vnni, sums, a, b)
    elif register and bits == 16:
        sums = _by_register(builder, register, pairs, sums, a, b)
    else:
        left, right = _fields(builder, a, bits, signed=bits == 16), _fields(builder, b, bits)
        for x, y in zip(left, right, strict=True):
            sums = builder.add(sums, builder.mul(x, y))
    return builder.bitcast(sums, _FLOATS)


@primitive
def dot_int8(builder: Builder, a: Vec, b: Vec, sums: Vec) -> Vec:
    """Adds the products of a's four unsigned bytes and b's signed ones to sums of int32."""
    return _integer_dot(builder, 8, "vpdpbusd", a, b, sums)


@primitive
def dot_int16(builder: Builder, a: Vec, b: Vec, sums: Vec) -> Vec:
    return _integer_dot(builder, 16, "vpdpwssd", a, b, sums)


@primitive
def dot_bfloat16(builder: Builder, a: Vec, b: Vec, sums: Vec) -> Vec:
    """Adds the products of the upper halves, and then of the lower ones, to sums of float32."""
    words = [builder.bitcast(x, _WORDS) for x in (a, b)]
    if dot_instructions().has_bfloat16:
        return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, sums, *words)
    upper = [builder.and_(x, _all(-1 << 16)) for x in words]
    lower = [builder.shl(x, _all(16)) for x in words]
    for halves in (upper, lower):
        factors = (builder.bitcast(x, _FLOATS) for x in halves)
        sums = call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *factors, sums)
    return sums


@primitive
def from_int32(builder: Builder, x: Vec) -> Vec:
    return builder.sitofp(builder.bitcast(x, _WORDS), _FLOATS)


@primitive
def to_int32(builder: Builder, x: Vec) -> Vec:
    return builder.bitcast(builder.fptosi(x, _WORDS), _FLOATS)


def _joined(builder: Builder, *parts: Any) -> Any:
    """Words of the lowest bits of each part, with those of the first part lowest."""
    bits, words = 32 // len(parts), _all(0)
    for index, part in enumerate(parts):
        lowest = builder.and_(builder.bitcast(part, _WORDS), _all(2**bits - 1))
        words = builder.or_(words, builder.shl(lowest, _all(index * bits)))
    return builder.bitcast(words, _FLOATS)


@primitive
def join_low_bytes(builder: Builder, w: Vec, x: Vec, y: Vec, z: Vec) -> Vec:
    return _joined(builder, w, x, y, z)


@primitive
def join_low_halves(builder: Builder, x: Vec, y: Vec) -> Vec:
    return _joined(builder, x, y)


@primitive
def join_high_halves(builder: Builder, x: Vec, y: Vec) -> Vec:
    return _joined(builder, *(builder.lshr(builder.bitcast(v, _WORDS), _all(16)) for v in (x, y)))
