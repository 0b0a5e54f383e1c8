"""The machine code of one blend: a loop over a run of pixels, which kernels call by its address.

It goes to LLVM directly. That takes milliseconds, where Numba would take a second for each formula.
"""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from session.backends.cpu.host import LANES
from session.backends.cpu.native import simd
from session.backends.cpu.native.compilation import machine_code
from session.backends.cpu.native.functions import VECTOR, emit_formula
from session.backends.cpu.native.primitives import Builder, primitive
from session.backends.cpu.native.structs import Floats, Longs
from session.compiler.blend import Access
from session.graph.formula import Formula, variables

NO_SUMS, PLAIN_SUMS, MOMENTS, CENTRED_SUMS = range(4)
#: The rows of a tally, in which a band's sums are gathered in float32.
FIRST_SUM, SECOND_SUM, CENTRE = range(3)

_LONG, _FLOATS = ir.IntType(64), ir.FloatType().as_pointer()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_LONG.as_pointer(), *[_FLOATS] * 3, *[_LONG] * 13])
(_FIRST,) = variables(1)
# Seen from here, a primitive is the function that emits its instructions.
_simd: Any = simd


@dataclass(frozen=True, eq=False)
class Loop(Longs):
    """The address of a blend's code, which is compiled when a job is first packed.

    If `is_given`, the kernel supplies the first input. The others' addresses are in a table, which
    for `CENTRED_SUMS` ends with that of the second factor.
    """

    formula: Formula = _FIRST
    accesses: tuple[Access, ...] = ()
    is_given: bool = False
    sums: int = NO_SUMS

    def address(self, buffers: Mapping[str, int]) -> int:
        return _compiled(self.formula, self.accesses, self.is_given, self.sums)


@primitive
def call_loop(
    builder: Builder,
    loop: Longs,
    table: Longs,
    given: Floats,
    target: Floats,
    tally: Floats,
    given_pitch: int,
    target_pitch: int,
    tally_pitch: int,
    sample: int,
    period: int,
    pixel: int,
    step: int,
    count: int,
    block: int,
    width: int,
    stretch: int,
    start: int,
    stop: int,
) -> None:
    """Channels `start` to `stop` of `count` pixels, which lie `step` apart from `pixel` on.

    They are all in one sample, of `period` pixels of `width` channels. A pitch is the distance from
    one pixel or row to the next. In the target, a pixel's vectors lie `stretch` vectors apart.
    Neither range may be empty.
    """
    pitches, place = (given_pitch, target_pitch, tally_pitch), (sample, period, pixel, step)
    sizes = (count, block, width, stretch, start, stop)
    arguments = [table, given, target, tally, *pitches, *place, *sizes]
    builder.call(builder.bitcast(loop, _SIGNATURE.as_pointer()), arguments)


@contextmanager
def _counting(
    builder: Builder, start: Any, stop: Any, step: Any, carried: list[Any]
) -> Iterator[Any]:
    """A loop that runs at least once. What its body puts in `carried` is there the next time."""
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    firsts = [start, *carried]
    index, *carried[:] = phis = [builder.phi(first.type) for first in firsts]
    yield index
    following = builder.add(index, step)
    for phi, first, later in zip(phis, firsts, [following, *carried], strict=True):
        phi.add_incoming(first, before)
        phi.add_incoming(later, builder.block)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)


@functools.cache
def _compiled(formula: Formula, accesses: tuple[Access, ...], is_given: bool, sums: int) -> int:
    numbers = {part: number for number, part in enumerate(formula.parts)}
    steps = [(x.function, x.value, *map(numbers.get, x.arguments)) for x in formula.parts]
    build = functools.partial(_function, formula, accesses, is_given, sums)
    return machine_code(repr((steps, accesses, is_given, sums)), build)


def _function(formula: Formula, accesses: tuple[Access, ...], is_given: bool, sums: int) -> Any:
    function = ir.Function(ir.Module(), _SIGNATURE, "blend")
    builder, zero = ir.IRBuilder(function.append_basic_block()), _LONG(0)
    table, given, target, tally, given_pitch, target_pitch, tally_pitch, *rest = function.args
    sample, period, pixel, step, count, block, width, stretch, start, stop = rest
    add, times = builder.add, builder.mul

    def place_of(position: int, access: Access) -> tuple[Any, Any]:
        """Where an input's first pixel of the run lies, and its pitch."""
        if is_given and position == 0:
            return given, given_pitch
        data = builder.inttoptr(builder.load(builder.gep(table, [_LONG(position)])), _FLOATS)
        row, channels = (
            sample if access.by_sample else zero,
            width if access.by_channel else _LONG(1),
        )
        row = add(times(row, period), pixel) if access.by_pixel else row
        return builder.gep(data, [times(row, channels)]), times(step, channels)

    def at(pitch: Any, row: Any) -> Any:
        return add(times(row, pitch), channel)

    def value_of(position: int, row: Any) -> Any:
        data, pitch = places[position]
        if accesses[position].by_channel:
            return _simd.load(builder, data, at(pitch, row))
        return _simd.splat_at(builder, data, times(row, pitch))

    accesses += (Access(True, True, True),) * (sums == CENTRED_SUMS)
    places = [place_of(*each) for each in enumerate(accesses)]
    streams = [place for place, access in zip(places, accesses, strict=True) if all(access)]
    # A run is walked in blocks of pixels, a vector of channels at a time.
    with _counting(builder, zero, count, block, []) as done:
        later = add(done, block)
        end = builder.select(builder.icmp_signed("<", later, count), later, count)
        with _counting(builder, start, stop, _LONG(LANES), fetched := [zero]) as channel:
            held = {
                n: value_of(n, zero) for n, access in enumerate(accesses) if not access.by_pixel
            }
            centre = _simd.load(builder, tally, at(tally_pitch, _LONG(CENTRE))) if sums else None
            carried = [*fetched, *[VECTOR(None)] * (2 if sums else 0)]
            with _counting(builder, done, end, _LONG(1), carried) as row:
                # Memory is fast only in the order of its addresses, so fetch the next block so.
                for data, pitch in (*streams, (target, target_pitch)):
                    ahead = add(times(later, pitch), carried[0])
                    _simd.prefetch_nearest(builder, builder.gep(data, [ahead]))
                carried[0] = add(carried[0], _LONG(LANES))
                values = [held.get(n) or value_of(n, row) for n in range(len(accesses))]
                value = emit_formula(builder, formula, *values)
                index = add(times(row, target_pitch), times(channel, stretch))
                _simd.store_first(builder, target, index, value, builder.sub(stop, channel))
                if sums:
                    factor = builder.fsub(values[-1] if sums == CENTRED_SUMS else value, centre)
                    value = value if sums == CENTRED_SUMS else factor
                    carried[1] = builder.fadd(carried[1], value)
                    carried[2] = _simd.fma(builder, value, factor, carried[2])
            fetched[0], *totals = carried
            for kind, total in zip((FIRST_SUM, SECOND_SUM), totals, strict=False):
                index = at(tally_pitch, _LONG(kind))
                total = builder.fadd(_simd.load(builder, tally, index), total)
                _simd.store(builder, tally, index, total)
    builder.ret_void()
    return function
