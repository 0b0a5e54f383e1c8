"""From a kernel's Python to LLVM's code. Only this imports Numba, and only when it must compile.

It leans on Numba's private methods and options, which is the reason for the cap on its version.
"""

import functools
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model

from session.backends.cpu.host import LANES
from session.backends.cpu.native import primitives
from session.backends.cpu.native.simd import Vec
from session.backends.cpu.native.structs import Doubles, Floats, Ints, Longs, Struct, layout_of


class _PointerType(types.CPointer):  # type: ignore[misc]
    """A pointer type of our own, so that giving it `+` leaves other users of Numba alone."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"fei.{dtype}*"


class _StructType(types.Record):  # type: ignore[misc]
    """A record that may hold pointers."""

    def __init__(self, title: str, fields: list[Any], size: int) -> None:
        self._title = title
        super().__init__(fields, size, aligned=True)
        self.name = f"fei.{title}"

    @property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype(f"V{self.size}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self._title, ()


class _VecType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("fei.Vec")


_VECTOR = ir.VectorType(ir.FloatType(), LANES)
register_model(_PointerType)(models.PointerModel)
register_model(_StructType)(models.RecordModel)
register_model(_VecType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))

#: Of each annotation that compiled code may use, apart from structs.
_TYPES: dict[object, Any] = {
    type(None): types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    Floats: _PointerType(types.float32),
    Doubles: _PointerType(types.float64),
    Ints: _PointerType(types.int32),
    Longs: _PointerType(types.int64),
    Vec: _VecType(),
}


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimize each function and make its machine code, again in all its callers."""

    @property
    def codegen(self) -> Any:
        """Numba asks only to give the machine code its Python objects, and there are neither."""
        return SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def optimized(self, entry: Any) -> Any:
        """The whole module, with a function that is the only one to be seen from outside."""
        self._final_module.link_in(binding.parse_assembly(str(entry.module)))
        for symbol in (*self._final_module.functions, *self._final_module.global_variables):
            if not symbol.is_declaration and symbol.name != entry.name:
                symbol.linkage = "internal"
        super()._optimize_final_module()
        return self._final_module

    def _optimize_functions(self, module: Any) -> None:
        """Left to `optimized`, which knows the constants that inlined functions are given."""

    def _optimize_final_module(self) -> None:
        """Left to `optimized`."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "kernel"), *rest)


#: Kernels hold no arrays, so they need no reference counting, and they never raise.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": _Pipeline,
}
#: What a process without Numba has: LLVM's own functions, and those of C's library.
_AT_HAND = ("llvm.", "sqrt")


def lowered(kernel: Callable[..., None], entry: str) -> Any:
    """An optimized module that shows one symbol, `entry`, which has C's calling convention."""
    _declare_waiting()
    *arguments, result = map(_numba_type, typing.get_type_hints(kernel).values())
    function: Any = njit(result(*arguments), no_cpython_wrapper=True, **_OPTIONS)(kernel)
    (compiled,) = function.overloads.values()
    module = compiled.library.optimized(_entry_point(compiled, entry))
    for symbol in (*module.functions, *module.global_variables):
        is_at_hand = not symbol.is_declaration or symbol.name.startswith(_AT_HAND)
        assert is_at_hand, f"{entry} would need Numba's {symbol.name}"
    return module


def _entry_point(compiled: Any, name: str) -> Any:
    """Numba's own would call on Python, to report exceptions."""
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module(name)
    kind = ir.FunctionType(ir.VoidType(), [*map(context.get_value_type, signature.args)])
    entry = ir.Function(module, kind, name)
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(module, compiled.fndesc)
    context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, entry.args
    )
    builder.ret_void()
    return entry


def _declare_waiting() -> None:
    while primitives.definitions:
        _declare(*primitives.definitions.pop())
    while primitives.callees:
        function, is_inlined = primitives.callees.pop()
        register_jitable(**_OPTIONS, forceinline=is_inlined)(function)


def _declare(function: Callable[..., Any], kinds: list[type], emit: Callable[..., Any]) -> None:
    *arguments, result = map(_numba_type, kinds)
    cases = {"key": staticmethod(function), "cases": [result(*arguments)]}
    infer_global(function, types.Function(type("Typing", (ConcreteTemplate,), cases)))

    def lower(context: Any, builder: Any, _: object, values: list[Any]) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result == types.void else value

    lower_builtin(function, *arguments)(lower)


@functools.cache
def _numba_type(kind: type) -> Any:
    if not issubclass(kind, Struct):
        return _TYPES[kind]
    offsets, size = layout_of(kind)
    fields = [
        (name, {"type": _numba_type(int if field is bool else field), "offset": offset})
        for name, field, offset in offsets
    ]
    return _StructType(kind.__name__, fields, size)
