"""Dropout masks, from a hash of the key and each element's index, so no generator has state."""

import math

from session.backends.reference.registry import ArrayModule, kernel
from session.compiler.layout import Array
from session.graph.ops.dropout import DropoutMask


def _scrambled(xp: ArrayModule, bits: Array) -> Array:
    """A bijection of uint32 in which every input bit reaches every output bit."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's constants
        bits = (bits ^ (bits >> shift)) * xp.uint32(multiplier)
    return bits ^ (bits >> 16)


@kernel(DropoutMask)
def dropout_mask(xp: ArrayModule, op: DropoutMask, key: Array) -> Array:
    halves = key.astype(xp.uint32)
    words = _scrambled(xp, (halves[:2] << 16 | halves[2:]) ^ xp.uint32(op.salt))
    index = xp.arange(math.prod(op.result), dtype=xp.uint32)
    draws = _scrambled(xp, _scrambled(xp, index ^ words[:1]) + words[1:])
    is_kept = draws >= xp.uint32(int(op.rate * 2**32))
    return (is_kept.astype(key.dtype) / (1 - op.rate)).reshape(op.result)
