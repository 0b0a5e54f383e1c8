"""Copies to and from a card through pinned memory, for which the host does not wait."""

import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.backends.gpu.device import Card
from session.compiler.layout import Array

#: How many steps the host may be ahead of the card.
DEPTH = 3


class _Slot:
    def __init__(self, card: Card, size: int) -> None:
        self.pinned = card.empty_pinned((size,), np.uint8)
        self.on_card = card.xp.empty(size, np.uint8)
        self.copied = card.xp.cuda.Event(disable_timing=True)
        self.used = card.xp.cuda.Event(disable_timing=True)
        # CuPy's pool may have handed over memory that queued work on the main stream still uses.
        card.copy_stream.wait_event(card.stream.record(self.used))


class Staging:
    """Sends on a stream of its own. Each name has a ring of buffers, so that the host fills one
    while the card reads another.
    """

    def __init__(self, card: Card) -> None:
        self._card = card
        self._rings: dict[object, deque[_Slot]] = defaultdict(deque)

    @contextmanager
    def sent(self, name: object, values: NDArray[Any], dtype: type[np.generic]) -> Iterator[Array]:
        """`values` on the card, flat, for the work that is queued inside."""
        card, ring, size = self._card, self._rings[name], values.size * np.dtype(dtype).itemsize
        slot = ring.popleft() if len(ring) == DEPTH else None
        if slot is not None:
            slot.used.synchronize()  # the card still has the later steps to work on
        if slot is None or slot.pinned.size < size:
            slot = _Slot(card, size)
        ring.append(slot)
        pinned, on_card = slot.pinned[:size].view(dtype), slot.on_card[:size].view(dtype)
        pinned.reshape(values.shape)[...] = values
        on_card.set(pinned, stream=card.copy_stream)
        card.stream.wait_event(card.copy_stream.record(slot.copied))
        try:
            yield on_card
        finally:
            card.stream.record(slot.used)


class Mirror:
    """An array on the card that starts as zeros, and the host's latest news of it."""

    def __init__(self, card: Card, size: int, dtype: type[np.generic]) -> None:
        self._card, self._known, self._is_asking = card, np.zeros(size, dtype), False
        with card.active():
            self.on_card = card.xp.zeros(size, dtype)
            self._pinned = card.empty_pinned((size,), dtype)
            self._arrived = card.xp.cuda.Event(disable_timing=True)
        # Or a late answer could land in pinned memory that has gone to someone else.
        weakref.finalize(self, _await, self._arrived, self._pinned).atexit = False

    def read(self, *, wait: bool) -> NDArray[Any]:
        """Without `wait`, it gives the last answer, and asks again once that has arrived."""
        with self._card.active():
            if wait:
                self._known, self._is_asking = self.on_card.get(), False
            elif not self._is_asking or self._arrived.done:
                if self._is_asking:
                    self._known = self._pinned.copy()
                self.on_card.get(out=self._pinned, blocking=False)
                self._card.stream.record(self._arrived)
                self._is_asking = True
        return self._known

    def clear(self) -> None:
        with self._card.active():
            self.on_card.fill(0)
        self._known, self._is_asking = np.zeros_like(self._known), False


def _await(event: Any, kept: NDArray[Any]) -> None:
    event.synchronize()
