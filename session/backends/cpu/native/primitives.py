"""Defines functions for compiled code: as LLVM instructions, or as Python that Numba compiles."""

import operator
import typing
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, register_jitable

from session.backends.cpu.native.callees import CalleeCompiler
from session.backends.cpu.native.structs import Doubles, Floats, Ints, Longs, numba_type

Builder = Any
_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Kernels hold no arrays, so they need no reference counting, and they never raise.
#: `_nrt` is private to Numba, which is why pyproject.toml caps its version.
OPTIONS = {"_nrt": False, "error_model": "numpy"}


def define(
    function: Callable[..., Any], result: type, arguments: list[type], emit: Callable[..., Any]
) -> None:
    """Makes compiled calls of `function` with these types emit `emit(builder, *values)`."""
    signature = numba_type(result)(*map(numba_type, arguments))
    template = type(
        "Typing", (ConcreteTemplate,), {"key": staticmethod(function), "cases": [signature]}
    )
    infer_global(function, types.Function(template))

    def lower(context: Any, builder: Builder, _: object, values: list[Any]) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result is type(None) else value

    lower_builtin(function, *signature.args)(lower)


def primitive(emit: Callable[Concatenate[Builder, _P], _R]) -> Callable[_P, _R]:
    """A function whose body emits LLVM instructions. Its annotations are its compiled types."""
    _, *arguments, result = typing.get_type_hints(emit).values()
    define(emit, result, arguments, emit)
    return typing.cast(Callable[_P, _R], emit)


def call_llvm(builder: Builder, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def compiled(function: _Function) -> _Function:
    """A function that kernels call."""
    register_jitable(**OPTIONS, pipeline_class=CalleeCompiler)(function)
    return function


def inlined(function: _Function) -> _Function:
    """A function that becomes part of each caller, so that its constant arguments fold away."""
    register_jitable(**OPTIONS, pipeline_class=CalleeCompiler, forceinline=True)(function)
    return function


def named(function: _Function, *settings: object) -> _Function:
    """Gives a function that a factory made a name of its own, because code is linked by name."""
    function.__qualname__ = "_".join(map(str, (function.__name__, *settings))).replace("-", "")
    return function


for _pointer in (Floats, Doubles, Ints, Longs):
    define(operator.add, _pointer, [_pointer, int], lambda builder, at, n: builder.gep(at, [n]))
