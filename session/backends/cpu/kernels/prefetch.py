"""Fetches memory in the shadow of arithmetic.

Staging and emitting a band would wait for memory, while its product leaves memory idle. So a task
lists the segments that it will need next, and each tile of the product asks for a piece of them.
A wide or unrolled tile asks for one line at a time, between multiplications, as a burst stalls
until it comes.
"""

from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.simd import address_of, as_longs, prefetch
from session.backends.cpu.native.structs import Floats, Longs

#: The floats that the list takes at the start of scratch memory.
LIST_FLOATS = 64
_LINE = 64
#: The eighths of its share that a tile asks for, to make up for those that meet a segment's end.
_HASTE = 9
#: The list's fields. (start, stop) byte addresses of the segments not yet begun follow them.
_NEXT, _STOP, _BYTES_A_TILE, _WAITING, _SEGMENTS = range(5)
#: An address and a number of bytes.
Piece = tuple[int, int]
#: The first address to fetch, and the bytes from each to the next.
Stream = tuple[int, int]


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
    wanted[_BYTES_A_TILE] += 4 * (stop - start) * _HASTE // (8 * tiles) + 1


@inlined
def fetch(data: Floats, floats: int) -> None:
    fetch_piece(address_of(data), 4 * floats)


@inlined
def next_piece(scratch: Floats, tiles: int) -> Piece:
    """What `tiles` tiles should fetch. Even an empty piece is mapped, or asking would be slow."""
    wanted = as_longs(scratch)
    if wanted[_NEXT] >= wanted[_STOP]:
        if wanted[_WAITING] == 0:
            return address_of(scratch), 0
        wanted[_WAITING] -= 1
        at = _SEGMENTS + 2 * wanted[_WAITING]
        wanted[_NEXT], wanted[_STOP] = wanted[at], wanted[at + 1]
    start = wanted[_NEXT]
    wanted[_NEXT] = min(start + tiles * wanted[_BYTES_A_TILE], wanted[_STOP])
    return start, wanted[_NEXT] - start


@inlined
def fetch_piece(start: int, size: int) -> None:
    stop = start + size
    while start < stop:
        prefetch(start)
        start += _LINE


@inlined
def stream(one: Piece, other: Piece, steps: int) -> Stream:
    """For a loop that asks for a line in each of its `steps`: the larger piece, as far as it fits.

    The rest is asked for now. A second stream would cost the loop more than it saves.
    """
    (start, size), smaller = (one, other) if one[1] >= other[1] else (other, one)
    excess = max(size - steps * _LINE, 0)
    fetch_piece(smaller[0], smaller[1])
    fetch_piece(start, excess)
    return start + excess, (size - excess + steps - 1) // max(steps, 1)
