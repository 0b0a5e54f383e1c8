"""Sums gradient buffers between cards with NCCL, in one process or in several."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from session.backends.gpu import libraries
from session.backends.gpu.device import Card
from session.compiler.layout import Array
from session.errors import DeviceError

_log = logging.getLogger("session.backends")


def nccl_sum(
    buffers: Sequence[tuple[Card, Array]], rank: int, gather: Callable[[Any], list[Any]]
) -> Callable[[], None] | None:
    """A call that queues the sum on each card's stream, or None on every rank alike."""
    nccl = libraries.load_nccl()
    own = [(platform.node(), card.bus) for card, _ in buffers]
    reports = gather((nccl is not None, own))
    cards = [card for _, cards in reports for card in cards]
    if len(set(cards)) < len(cards):
        _log.info("Replicas share a card, which NCCL refuses, so gradients are summed on the host.")
        return None
    if nccl is None or not all(is_loaded for is_loaded, _ in reports):
        _log.warning(
            "NCCL is not installed, so gradients are summed on the host, which is slower. On "
            "Linux, run %s.",
            libraries.INSTALL,
        )
        return None
    identity = gather(nccl.get_unique_id() if rank == 0 else None)[0]
    first = sum(len(cards) for _, cards in reports[:rank])
    communicators = []
    with _as_one(nccl):
        for number, (card, _) in enumerate(buffers, first):
            with card.active():
                communicators.append(nccl.NcclCommunicator(len(cards), identity, number))

    def add_up() -> None:
        with _as_one(nccl):
            for communicator, (card, flat) in zip(communicators, buffers, strict=True):
                at, kind = flat.data.ptr, nccl.NCCL_FLOAT32
                with card.active():
                    communicator.allReduce(at, at, flat.size, kind, nccl.NCCL_SUM, card.stream.ptr)

    return add_up


@contextmanager
def _as_one(nccl: Any) -> Iterator[None]:
    """Outside a group, the call for one card would wait for ever for the call for the next."""
    try:
        nccl.groupStart()
        try:
            yield
        finally:
            nccl.groupEnd()
    except nccl.NcclError as cause:
        raise DeviceError(f"NCCL failed ({cause}). Run with NCCL_DEBUG=INFO to see why.") from cause
