"""From a context and a type to a backend on a device that is known to work."""

from session.backends.gpu.backend import GpuBackend, GpuReferenceBackend
from session.backends.gpu.convolution import Precision
from session.backends.gpu.device import open_device
from session.backends.gpu.libraries import INSTALL
from session.backends.gpu.verdicts import require_sound
from session.errors import DeviceError

_AMPERE = (8, 0)


def open_backend(
    index: int, backend: str, dtype: str, *, tf32: bool, cuda_graph: bool
) -> GpuBackend | GpuReferenceBackend:
    device = open_device(index)
    if backend == "reference":
        return GpuReferenceBackend(device, dtype)
    precision: Precision = "tf32" if tf32 and device.capability >= _AMPERE else "float32"
    if dtype == "bfloat16":
        device.require(_AMPERE, 'dtype "bfloat16"', 'Use dtype="float32".')
        precision = "bfloat16"
    try:
        require_sound(device, precision, cuda_graph)
    except (RuntimeError, device.xp.cuda.compiler.CompileException) as cause:
        # Such as a CUDA library that is missing, or newer than the driver. No verdict is kept.
        raise DeviceError(
            f"The kernels cannot run on {device}: {str(cause).strip()} Update the driver, and run "
            f"{INSTALL}."
        ) from cause
    return GpuBackend(device, precision, captures=cuda_graph)
