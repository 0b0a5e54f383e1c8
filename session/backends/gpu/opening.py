"""Opens a backend on a device, once its kernels have matched the reference there."""

import hashlib
import logging
from pathlib import Path

from session.backends.gpu.backend import GpuBackend, GpuReferenceBackend
from session.backends.gpu.device import AMPERE, Device, open_device
from session.backends.gpu.libraries import INSTALL
from session.backends.gpu.numbers import Precision
from session.backends.gpu.trial import findings
from session.base.cache_folder import cache_folder
from session.errors import DeviceError

_log = logging.getLogger("session.backends")
_PASSED, _FAILED = "passed", "failed: "

#: For a process that cannot write to its cache folder.
_unstored: dict[Path, str] = {}


def open_backend(
    index: int, backend: str, dtype: str, *, tf32: bool, cuda_graph: bool
) -> GpuBackend | GpuReferenceBackend:
    device = open_device(index)
    if backend == "reference":
        return GpuReferenceBackend(device, dtype)
    precision = _precision(device, dtype, tf32)
    try:
        require_sound(device, precision, cuda_graph)
    except (RuntimeError, ImportError, device.xp.cuda.compiler.CompileException) as cause:
        # Such as a CUDA library that is missing, or newer than the driver. No verdict is kept.
        raise DeviceError(
            f"The kernels cannot run on {device}: {str(cause).strip()} Update the driver, and run "
            f"{INSTALL}."
        ) from cause
    return GpuBackend(device, precision, captures=cuda_graph)


def _precision(device: Device, dtype: str, tf32: bool) -> Precision:
    is_recent = device.capability >= AMPERE
    if dtype == "float32":
        return "tf32" if tf32 and is_recent else "float32"
    if dtype == "float16" or (dtype == "auto" and not is_recent):
        return "float16"
    device.require(AMPERE, 'dtype "bfloat16"', 'Use dtype="auto", which takes float16 there.')
    return "bfloat16"


def require_sound(device: Device, precision: Precision, captures: bool) -> None:
    path = _verdict_file(device, precision, captures)
    if (verdict := _recalled(path)) is None:
        _log.info("Checking the kernels on %s against the reference. This happens once.", device)
        verdict = _judged(GpuBackend(device, precision, captures=captures))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(verdict + "\n", encoding="utf-8")
        except OSError as error:
            _unstored[path] = verdict
            _log.warning(
                "The check's verdict cannot be kept (%s), so each run repeats it. Set "
                "FEI_CACHE_DIR to a folder that can be written.",
                error,
            )
    if verdict != _PASSED:
        raise DeviceError(
            f"{device} gave wrong numbers in {precision}, so it is not used: "
            f"{verdict.removeprefix(_FAILED)}. Please report this. A new driver, CuPy or cuDNN is "
            f"checked anew; to check this one again, delete {path}."
        )


def _verdict_file(device: Device, precision: Precision, captures: bool) -> Path:
    """Named by all that could change the verdict."""
    runtime = device.xp.cuda.runtime
    versions = (device.xp.__version__, runtime.driverGetVersion(), runtime.runtimeGetVersion())
    settings = (device.name, device.capability, precision, captures)
    digest = hashlib.sha256(repr((settings, versions, device.convolver.version)).encode())
    package = Path(__file__).parent
    for source in sorted([*package.rglob("*.py"), *package.glob("kernels/*.cu*")]):
        digest.update(source.read_bytes())
    return cache_folder() / "gpu" / f"{digest.hexdigest()[:16]}.txt"


def _recalled(path: Path) -> str | None:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return _unstored.get(path)
    # Another rank may be halfway through writing it.
    is_whole = text == _PASSED + "\n" or (text.startswith(_FAILED) and text.endswith("\n"))
    return text.removesuffix("\n") if is_whole else None


def _judged(backend: GpuBackend) -> str:
    with backend.active():
        for what, error, allowed in findings(backend):
            if error > allowed:
                return f"{_FAILED}{what} is off by {error:.2g}, where {allowed:g} is allowed"
    return _PASSED
