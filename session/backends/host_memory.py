"""Large buffers in the machine's own memory.

The system grants more than it has, and kills the process without a word once that is used. So a
request is held against what the machine has first.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from session.errors import DeviceError

logger = logging.getLogger(__name__)

_WORTH_ASKING = 1 << 28
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # versions 2 and 1
_REMEDY = (
    "Use smaller images or a smaller batch. With --accumulate, or accumulate= in fit, an update "
    "keeps its size."
)


def memory_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The bytes of memory and swap that the machine has, or that its container may use."""
    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int((cgroup / name).read_text()))
    return int(min(limits) + psutil.swap_memory().total)


@contextmanager
def allocating(size: int) -> Iterator[None]:
    """Guards a block that takes `size` bytes."""
    need = f"The network needs {size / 1e9:,.1f} GB of memory at once"
    if size >= _WORTH_ASKING:
        room = max(memory_limit() - psutil.Process().memory_info().rss, 0)
        if size > room:
            raise DeviceError(f"{need}, and there is room for {room / 1e9:,.1f} GB. {_REMEDY}")
        # Only a warning, since some systems count memory as taken that they would give up.
        if size > (free := psutil.virtual_memory().available):
            logger.warning(
                "%s, and %.1f GB is free, so the run may be slow or be killed. %s",
                *(need, free / 1e9, _REMEDY),
            )
    try:
        yield
    except MemoryError:
        raise DeviceError(f"{need}, which the system refused. {_REMEDY}") from None
