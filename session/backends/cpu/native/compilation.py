"""Compiles each kernel when a program first needs it, and shares the work with other processes."""

import contextlib
import hashlib
import logging
import os
import pkgutil
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import filelock
from llvmlite import binding

from session.backends.cpu.native import objects
from session.backends.cpu.native.compilers import other_compilers
from session.backends.host_memory import require_address_space

_log = logging.getLogger("session.backends")
_lock = threading.Lock()
_addresses: dict[str, int] = {}
_PATIENCE_SECONDS = 2.0


class Kernel:
    """A function with a C entry point, whose annotations are its compiled types.

    Attributes:
        address: Where its code starts, once `load_kernels` has run.
    """

    defined: ClassVar[list["Kernel"]] = []

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self.full_name = f"{function.__module__}:{self.name}"
        self.address = 0
        self._function, self._symbol = function, f"fei_{self.name}"
        self.defined.append(self)

    def _kept(self, folder: Path) -> bytes | None:
        return objects.kept(folder / f"{self.name}.o")

    def _code(self, folder: Path) -> bytes:
        if code := self._kept(folder):
            return code
        require_address_space()
        from session.backends.cpu.native.lowering import lowered

        code = objects.emitted(lowered(self._function, self._symbol))
        return objects.keep(folder / f"{self.name}.o", code)

    def _load(self, code: bytes) -> None:
        self.address = objects.loaded(code, self._symbol)


def load_kernels(kernels: Iterable[Kernel]) -> None:
    with _lock:
        new = []
        for kernel in dict.fromkeys(kernel for kernel in kernels if not kernel.address):
            if code := kernel._kept(objects.kernel_folder()):
                kernel._load(code)
            else:
                new.append(kernel)
        if new:
            _log.info("Compiling %d CPU kernels, which is done once on a machine.", len(new))
            _compile(new, objects.kernel_folder())


def _compile(kernels: list[Kernel], folder: Path) -> None:
    if not objects.is_writable(folder):
        for kernel in kernels:
            kernel._load(kernel._code(folder))
        return
    with other_compilers(folder, [kernel.full_name for kernel in kernels]) as others:
        _load_unclaimed(kernels, folder)
        for kernel in kernels:
            if not kernel.address:
                with _waited_for(_lock_of(kernel, folder), says_so=not others):
                    kernel._load(kernel._code(folder))


def compile_named(folder: str, names: Iterable[str]) -> None:
    """What each of the `other_compilers` runs, unless its code would differ from its parent's.

    Linux may grant AMX to one process and not to the other, and sources may have changed.
    """
    if Path(folder).name == objects.folder_name():
        _load_unclaimed(map(pkgutil.resolve_name, names), Path(folder))


def _load_unclaimed(kernels: Iterable[Kernel], folder: Path) -> None:
    """Passes over what another process is compiling, so that all of them share the work."""
    for kernel in kernels:
        with contextlib.suppress(filelock.Timeout), _lock_of(kernel, folder).acquire(timeout=0):
            kernel._load(kernel._code(folder))


def _lock_of(kernel: Kernel, folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / f"{kernel.name}.lock")


def _waited_for(
    lock: filelock.BaseFileLock, *, says_so: bool
) -> contextlib.AbstractContextManager[Any]:
    try:
        return lock.acquire(timeout=_PATIENCE_SECONDS)
    except filelock.Timeout:
        if says_so:
            _log.info("Waiting for another process, which is compiling a CPU kernel.")
        return lock.acquire()


def machine_code(description: str, build: Callable[[], Any]) -> int:
    """The address of the function of `llvmlite.ir` that `build` gives, which needs no optimizer.

    With the kernels' sources, `description` must decide all of it: kept code is not built again.
    """
    symbol = f"loop_{hashlib.sha256(description.encode()).hexdigest()[:24]}"
    with _lock:
        if symbol not in _addresses:
            path = objects.kernel_folder() / f"{symbol}.o"
            if not (code := objects.kept(path)):
                function = build()
                module = binding.parse_assembly(str(function.module))
                module.get_function(function.name).name = symbol
                code = objects.keep(path, objects.emitted(module))
            _addresses[symbol] = objects.loaded(code, symbol)
        return _addresses[symbol]


# A fork waits for the kernels, or its child would inherit Numba's own lock, held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
