"""Chooses a backend for a context. It imports only the one chosen."""

import functools
import logging

from session.backends.base import Backend
from session.backends.gpu import libraries
from session.backends.host_memory import require_address_space
from session.backends.reference.backend import ReferenceBackend
from session.base.checks import parse_context
from session.errors import ConfigError, DeviceError

_log = logging.getLogger("session.backends")


def select_backend(
    context: str,
    backend: str,
    dtype: str,
    *,
    frozen_dtype: str = "float32",
    tf32: bool = True,
    cuda_graph: bool = False,
    local_rank: int = 0,
) -> Backend:
    """The backend for one context, such as "auto", "cpu:1" or "gpu".

    Where the context has no number, the processes of a machine take its devices in turn.
    """
    if dtype != "float32" and (dtype == "float64") != (backend == "reference"):
        remedy = 'backend="auto"' if backend == "reference" else 'backend="reference"'
        raise ConfigError(f'dtype "{dtype}" needs {remedy}.')
    kind, number = parse_context(context)
    needs_gpu = kind == "gpu" or (kind == "auto" and dtype == "float16")
    needs_cpu = frozen_dtype not in ("float32", "auto")
    if needs_cpu and (needs_gpu or backend == "reference"):
        lacking = "a GPU" if needs_gpu else 'backend "reference"'
        raise ConfigError(
            f'frozen_dtype "{frozen_dtype}" has no kernels for {lacking}. Use "auto".'
        )
    may_use_gpu = kind == "auto" and backend != "reference" and not needs_cpu
    if needs_gpu or (may_use_gpu and _is_gpu_likely()):
        from session.backends.gpu.opening import open_backend

        try:
            index = local_rank % max(libraries.device_count(), 1) if number is None else number
            chosen = open_backend(index, backend, dtype, tf32=tf32, cuda_graph=cuda_graph)
        except DeviceError as error:
            if needs_gpu:
                what = f'context "{context}"' if kind == "gpu" else f'dtype "{dtype}" needs a GPU'
                raise DeviceError(f"{what}: {error}") from error
            _say_once(logging.WARNING, f"Running on the CPU, as the GPU cannot be used. {error}")
        else:
            _say_once(logging.INFO, f"Running on {chosen.description}.")
            return chosen
    if backend == "reference":
        return ReferenceBackend(dtype)
    if dtype == "float16":
        raise ConfigError(f'dtype "{dtype}" needs a GPU, but context is "{context}".')
    require_address_space()
    from session.backends.cpu.backend import CpuBackend
    from session.backends.cpu.host import dot_instructions

    if dtype != "bfloat16":
        return CpuBackend(frozen_dtype=frozen_dtype)
    if dot_instructions().emulates(dtype):
        _say_once(logging.WARNING, "This processor emulates bfloat16, so float32 would be faster.")
    return CpuBackend(frozen_dtype=frozen_dtype, learning_dtype=dtype)


def _is_gpu_likely() -> bool:
    """A machine with no device, or with all of them hidden, is no cause for a message."""
    if not libraries.has_driver():
        return False
    if not libraries.has_cupy():
        _say_once(logging.INFO, f"Running on the CPU. To use the GPU, run {libraries.INSTALL}.")
        return False
    try:
        return libraries.device_count() > 0
    except DeviceError:
        return True  # opening a device then says what is wrong


@functools.cache
def _say_once(level: int, message: str) -> None:
    _log.log(level, message)
