"""A replica's filters as rounded or transformed ahead, which all of its programs share."""

from collections.abc import Iterable, Mapping

from session.backends.cpu.native.threads import Batch, Launch, aligned_zeros
from session.backends.host_memory import allocate
from session.base.records import record
from session.compiler.layout import Array


@record
class FilterCopy:
    """`launch` fills the buffer called `name` from the parameters that start at `offset`."""

    name: str
    size: int
    offset: int
    launch: Launch


class FrozenFilters:
    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._fresh: dict[str, int] = {}

    def addresses(self, copies: Iterable[FilterCopy]) -> dict[str, int]:
        for copy in copies:
            if copy.name not in self._buffers:
                self._buffers[copy.name] = _zeros(copy.size)
        return {name: buffer.ctypes.data for name, buffer in self._buffers.items()}

    def refresh(
        self, copies: Iterable[FilterCopy], buffers: Mapping[str, int], threads: int
    ) -> None:
        if stale := [copy for copy in copies if copy.name not in self._fresh]:
            Batch([copy.launch for copy in stale], buffers).run(threads)
            self._fresh |= {copy.name: copy.offset for copy in stale}

    def forget(self, start: int, stop: int) -> None:
        """That range of the parameters has changed."""
        self._fresh = {name: at for name, at in self._fresh.items() if not start <= at < stop}


def _zeros(size: int) -> Array:
    return allocate(4 * size, lambda: aligned_zeros(size))
