"""Compiles each kernel when a program first needs it, and keeps it on disk.

Numba's own cache notices neither an edited callee nor a changed constant, and has no lock. So the
folder is named by a hash of all the sources and settings, and each kernel has a file lock.
"""

import atexit
import contextlib
import functools
import hashlib
import itertools
import logging
import os
import pkgutil
import shutil
import sys
import tempfile
import threading
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numba
from llvmlite import binding
from numba.core.ccallback import CFunc
from numba.core.codegen import get_host_cpu_features

from session.backends.cpu.host import dot_instructions, tile_sizes
from session.backends.cpu.native.compilers import other_compilers
from session.backends.cpu.native.primitives import OPTIONS
from session.backends.cpu.native.structs import numba_type
from session.backends.host_memory import require_address_space
from session.base.cache_upkeep import prune_kernels, use_cache

_log = logging.getLogger("session.backends")
_lock = threading.Lock()
_numbers = itertools.count()
_SEAL = "checksum"
_PATIENCE_SECONDS = 2.0


class Kernel:
    """A function with a C entry point, whose annotations are its compiled types."""

    defined: ClassVar[list["Kernel"]] = []

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self.full_name = f"{function.__module__}:{self.name}"
        self._function = function
        self._compiled: Any = None
        self.defined.append(self)

    @property
    def address(self) -> int:
        """Where its code starts, once `load_kernels` has run."""
        return int(self._compiled.address)

    def _build(self, folder: Path | None) -> None:
        *arguments, result = map(numba_type, typing.get_type_hints(self._function).values())
        signature = tuple(arguments), result
        compiled = CFunc(self._function, signature, locals={}, options=dict(OPTIONS))
        if folder is not None:
            _keep_in(folder, compiled)
        compiled.compile()
        self._compiled = compiled


def _keep_in(folder: Path, kernel: Any) -> None:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        kernel.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    # The public method first imports all of Numba's implementations, a third of a second that only
    # compiling needs. This one is private, which is one reason for the cap on Numba's version.
    kernel._cache.load_overload = kernel._cache._load_overload


def load_kernels(kernels: Iterable[Kernel]) -> None:
    with _lock:
        missing = [kernel for kernel in dict.fromkeys(kernels) if kernel._compiled is None]
        if not missing:
            return
        root = _kernel_folder()
        new = [kernel for kernel in missing if not _is_kept(kernel, root)]
        if new:
            _log.info("Compiling %d CPU kernels, which is done once on a machine.", len(new))
        if root is None:
            for kernel in missing:
                _load_one(kernel, None)
            return
        with other_compilers(root, [kernel.full_name for kernel in new]) as others:
            _compile_unclaimed(new, root)
            for kernel in missing:
                if kernel._compiled is None:
                    with _waited_for(_lock_of(kernel, root), says_so=not others):
                        _load_one(kernel, root / kernel.name)


def compile_named(root: str, names: Iterable[str]) -> None:
    """What each of the `other_compilers` runs."""
    _compile_unclaimed(map(pkgutil.resolve_name, names), Path(root))


def _compile_unclaimed(kernels: Iterable[Kernel], root: Path) -> None:
    """Passes over what another process is compiling, so that all of them share the work."""
    for kernel in kernels:
        with contextlib.suppress(filelock.Timeout), _lock_of(kernel, root).acquire(timeout=0):
            if not _is_kept(kernel, root):
                _load_one(kernel, root / kernel.name)


def _is_kept(kernel: Kernel, root: Path | None) -> bool:
    return root is not None and (root / kernel.name / _SEAL).exists()


def _lock_of(kernel: Kernel, root: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(root / f"{kernel.name}.lock")


def _waited_for(
    lock: filelock.BaseFileLock, *, says_so: bool
) -> contextlib.AbstractContextManager[Any]:
    try:
        return lock.acquire(timeout=_PATIENCE_SECONDS)
    except filelock.Timeout:
        if says_so:
            _log.info("Waiting for another process, which is compiling a CPU kernel.")
        return lock.acquire()


def machine_code(function: Any) -> int:
    """The address of a function of `llvmlite.ir`, which needs no optimizer."""
    with _lock:
        engine = _engine()
        function.name = f"{function.name}{next(_numbers)}"
        engine.add_module(binding.parse_assembly(str(function.module)))
        engine.finalize_object()
        return int(engine.get_function_address(function.name))


@functools.cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    processor = {"cpu": binding.get_host_cpu_name(), "features": get_host_cpu_features()}
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(**processor, jit=True)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _load_one(kernel: Kernel, folder: Path | None) -> None:
    require_address_space()
    if folder is None:
        kernel._build(None)
        return
    # Damaged machine code could crash the process, so it is checked before Numba sees it.
    seal = folder / _SEAL
    try:
        is_intact = seal.exists() and seal.read_bytes() == _checksum(folder)
        if seal.exists() and not is_intact:
            _log.warning("The cached kernel in %s is damaged; compiling it again.", folder)
        if folder.exists() and not is_intact:
            shutil.rmtree(folder)
        kernel._build(folder)
        # Numba may refuse a sound entry and write another, as 0.61 does once a source is touched.
        if not kernel._compiled.cache_hits:
            seal.write_bytes(_checksum(folder))
    except OSError as error:
        _log.warning("The kernel %s cannot be kept in %s: %s", kernel.name, folder, error)
        kernel._build(None)


def _checksum(folder: Path) -> bytes:
    return _digest(path.read_bytes() for path in sorted(folder.glob("*/*.nb[ic]"))).encode()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


@functools.cache
def _kernel_folder() -> Path | None:
    """The folder for this version of the kernels, or None where it cannot be written."""
    package = Path(__file__).parent.parent
    sources = [*sorted(package.glob("kernels/*.py")), *sorted(package.glob("native/*.py"))]
    compilers = (sys.implementation.cache_tag, numba.__version__)
    processor = (tile_sizes(), dot_instructions(), binding.get_host_cpu_name())
    settings = (*processor, *compilers, str(package))
    version = _digest([repr(settings).encode(), *(path.read_bytes() for path in sources)])
    folder = use_cache("kernels") / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        prune_kernels(folder)
    except OSError as error:
        with contextlib.suppress(OSError):
            if any(folder.glob(f"*/{_SEAL}")):
                return _writable_copy(folder)
        _log.warning(
            "Kernels cannot be kept in %s (%s), so each run compiles them. "
            "Set FEI_CACHE_DIR to a folder that can be written.",
            folder,
            error.strerror,
        )
        return None
    return folder


def _writable_copy(folder: Path) -> Path:
    """Numba reads no cache that it cannot write, such as one that is part of a container."""
    copy = Path(tempfile.mkdtemp(prefix="fei-kernels-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    # File by file, because copytree would make the copy read-only too.
    for path in filter(Path.is_file, folder.glob("*/**/*")):
        target = copy / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return copy


# A fork waits for the kernels, or its child would inherit Numba's own lock, held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
