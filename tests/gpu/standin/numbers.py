"""Numbers at an address, as NVIDIA's libraries see them."""

import ctypes

import numpy as np

#: NumPy has no bfloat16, so it is known by its bits.
BFLOAT16, FLOAT16 = np.uint16, np.float16


def at(address, count, kind):
    return np.frombuffer((ctypes.c_char * (count * kind().itemsize)).from_address(address), kind)


def with_bits(values, bits):
    """float32 rounded to that many significant bits, with ties to even."""
    fraction, exponent = np.frexp(values.astype(np.float32))
    return np.ldexp(np.rint(fraction * 2**bits) / 2**bits, exponent)


def widened(stored, kind):
    if kind is BFLOAT16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def narrowed(values, kind):
    with np.errstate(all="ignore"):
        return (
            with_bits(values, 8).view(np.uint32) >> 16 if kind is BFLOAT16 else values.astype(kind)
        )
