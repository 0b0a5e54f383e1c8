"""The masks of `reference/dropout.py`, which numbers the elements in row order."""

from session.backends.cpu.kernels.bands import chunk_bands
from session.backends.cpu.native.compilation import Kernel
from session.backends.cpu.native.primitives import inlined
from session.backends.cpu.native.structs import Floats, Struct

_WORD = 2**32 - 1


class MaskJob(Struct):
    key: Floats
    mask: Floats
    salt: int
    threshold: int
    kept: float
    #: The mask is `rows` pixels of `channels`, and a sample has `area` pixels.
    rows: int
    channels: int
    area: int
    tasks: int


@inlined
def _scrambled(bits: int) -> int:
    bits = (bits ^ bits >> 16) * 0x85EBCA6B & _WORD
    bits = (bits ^ bits >> 13) * 0xC2B2AE35 & _WORD
    return bits ^ bits >> 16


@Kernel
def dropout_mask(job: MaskJob, task: int, scratch: Floats) -> None:
    key, channels, area, threshold, kept = job.key, job.channels, job.area, job.threshold, job.kept
    first = _scrambled((int(key[0]) << 16 | int(key[2])) ^ job.salt)
    second = _scrambled((int(key[1]) << 16 | int(key[3])) ^ job.salt)
    for row in chunk_bands(job.rows, job.tasks, task):
        start, mask = row // area * channels * area + row % area, job.mask + row * channels
        for channel in range(channels):
            draw = _scrambled(_scrambled((start + channel * area & _WORD) ^ first) + second & _WORD)
            mask[channel] = kept if draw >= threshold else 0.0
