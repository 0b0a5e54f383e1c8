"""Which narrow numbers a layer multiplies, and how its rows are cut into words."""

import functools
import math

from session.backends.cpu.host import LANES
from session.backends.cpu.kernels.narrowing import Packing
from session.backends.cpu.kernels.product import BFLOAT16, FLOAT32, INT8, INT16, TRAILER
from session.backends.cpu.plans.bands import scratch_pitch
from session.backends.cpu.plans.product import PASS_DEPTH, Offsets, grid
from session.compiler.program import Instruction, Program
from session.graph.op import Term
from session.graph.ops.linear import Convolve
from session.graph.ops.matrix import Attention, AttentionGradient

NUMBERS = {"float32": FLOAT32, "bfloat16": BFLOAT16, "int16": INT16, "int8": INT8}
NAMES = {numbers: name for name, numbers in NUMBERS.items()}

#: With fewer channels on either side, rounding a layer's input takes the time that it saves.
_LEAST_CHANNELS = 48
#: A network's thin, early layers are the ones that int8 harms, and wait for memory anyway.
_LEAST_FOR_INT8 = 192


def frozen_products(program: Program) -> set[Term]:
    """The results of convolutions whose weights get no gradient, and of attention that has none."""
    learning = {place.offset for place in program.places.values() if place.space == "gradients"}
    steps = program.instructions
    differentiated = {step.layer for step in steps if isinstance(step.op, AttentionGradient)}

    def is_frozen(step: Instruction) -> bool:
        if isinstance(step.op, Convolve):
            weights = program.places[step.operands[1].tensor]
            return weights.space == "parameters" and weights.offset not in learning
        return isinstance(step.op, Attention) and step.layer not in differentiated

    return {step.output for step in steps if is_frozen(step)}


def numbers_for(frozen: int, channels: int) -> int:
    """For a product with at least `channels` channels both in and out."""
    if channels < _LEAST_CHANNELS:
        return FLOAT32
    return INT16 if frozen == INT8 and channels < _LEAST_FOR_INT8 else frozen


@functools.cache
def packing_of(numbers: int, channels: int) -> Packing:
    """Equal segments, none of which is longer than a pass of the product."""
    per_word = 4 if numbers == INT8 else 2
    vectors = math.ceil(channels / (per_word * LANES))
    segments = math.ceil(vectors * LANES / PASS_DEPTH)
    words = math.ceil(vectors / segments) * LANES
    return Packing(
        numbers=numbers,
        channels=channels,
        segments=segments,
        length=words * per_word,
        words=words,
        size=segments * (words + TRAILER),
        pitch=scratch_pitch(segments * words * per_word + LANES),
    )


def word_offsets(packing: Packing) -> Offsets:
    return grid((range(packing.segments), packing.words + TRAILER), (range(packing.words), 1))
