"""Loads NVIDIA's libraries, or says what is missing and how to get it."""

import ctypes
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from session.errors import DeviceError

INSTALL = 'pip install ".[gpu]", or ".[gpu-cuda12]" with CUDA 12'
_DRIVER = (
    "Install NVIDIA's driver, version 580 or later, or 525 or later with the extra gpu-cuda12; in "
    "a container, start it with --gpus all"
)
_CUPYS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_CUDNNS = ("nvidia-cudnn-cu11", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def has_driver() -> bool:
    """Tells in a millisecond what importing CuPy would take a second to find."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _refuse_rivals(packages: tuple[str, ...]) -> None:
    """These write the same files, so one spoils another that is installed in the same folder."""
    by_folder: dict[str, list[str]] = {}
    for name in packages:
        for found in metadata.distributions(name=name):
            by_folder.setdefault(str(found.locate_file("")), []).append(name)
    for names in map(set, by_folder.values()):
        if len(names) > 1:
            raise DeviceError(
                f"{' and '.join(sorted(names))} are installed over each other. Run pip uninstall "
                f"{' '.join(sorted(names))}, then {INSTALL}."
            )


def load_cupy() -> Any:
    if not has_cupy():
        raise DeviceError(f"CuPy is not installed. Run {INSTALL}.")
    if not has_driver():
        raise DeviceError(f"No NVIDIA driver was found. {_DRIVER}.")
    _refuse_rivals(_CUPYS)
    try:
        return importlib.import_module("cupy")
    except ImportError as cause:
        raise DeviceError(
            f"CuPy cannot be loaded ({str(cause).strip()}). Uninstall every package whose name "
            f"starts with cupy, then run {INSTALL}."
        ) from cause


def device_count() -> int:
    """How many devices this process may use."""
    runtime = load_cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as cause:
        if "cudaErrorNoDevice" in str(cause):
            return 0
        raise DeviceError(f"CUDA cannot start ({cause}). {_DRIVER}.") from cause


def load_pinned_allocator() -> Any:
    return importlib.import_module("cupyx").empty_pinned


@contextmanager
def _without_library_path() -> Iterator[None]:
    """The system's loader read the variable at the start, so this hides it from Python alone."""
    path = os.environ.pop("LD_LIBRARY_PATH", None)
    try:
        yield
    finally:
        if path is not None:
            os.environ["LD_LIBRARY_PATH"] = path


def load_cudnn() -> Any:
    """All of one copy of cuDNN, which is the wheel's if there is one."""
    _refuse_rivals(_CUDNNS)
    try:
        # The frontend opens these by their bare names, which misses the copies in wheels.
        load = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib
        *_, cudnn = map(load, ("cudart", "nvrtc", "cudnn"))
        # cuDNN and the frontend both look along LD_LIBRARY_PATH first, where another copy may lie.
        # A part that is loaded already is not looked for. The others need these two.
        folder = Path(cudnn.abs_path).parent
        for part in ("graph", "ops", "*"):
            for path in folder.glob(f"libcudnn_{part}.so.9"):
                ctypes.CDLL(str(path))
        with _without_library_path():
            return importlib.import_module("cudnn")
    except (ImportError, OSError, RuntimeError) as cause:
        reason = str(cause).strip().partition("\n")[0]
        raise DeviceError(f"cuDNN cannot be loaded ({reason}). Run {INSTALL}.") from cause


def load_nccl() -> Any | None:
    nccl = importlib.import_module("cupy.cuda.nccl")
    return nccl if nccl.available else None
