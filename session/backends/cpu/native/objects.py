"""Machine code as LLVM's object files: making them, keeping them on disk and loading them."""

import contextlib
import functools
import hashlib
import logging
import tempfile
import uuid
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from session.backends.cpu.host import dot_instructions, tile_sizes
from session.backends.host_memory import require_address_space
from session.base.cache_upkeep import prune_kernels, use_cache
from session.graph import formula

_log = logging.getLogger("session.backends")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def emitted(module: Any) -> bytes:
    return bytes(_target_machine().emit_object(module))


def loaded(code: bytes, symbol: str) -> int:
    """The address of a symbol, which no code that was loaded before may have."""
    require_address_space()
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def kept(path: Path) -> bytes | None:
    """Damaged machine code could crash the process, so each file starts with a checksum."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum == hashlib.sha256(code).digest():
        return code
    _log.warning("The cached kernel %s is damaged; compiling it again.", path)
    with contextlib.suppress(OSError):
        path.unlink()
    return None


def keep(path: Path, code: bytes) -> bytes:
    unfinished = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        if is_writable(path.parent):
            unfinished.write_bytes(hashlib.sha256(code).digest() + code)
            unfinished.replace(path)
    except OSError as error:
        if not path.exists():  # on Windows, another process's copy cannot be replaced while read
            _log.warning("The kernel %s cannot be kept: %s", path, error)
        with contextlib.suppress(OSError):
            unfinished.unlink()
    return code


def folder_name() -> str:
    """A hash of all the sources and settings that decide the machine code."""
    package = Path(__file__).parent.parent
    sources = [package / "host.py", *package.glob("kernels/*.py"), *package.glob("native/*.py")]
    sources.append(Path(formula.__file__))  # which orders a blend's instructions
    settings = (tile_sizes(), dot_instructions(), _processor(), llvmlite.__version__)
    parts = [repr(settings).encode(), *(path.read_bytes() for path in sorted(sources))]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


@functools.cache
def kernel_folder() -> Path:
    folder = use_cache("kernels") / folder_name()
    with contextlib.suppress(OSError):  # a cache that cannot be written may still be read
        folder.mkdir(parents=True, exist_ok=True)
        prune_kernels(folder)
    return folder


@functools.cache
def is_writable(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        _log.warning(
            "New kernels cannot be kept in %s (%s), so each run compiles them. "
            "Set FEI_CACHE_DIR to a folder that can be written.",
            folder,
            error.strerror,
        )
        return False
    return True


def _processor() -> tuple[str, str, str]:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # on some Arm systems LLVM knows only the name
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features = _processor()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu=name, features=features, opt=3, jit=True)


@functools.cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
