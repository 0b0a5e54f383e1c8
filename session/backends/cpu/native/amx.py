"""Intel's matrix registers. Each holds `LANES` rows, and each row is a vector.

Four of them hold the sums of two *halves* of rows by two panels, and the other four the factors.
"""

from typing import Any

from llvmlite import ir

from session.backends.cpu.host import LANES
from session.backends.cpu.native.primitives import Builder, call_llvm, on_stack, primitive
from session.backends.cpu.native.structs import Floats

#: The floats in a register.
BLOCK = LANES * LANES
#: The most steps of `LANES` words that one pass may have.
MOST_STEPS = 24
_BYTE, _LONG = ir.IntType(8), ir.IntType(64)
#: The first registers of a and of b. The sums come before them.
_A, _B = 4, 6


def _call(builder: Builder, instruction: str, *arguments: Any) -> None:
    """Python's numbers name registers."""
    values = (_BYTE(each) if isinstance(each, int) else each for each in arguments)
    call_llvm(builder, f"llvm.x86.{instruction}", ir.VoidType(), *values)


def _move(builder: Builder, instruction: str, register: int, at: Any, pitch: Any = None) -> None:
    stride = builder.mul(pitch or _LONG(LANES), _LONG(4))
    _call(builder, instruction, register, builder.bitcast(at, _BYTE.as_pointer()), stride)


@primitive
def claim_registers(builder: Builder) -> None:
    """The settings are: palette 1, the bytes in each register's rows, and its number of rows."""
    settings = [1] + [0] * 15 + [4 * LANES, 0] * 8 + [0] * 16 + [LANES] * 8 + [0] * 8
    kind = ir.ArrayType(_BYTE, len(settings))
    room = on_stack(builder, kind)
    builder.store(kind(settings), room)
    _call(builder, "ldtilecfg", builder.bitcast(room, _BYTE.as_pointer()))


@primitive
def release_registers(builder: Builder) -> None:
    _call(builder, "tilerelease")


@primitive
def local_blocks(builder: Builder) -> Floats:
    """Room on the stack for the four sums, and then for both halves of a pass."""
    room = on_stack(builder, ir.ArrayType(ir.FloatType(), (4 + 2 * MOST_STEPS) * BLOCK))
    room.align = 64
    return builder.bitcast(room, ir.FloatType().as_pointer())


@primitive
def clear_sums(builder: Builder) -> None:
    for register in range(4):
        _call(builder, "tilezero", register)


def _move_sums(builder: Builder, instruction: str, at: Any, pitch: Any, gap: Any) -> None:
    for half in range(2):
        rows = builder.gep(at, [builder.mul(pitch, _LONG(half * LANES))])
        _move(builder, instruction, 2 * half, rows, pitch)
        _move(builder, instruction, 2 * half + 1, builder.gep(rows, [gap]), pitch)


@primitive
def load_sums(builder: Builder, at: Floats, pitch: int, gap: int) -> None:
    """Rows are `pitch` apart, and the two panels `gap`."""
    _move_sums(builder, "tileloadd64", at, pitch, gap)


@primitive
def store_sums(builder: Builder, at: Floats, pitch: int, gap: int) -> None:
    _move_sums(builder, "tilestored64", at, pitch, gap)


def _step(builder: Builder, instruction: str, a: Any, b: Any, gap: Any, has_both: Any) -> None:
    """b is read once, so it is loaded with the hint that lets a stay in the nearest cache."""
    _move(builder, "tileloadd64", _A, a)
    for panel, at in enumerate((b, builder.gep(b, [gap]))):
        _move(builder, "tileloaddt164", _B + panel, at)
        _call(builder, instruction, panel, _A, _B + panel)
    with builder.if_then(has_both):
        _move(builder, "tileloadd64", _A + 1, builder.gep(a, [_LONG(BLOCK)]))
        for panel in range(2):
            _call(builder, instruction, 2 + panel, _A + 1, _B + panel)


@primitive
def step_int8(builder: Builder, a: Floats, b: Floats, gap: int, has_both: bool) -> None:
    """Adds a block of a for the first half, or for both, times a block of each panel of b."""
    _step(builder, "tdpbusd", a, b, gap, has_both)


@primitive
def step_bfloat16(builder: Builder, a: Floats, b: Floats, gap: int, has_both: bool) -> None:
    _step(builder, "tdpbf16ps", a, b, gap, has_both)
