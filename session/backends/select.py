"""Chooses a backend for a context. It imports only the one chosen."""

from session.backends.base import Backend
from session.backends.reference.backend import ReferenceBackend
from session.errors import ConfigError, DeviceError


def select_backend(context: str, backend: str, dtype: str) -> Backend:
    """The backend for one context, such as "auto", "cpu" or "cpu:1"."""
    if context.startswith("gpu"):
        raise DeviceError(f'context "{context}": this version has no GPU backend. Use "cpu".')
    if backend == "reference":
        return ReferenceBackend(dtype)
    if dtype != "float32":
        raise ConfigError(
            f'dtype "{dtype}" needs backend="reference"; the fast kernels are float32.'
        )
    from session.backends.cpu.backend import CpuBackend

    return CpuBackend()
