"""The table of reference kernels.

A kernel takes the array module, the operator and its inputs in NCHW, and returns a new array or a
view. It keeps to calls that NumPy and CuPy share, and never reads a value back to the host.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from session.compiler.layout import Array
from session.graph.op import Op

#: NumPy, or a module that mimics it.
ArrayModule = Any
_Kernel = TypeVar("_Kernel", bound=Callable[..., Array])

_KERNELS: dict[type[Op], Callable[..., Array]] = {}


def kernel(op: type[Op]) -> Callable[[_Kernel], _Kernel]:
    def register(function: _Kernel) -> _Kernel:
        _KERNELS[op] = function
        return function

    return register


def kernel_of(op: Op) -> Callable[..., Array]:
    return next(_KERNELS[kind] for kind in type(op).__mro__ if kind in _KERNELS)
