"""Large buffers in the machine's own memory.

The system grants more than it has, and kills the process without a word once that is used. So a
request is held against what the machine has first.
"""

import gc
import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from session.compiler.layout import Array
from session.errors import DeviceError

logger = logging.getLogger(__name__)

_WORTH_COUNTING, _WORTH_ASKING = 1 << 20, 1 << 28
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # versions 2 and 1
_REMEDY = (
    "Use smaller images, a smaller batch or a smaller network. With --accumulate, or accumulate= "
    "in fit, an update keeps its size."
)
#: The size of each large buffer that is alive, by its id.
_granted: dict[int, int] = {}


def memory_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The bytes of memory and swap that the machine has, or that its container may use."""
    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int((cgroup / name).read_text()))
    return int(min(limits) + psutil.swap_memory().total)


def allocate(size: int, make: Callable[[], Array]) -> Array:
    """Guards a call that gives a new buffer of `size` bytes."""
    total = size + _granted_bytes()
    if size >= _WORTH_COUNTING and total >= _WORTH_ASKING:
        _require_room(size)
    try:
        buffer = make()
    except MemoryError:
        raise DeviceError(f"{_need(total)}, which the system refused. {_REMEDY}") from None
    if size >= _WORTH_COUNTING:
        _granted[id(buffer)] = size
        weakref.finalize(buffer, _granted.pop, id(buffer), None)
    return buffer


def _granted_bytes() -> int:
    return sum(_granted.copy().values())


def _need(total: int) -> str:
    return f"The network needs {total / 1e9:,.1f} GB of memory at once, or more"


def _require_room(size: int) -> None:
    def total() -> int:
        # A buffer is not resident until it is written to, so both figures can be too low.
        return size + max(psutil.Process().memory_info().rss, _granted_bytes())

    if total() > (limit := memory_limit()):
        gc.collect()  # Sessions that are out of use may still hold theirs.
        if total() > limit:
            raise DeviceError(
                f"{_need(total())}, and there is room for {limit / 1e9:,.1f} GB. {_REMEDY}"
            )
    # Only a warning, since some systems count memory as taken that they would give up.
    if size > (free := psutil.virtual_memory().available):
        logger.warning(
            "%s, and %.1f GB is free, so the run may be slow or be killed. %s",
            *(_need(size), free / 1e9, _REMEDY),
        )
