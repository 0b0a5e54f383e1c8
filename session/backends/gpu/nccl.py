"""Sums gradient buffers between devices with NCCL, in one process or in several."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from session.backends.base import AllGather
from session.backends.gpu import libraries
from session.backends.gpu.device import Device
from session.compiler.layout import Array
from session.errors import DeviceError

_log = logging.getLogger("session.backends")


def nccl_sum(
    buffers: Sequence[tuple[Device, Array]], rank: int, gather: AllGather
) -> Callable[[], None] | None:
    """A call that queues the sum on each device's stream, or None on every rank alike."""
    nccl = libraries.load_nccl()
    own = [(platform.node(), device.bus) for device, _ in buffers]
    reports = gather((nccl is not None, own))
    devices = [device for _, devices in reports for device in devices]
    if len(set(devices)) < len(devices):
        _log.info(
            "Replicas share a device, which NCCL refuses, so gradients are summed on the host."
        )
        return None
    if nccl is None or not all(is_loaded for is_loaded, _ in reports):
        _log.warning(
            "NCCL is not installed, so gradients are summed on the host, which is slower. On "
            "Linux, run %s.",
            libraries.INSTALL,
        )
        return None
    identity = gather(nccl.get_unique_id() if rank == 0 else None)[0]
    first = sum(len(devices) for _, devices in reports[:rank])
    communicators = []
    with _as_one(nccl):
        for number, (device, _) in enumerate(buffers, first):
            with device.active():
                communicators.append(nccl.NcclCommunicator(len(devices), identity, number))

    def add_up() -> None:
        with _as_one(nccl):
            for communicator, (device, flat) in zip(communicators, buffers, strict=True):
                at, kind = flat.data.ptr, nccl.NCCL_FLOAT32
                with device.active():
                    communicator.allReduce(
                        at, at, flat.size, kind, nccl.NCCL_SUM, device.stream.ptr
                    )

    return add_up


@contextmanager
def _as_one(nccl: Any) -> Iterator[None]:
    """Outside a group, the call for one device would wait for ever for the call for the next."""
    try:
        nccl.groupStart()
        try:
            yield
        finally:
            nccl.groupEnd()
    except nccl.NcclError as cause:
        raise DeviceError(f"NCCL failed ({cause}). Run with NCCL_DEBUG=INFO to see why.") from cause
