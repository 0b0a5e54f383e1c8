"""Copies to and from a device through pinned memory, for which the host does not wait."""

import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.gpu.device import Device
from session.compiler.layout import Array

#: How many steps the host may be ahead of the device.
DEPTH = 3


class _Slot:
    def __init__(self, device: Device, size: int) -> None:
        self.pinned = device.empty_pinned((size,), np.uint8)
        self.on_device = device.xp.empty(size, np.uint8)
        self.copied = device.xp.cuda.Event(disable_timing=True)
        self.used = device.xp.cuda.Event(disable_timing=True)
        # CuPy's pool may have handed over memory that queued work on the main stream still uses.
        device.copy_stream.wait_event(device.stream.record(self.used))


class Staging:
    """Sends on a stream of its own. Each name has a ring of buffers, so that the host fills one
    while the device reads another.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._rings: dict[object, deque[_Slot]] = defaultdict(deque)

    @contextmanager
    def sent(self, name: object, values: NDArray[Any], dtype: type[np.generic]) -> Iterator[Array]:
        """`values` on the device, flat, for the work that is queued inside."""
        device, ring, size = self._device, self._rings[name], values.size * np.dtype(dtype).itemsize
        slot = ring.popleft() if len(ring) == DEPTH else None
        if slot is not None:
            slot.used.synchronize()  # the device still has the later steps to work on
        if slot is None or slot.pinned.size < size:
            slot = _Slot(device, size)
        ring.append(slot)
        pinned, on_device = slot.pinned[:size].view(dtype), slot.on_device[:size].view(dtype)
        pinned.reshape(values.shape)[...] = values
        on_device.set(pinned, stream=device.copy_stream)
        device.stream.wait_event(device.copy_stream.record(slot.copied))
        try:
            yield on_device
        finally:
            device.stream.record(slot.used)


class Mirror:
    """An array on the device that starts as zeros, and the host's latest news of it."""

    def __init__(self, device: Device, size: int, dtype: type[np.generic]) -> None:
        self._device, self._known, self._is_asking = device, np.zeros(size, dtype), False
        with device.active():
            self.on_device = device.xp.zeros(size, dtype)
            self._pinned = device.empty_pinned((size,), dtype)
            self._arrived = device.xp.cuda.Event(disable_timing=True)
        # Or a late answer could land in pinned memory that has gone to someone else.
        arrived = self._arrived
        weakref.finalize(self, lambda kept: arrived.synchronize(), self._pinned).atexit = False

    def read(self, *, wait: bool) -> NDArray[Any]:
        """Without `wait`, it gives the last answer, and asks again once that has arrived."""
        with self._device.active():
            if wait:
                self._known, self._is_asking = self.on_device.get(), False
            elif not self._is_asking or self._arrived.done:
                if self._is_asking:
                    self._known = self._pinned.copy()
                self.on_device.get(out=self._pinned, blocking=False)
                self._device.stream.record(self._arrived)
                self._is_asking = True
        return self._known

    def clear(self) -> None:
        with self._device.active():
            self.on_device.fill(0)
        self._known, self._is_asking = np.zeros_like(self._known), False
