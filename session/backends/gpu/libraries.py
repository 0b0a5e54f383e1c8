"""Loads NVIDIA's libraries, or says what is missing and how to get it."""

import ctypes
import importlib
import importlib.util
import sys
from typing import Any

from session.errors import DeviceError

INSTALL = 'pip install ".[gpu]"'
_DRIVER = "Install NVIDIA's driver, version 580 or later; in a container, start it with --gpus all"


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def has_driver() -> bool:
    """Tells in a millisecond what importing CuPy would take a second to find."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def load_cupy() -> Any:
    if not has_cupy():
        raise DeviceError(f"CuPy is not installed. Run {INSTALL}.")
    if not has_driver():
        raise DeviceError(f"No NVIDIA driver was found. {_DRIVER}.")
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


def load_cudnn() -> Any:
    try:
        # The frontend opens these by their bare names, which misses the copies in wheels.
        for name in ("cudart", "nvrtc", "cudnn"):
            importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        return importlib.import_module("cudnn")
    except (ImportError, OSError, RuntimeError) as cause:
        reason = str(cause).strip().partition("\n")[0]
        raise DeviceError(f"cuDNN cannot be loaded ({reason}). Run {INSTALL}.") from cause


def load_nccl() -> Any | None:
    nccl = importlib.import_module("cupy.cuda.nccl")
    return nccl if nccl.available else None
