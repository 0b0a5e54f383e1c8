"""The state of a pretend machine with devices, and the rules by which they may be used.

Work is done at once, but the rules are those for work that is queued.
"""

import threading
from collections import Counter, defaultdict

import numpy as np

GUARD = 256
POISON = 0xFF  # NaN in every floating type, and -1 in integers


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], defaultdict(list)
        self.has_context = False


class Machine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.device_count, self.capability, self.largest_allocation = 2, (9, 0), 1 << 30
        self.current = _Current()
        #: Times that the host waited for all of a device's work.
        self.syncs = 0
        self.bytes_sent = 0
        self.launches = Counter()
        #: The devices on which this process has a context, and the time that their work has taken.
        self.contexts, self.milliseconds = set(), 0
        #: Whether an event that nobody has waited for says that it is done.
        self.is_prompt = True
        self.blocks, self.pinned = [], []

    @property
    def device(self):
        return self.current.devices[-1]

    @property
    def stream(self):
        streams = self.current.streams[self.device]
        assert streams, "work on the default stream is not ordered with a non-blocking one"
        return streams[-1]

    def set_device(self, index):
        """As cudaSetDevice does, it opens a context."""
        self.current.devices[-1], self.current.has_context = index, True
        self.contexts.add(index)

    def outside_capture(self, what):
        assert self.stream.captured is None, f"{what} cannot be captured"

    def sync(self):
        self.outside_capture("a sync")
        self.syncs += 1
        self.stream.finished = self.stream.queued

    def allocate(self, size):
        """Bytes between guard zones, aligned as a device's are."""
        self.outside_capture("an allocation")
        if size > self.largest_allocation:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        room = np.full(size + 3 * GUARD, POISON, np.uint8)
        start = GUARD + -room.ctypes.data % GUARD
        self.blocks.append((room[:start], room[start + size :]))
        return room[start : start + size]

    def check_guards(self):
        for zones in self.blocks:
            assert all((zone == POISON).all() for zone in zones), "written outside an array"

    def is_pinned(self, array):
        return any(np.shares_memory(array, block) for block in self.pinned)


machine = Machine()
