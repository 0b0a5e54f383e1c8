"""Stops Numba from making machine code for the functions that only kernels call.

By itself it makes that for every function, with all that it calls linked in, so a register tile
would be made once for each function above it. Only the kernel's own copy ever runs.
This leans on Numba's private methods, which is one reason for the cap on its version.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    @property
    def codegen(self) -> Any:
        """Numba asks only to give the machine code its Python objects, and there are neither."""
        return SimpleNamespace(set_env=lambda *_: None)

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _finalize_final_module(self) -> None:
        self._finalized = True


class CalleeCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "callee"), *rest)
