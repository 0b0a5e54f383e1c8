"""Defines functions for compiled code: as LLVM instructions, or as Python that Numba compiles."""

import operator
import typing
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from llvmlite import ir

from session.backends.cpu.native.structs import Doubles, Floats, Ints, Longs

Builder = Any
_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: These two wait for `lowering`. The types of a definition end with that of its result.
definitions: list[tuple[Callable[..., Any], list[type], Callable[..., Any]]] = []
#: Each with whether it is inlined.
callees: list[tuple[Callable[..., Any], bool]] = []


def define(
    function: Callable[..., Any], result: type, arguments: list[type], emit: Callable[..., Any]
) -> None:
    """Makes compiled calls of `function` with these types emit `emit(builder, *values)`."""
    definitions.append((function, [*arguments, result], emit))


def primitive(emit: Callable[Concatenate[Builder, _P], _R]) -> Callable[_P, _R]:
    """A function whose body emits LLVM instructions. Its annotations are its compiled types."""
    _, *arguments, result = typing.get_type_hints(emit).values()
    define(emit, result, arguments, emit)
    return typing.cast(Callable[_P, _R], emit)


def call_llvm(builder: Builder, name: str, result: Any, *arguments: Any) -> Any:
    kind, module = ir.FunctionType(result, [each.type for each in arguments]), builder.module
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)


def on_stack(builder: Builder, kind: Any) -> Any:
    """Room that is taken once, at the function's entry, even where this is called in a loop."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


@primitive
def opaque(builder: Builder, value: int) -> int:
    """The same number, of whose origin LLVM knows nothing. It takes no instruction."""
    kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
    return typing.cast(int, builder.asm(kind, "", "=r,0", [value], side_effect=False))


def compiled(function: _Function) -> _Function:
    """A function that kernels call."""
    callees.append((function, False))
    return function


def inlined(function: _Function) -> _Function:
    """A function that becomes part of each caller, so that its constant arguments fold away."""
    callees.append((function, True))
    return function


def named(function: _Function, *settings: object) -> _Function:
    """Gives a function that a factory made a name of its own, because code is linked by name."""
    function.__qualname__ = "_".join(map(str, (function.__name__, *settings))).replace("-", "")
    return function


for _pointer in (Floats, Doubles, Ints, Longs):
    define(operator.add, _pointer, [_pointer, int], lambda builder, at, n: builder.gep(at, [n]))
