"""Large buffers in the machine's own memory.

The system grants more than it has, and kills the process without a word once that is used. So a
request is held against what the machine has first.
"""

import gc
import logging
import weakref
from collections.abc import Callable

import psutil

from session.base.machine import cgroup_memory
from session.compiler.layout import Array
from session.errors import DeviceError

logger = logging.getLogger(__name__)

_WORTH_COUNTING, _WORTH_ASKING = 1 << 20, 1 << 28
#: For loading or compiling with LLVM, and for the stacks of new threads.
_SPARE_ADDRESSES = 256 << 20
_REMEDY = (
    "Use smaller images, a smaller batch or a smaller network. With --accumulate, or accumulate= "
    "in fit, an update keeps its size."
)
#: The size of each large buffer that is alive, by its id.
_granted: dict[int, int] = {}


def memory_limit() -> int:
    """The bytes of memory and swap that the machine has, or that its cgroups may use."""
    return int(min([psutil.virtual_memory().total, *cgroup_memory()]) + _swap_bytes())


def _swap_bytes() -> int:
    try:
        return int(psutil.swap_memory().total)
    except (OSError, RuntimeError):  # on Windows it reads performance counters, which may be off
        return 0


def require_address_space(size: int = 0) -> None:
    """Under `ulimit -v`, makes sure of `size` bytes and of room for LLVM, which would crash."""
    if not hasattr(psutil, "RLIMIT_AS"):  # Windows has no such limit, and macOS ignores it
        return
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    needed = process.memory_info().vms + size + _SPARE_ADDRESSES
    if limit != psutil.RLIM_INFINITY and needed > limit:
        raise DeviceError(
            f"The process needs {needed / 1e6:,.0f} MB of address space, or more, and ulimit -v "
            f"allows {limit / 1e6:,.0f} MB. Raise that limit, or use a smaller batch."
        )


def allocate(size: int, make: Callable[[], Array]) -> Array:
    """Guards a call that gives a new buffer of `size` bytes."""
    total = size + _granted_bytes()
    if size >= _WORTH_COUNTING:
        require_address_space(size)
        if total >= _WORTH_ASKING:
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
