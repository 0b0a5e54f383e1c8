"""Fetches memory in the shadow of arithmetic.

Staging and emitting a band would wait for memory, while its product leaves memory idle. So a task
lists the segments that it will need next, and each tile of the product asks for a few lines.
"""

from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import address_of, prefetch
from session.backends.cpu.native.structs import Floats, Longs

#: The floats that the list takes at the start of scratch memory.
LIST_FLOATS = 64
_LINE = 64
#: The list's fields. (start, stop) byte addresses of the segments not yet begun follow them.
_NEXT, _STOP, _BYTES_A_TILE, _WAITING, _SEGMENTS = range(5)


@inlined
def clear(wanted: Longs) -> None:
    wanted[_NEXT] = wanted[_STOP] = wanted[_BYTES_A_TILE] = wanted[_WAITING] = 0


@inlined
def want(wanted: Longs, data: Floats, start: int, stop: int, tiles: int) -> None:
    """Lists data[start:stop], to be fetched over the next `tiles` tiles."""
    at, first = _SEGMENTS + 2 * wanted[_WAITING], address_of(data + start)
    for earlier in range(_SEGMENTS, at, 2):
        if wanted[earlier] == first:
            return
    wanted[at], wanted[at + 1] = first, address_of(data + stop)
    wanted[_WAITING] += 1
    wanted[_BYTES_A_TILE] += 4 * (stop - start) // tiles + 1


@inlined
def fetch(data: Floats, floats: int) -> None:
    for address in range(address_of(data), address_of(data + floats), _LINE):
        prefetch(address)


@inlined
def fetch_some(wanted: Longs) -> None:
    start, stop = wanted[_NEXT], wanted[_STOP]
    if start >= stop:
        if wanted[_WAITING] == 0:
            return
        wanted[_WAITING] -= 1
        at = _SEGMENTS + 2 * wanted[_WAITING]
        start, stop = wanted[at], wanted[at + 1]
        wanted[_STOP] = stop
    end = start + wanted[_BYTES_A_TILE]
    while start < end:
        prefetch(start)
        start += _LINE
    wanted[_NEXT] = start
