"""One device, with the stream, kernels and cuDNN plans that all sessions on it share."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from session.backends.gpu import libraries
from session.backends.gpu.convolution import Convolver
from session.backends.gpu.sources import Module
from session.errors import DeviceError

#: Turing, the oldest that CUDA 13 compiles for.
_LEAST_CAPABILITY = (7, 5)
#: The first with TF32 and bfloat16.
AMPERE = (8, 0)


class Device:
    """All work goes onto `stream`, in order, and the host waits for it only to read a result."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.xp = libraries.load_cupy()
        self.empty_pinned = libraries.load_pinned_allocator()
        properties = self.xp.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode(errors="replace")
        self.capability: tuple[int, int] = (properties["major"], properties["minor"])
        self.bytes: int = properties["totalGlobalMem"]
        self.bus: str = self.xp.cuda.Device(index).pci_bus_id
        self.require(_LEAST_CAPABILITY, "The GPU backend", "Use a newer device.")
        with self._current():
            self.stream = self.xp.cuda.Stream(non_blocking=True)
            self.copy_stream = self.xp.cuda.Stream(non_blocking=True)
        self._lock = threading.RLock()  # a cuDNN handle serves one thread at a time
        self._modules: dict[Module, Any] = {}
        self._functions: dict[tuple[Module, str], Any] = {}

    def __str__(self) -> str:
        return f"gpu:{self.index} ({self.name}, {self.bytes / 2**30:.0f} GiB)"

    def require(self, capability: tuple[int, int], what: str, remedy: str) -> None:
        if self.capability < capability:
            needed, found = (f"{major}.{minor}" for major, minor in (capability, self.capability))
            raise DeviceError(
                f"{what} needs compute capability {needed} or later, but {self} has {found}. "
                f"{remedy}"
            )

    def _current(self) -> Any:
        """Leaving a `with` makes the earlier device current again, which opens a context on it.

        In a thread that has used none, that would be device 0, and cost it memory for each rank.
        """
        device = self.xp.cuda.Device(self.index)
        if not self.xp.cuda.driver.ctxGetCurrent():
            device.use()
        return device

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the device and its stream current in this thread."""
        try:
            with self._lock, self._current(), self.stream:
                yield
        except self.xp.cuda.memory.OutOfMemoryError as cause:
            raise DeviceError(
                f"{self} has too little free memory: {cause} Use a smaller batch (accumulate= "
                'keeps the size of an update) or dtype="auto", or end other programs on it.'
            ) from cause

    @functools.cached_property
    def convolver(self) -> Convolver:
        with self.active():
            return Convolver(libraries.load_cudnn(), self.xp, self.stream, self.name)

    def function(self, module: Module, name: str) -> Any:
        """A kernel. CuPy compiles its module when first asked, and keeps the result on disk."""
        if module not in self._modules:
            self._modules[module] = self.xp.RawModule(code=module.code, options=module.options)
        if (module, name) not in self._functions:
            self._functions[module, name] = self._modules[module].get_function(name)
        return self._functions[module, name]


@functools.cache
def open_device(index: int) -> Device:
    if index >= (count := libraries.device_count()):
        found = ", ".join(f"gpu:{other}" for other in range(count)) or "none"
        raise DeviceError(
            f"There is no gpu:{index}; the driver shows {found}. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES."
        )
    try:
        return Device(index)
    except RuntimeError as cause:  # such as a device that another program holds exclusively
        raise DeviceError(f"gpu:{index} cannot be opened ({cause}). Check nvidia-smi.") from cause
