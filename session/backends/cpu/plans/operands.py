"""An instruction's terms as the pointers and records that kernels take."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels import blend as native
from session.backends.cpu.kernels.bands import Sink, Source, TotalsJob, Window, finish_sums
from session.backends.cpu.native.structs import Doubles, Floats
from session.backends.cpu.native.threads import Launch
from session.compiler.program import Blend, Instruction, Part, Program, aligned
from session.graph.op import Term
from session.graph.ops.channel import CentredSums, ChannelSum, Moments

WORKSPACE = "workspace"
_SUMS = {ChannelSum: native.PLAIN_SUMS, Moments: native.MOMENTS, CentredSums: native.CENTRED_SUMS}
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


@dataclass
class Plan:
    """The launches for one instruction, and the workspace that they share."""

    program: Program
    instruction: Instruction
    threads: int
    kernel: str = ""
    launches: list[Launch] = field(default_factory=list)
    workspace: Region = field(default_factory=Region)

    def pointer(self, term: Term) -> Floats:
        place = self.program.places[term]
        return Floats(place.space) + place.offset

    def temporary(self, floats: int) -> Floats:
        return Floats(WORKSPACE) + self.workspace.take(floats)

    def source(self, blend: Blend, window: Window, padding: float = 0.0) -> Source:
        return Source(blend=self._blend(blend, Floats()), window=window, padding=padding)

    def sink(
        self, blend: Blend | None, window: Window, chunks: int, scratch: Region, sums: Term | None
    ) -> Sink:
        """Stores the instruction's output through `blend`, unless that output is `sums` itself."""
        output, channels = self.instruction.output, window.channels
        kind = native.NO_SUMS if sums is None else _SUMS[type(sums.op)]
        partner, centre = Floats(), constant(0, channels)
        if sums is not None and kind == native.CENTRED_SUMS:
            partner, centre = map(self.pointer, sums.inputs[1:])
        totals = self.temporary(4 * chunks * channels if sums else 0)
        tally_pitch = aligned(channels) + LANES
        return Sink(
            blend=self._blend(blend or Blend.of(output), partner),
            window=window,
            output=self.pointer(output),
            output_pitch=0 if output is sums else channels,
            sums=kind,
            centre=centre,
            totals=Doubles(totals.base, totals.offset),
            tally=scratch.take(3 * tally_pitch),
            tally_pitch=tally_pitch,
        )

    def finish(self, sink: Sink, chunks: int, sums: Term | None) -> None:
        """Adds the launch that turns a sink's totals into `sums`."""
        if sums is not None:
            job = TotalsJob(
                totals=sink.totals,
                chunks=chunks,
                channels=sink.window.channels,
                pixels=sink.window.pixels,
                sums=sink.sums,
                output=self.pointer(sums),
            )
            self.launches.append(Launch(finish_sums, job))

    def _part(self, part: Part) -> native.Part:
        channels = part.tensor.shape[1]
        return native.Part(
            # An epilogue's first tensor has no place: the kernel supplies it.
            data=self.pointer(part.tensor) if part.tensor in self.program.places else Floats(),
            scale=constant(1, channels) if part.scale is None else self.pointer(part.scale),
            shift=constant(0, channels) if part.shift is None else self.pointer(part.shift),
        )

    def _blend(self, blend: Blend, partner: Floats) -> native.Blend:
        parts = [self._part(part) for part in blend.parts]
        first, second, third, *_ = parts * 3
        return native.Blend(
            parts=len(parts),
            first=first,
            second=second,
            third=third,
            floor=0.0 if blend.relu else -math.inf,
            is_gated=blend.gate is not None,
            gate=first if blend.gate is None else self._part(blend.gate),
            partner=partner,
            block=min(max(_BLOCK_FLOATS // blend.tensor.shape[1], _LEAST_BLOCK), _MOST_BLOCK),
        )
