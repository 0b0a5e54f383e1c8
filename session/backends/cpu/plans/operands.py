"""An instruction's terms as the pointers and records that kernels take."""

import functools
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from session.backends.cpu.frozen_filters import FilterCopy
from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import blend as native
from session.backends.cpu.kernels.bands import Sink, Source, TotalsJob, Window, finish_sums
from session.backends.cpu.native import loops
from session.backends.cpu.native.structs import Addresses, Doubles, Floats, Struct
from session.backends.cpu.native.threads import Launch
from session.compiler.blend import Blend
from session.compiler.program import Instruction, Program, aligned
from session.graph.op import Term
from session.graph.ops.channel import CentredSums, Moments

_Value = typing.TypeVar("_Value")

WORKSPACE = "workspace"
_SUMS: dict[type, int] = {
    Moments: loops.MOMENTS,
    CentredSums: loops.CENTRED_SUMS,
}
#: Within a block of pixels a blend's scales stay in registers, while memory is still read nearly in
#: order. Each block is summed from zero, so a short one also keeps float32 sums exact.
_BLOCK_FLOATS, _LEAST_BLOCK, _MOST_BLOCK = 512, 4, 32


class Region:
    """Hands out consecutive, aligned segments of a buffer."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, floats: int) -> int:
        start = self.size
        self.size += aligned(floats)
        return start


@functools.lru_cache(maxsize=256)
def constant(value: float, channels: int) -> Floats:
    return Floats.to(np.full(channels + LANES, value))


def blank(kind: type[_Value]) -> _Value:
    """A record or a field that is all zeros, for a part of a job that its kernel leaves out."""
    fields = typing.get_type_hints(kind) if issubclass(kind, Struct) else {}
    return kind(**{name: blank(each) for name, each in fields.items()})


@dataclass
class Plan:
    """The launches for one instruction, and the workspace that they share."""

    program: Program
    instruction: Instruction
    threads: int
    #: Whether the program leaves the instruction's weights as they are.
    is_frozen: bool = False
    kernel: str = ""
    launches: list[Launch] = field(default_factory=list)
    workspace: Region = field(default_factory=Region)
    filter_copy: FilterCopy | None = None

    def add(self, kernel: str, *launches: Launch) -> None:
        self.kernel = kernel
        self.launches += launches

    def pointer(self, term: Term) -> Floats:
        place = self.program.places[term]
        return Floats(place.space) + place.offset

    def temporary(self, floats: int) -> Floats:
        return Floats(WORKSPACE) + self.workspace.take(floats)

    def source(self, blend: Blend, window: Window, padding: float = 0.0) -> Source:
        filling = replace(self._blend(blend), stretch=window.stretch)
        return Source(blend=filling, window=window, padding=padding)

    def sink(
        self, blend: Blend | None, window: Window, chunks: int, scratch: Region, sums: Term | None
    ) -> Sink:
        """Stores the instruction's output through `blend`, unless that output is `sums` itself."""
        output, channels = self.instruction.output, window.channels
        kind = loops.NO_SUMS if sums is None else _SUMS.get(type(sums.op), loops.PLAIN_SUMS)
        partner, centre = [], constant(0, channels)
        if sums is not None and kind == loops.CENTRED_SUMS:
            *partner, centre = map(self.pointer, sums.inputs[1:])
        is_given = blend is None or blend is self.instruction.epilogue
        blend = blend or Blend.of(output, self.program.places[output].layout)
        totals = self.temporary(4 * chunks * channels if sums else 0)
        tally_pitch = aligned(channels) + LANES
        return Sink(
            blend=self._blend(blend, is_given, kind, partner, [self.pointer(output)]),
            window=window,
            output=self.pointer(output),
            output_pitch=0 if output is sums else channels,
            sums=kind,
            centre=centre,
            totals=Doubles(totals.base, totals.offset),
            tally=scratch.take(3 * tally_pitch),
            tally_pitch=tally_pitch,
        )

    def finish(
        self, sink: Sink, chunks: int, sums: Term | None, samples: int = 1, scale: float = 1
    ) -> None:
        """Adds the launch that turns a sink's totals into `sums`."""
        if sums is not None:
            job = TotalsJob(
                totals=sink.totals,
                chunks=chunks // samples,
                scale=scale,
                channels=sink.window.channels,
                pixels=sink.window.pixels,
                sums=sink.sums,
                output=self.pointer(sums),
                pieces=min(-(-self.threads // samples), -(-sink.window.channels // LANES)),
            )
            self.launches.append(Launch(finish_sums, job, samples * job.pieces))

    def _blend(
        self,
        blend: Blend,
        is_given: bool = False,
        sums: int = loops.NO_SUMS,
        partner: Sequence[Floats] = (),
        written: Sequence[Floats] = (),
    ) -> native.Blend:
        """The kernel supplies the first input if it `is_given`, and that has no place."""
        accesses, (samples, pixels, channels) = blend.accesses, blend.extents
        assert accesses is not None
        stored = [self.pointer(x.term) for x in blend.inputs[is_given:]]
        tensors = [*written, *map(self.pointer, blend.tensors[is_given:]), *partner]
        tells_samples_apart = any(access.by_sample != access.by_pixel for access in accesses)
        return native.Blend(
            loop=loops.Loop(formula=blend.formula, accesses=accesses, is_given=is_given, sums=sums),
            inputs=Addresses.of([*[Floats()] * is_given, *stored, *partner]),
            tensors=Addresses.of(tensors),
            tensor_count=len(tensors),
            period=pixels if tells_samples_apart else samples * pixels,
            channels=channels,
            block=min(max(_BLOCK_FLOATS // channels, _LEAST_BLOCK), _MOST_BLOCK),
        )
