"""Pictures of more than 8 bits: which of their values are black and white.

A file's type does not say: cameras and scanners put 10, 12 or 14 bits into 16. So the values
themselves decide, once for a whole set, which keeps a dark picture darker than a bright one.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array

#: The value that is black, and the value that is white.
Range = tuple[float, float]

SIXTEEN_BITS: Range = (0.0, 65535.0)
_BITS = (1, 8, 10, 12, 14, 16)
# Values that fill less of a range than this would be left with under 32 shades of grey.
_LEAST_SHARE = 1 / 8
_HOT_PIXEL_SHARE = 0.001
_NO_DATA = (-32768, -9999)
_VAST = 1e30


def span_of(values: Array) -> Range | None:
    """The least and the greatest, without hot pixels and the usual marks for missing data."""
    if values.dtype.kind != "u":
        values = values[(values > -_VAST) & (values < _VAST) & ~np.isin(values, _NO_DATA)]
    elif 0 < np.mean(is_hot := values == 65535) < _HOT_PIXEL_SHARE:
        values = values[~is_hot]
    return (float(values.min()), float(values.max())) if values.size else None


def levels_for(spans: Iterable[Range | None]) -> Range:
    """The fewest usual bits that hold all the values, or else just the values' own range."""
    ends = [end for span in spans if span for end in span] or [0.0]
    least, most = min(ends), max(ends)
    white = next((2.0**bits - 1 for bits in _BITS if most < 2**bits - 0.999), None)
    if least >= 0 and white and (least == most or most - least >= white * _LEAST_SHARE):
        return 0.0, white
    return (least, most) if least < most else (min(least, 0.0), max(most, 0.0))


def suits(levels: Range, found: Range) -> bool:
    """Whether pictures that would get the levels `found` keep their detail under `levels`."""
    shared = min(levels[1], found[1]) - max(levels[0], found[0])
    return shared >= max((found[1] - found[0]) / 2, (levels[1] - levels[0]) * _LEAST_SHARE)


def to_bytes(values: Array, levels: Range) -> NDArray[np.uint8]:
    """Values beyond the levels are clipped, and NaN is black."""
    black, white = levels
    scaled = np.clip(values, black, white, dtype=np.float64)
    scaled -= black
    scaled /= (white - black) / 255
    return np.asarray(np.nan_to_num(scaled, copy=False).round().astype(np.uint8))


def levels_text(levels: Range) -> str:
    black, white = levels
    bits = next((f" ({n} bits)" for n in _BITS[1:] if levels == (0, 2**n - 1)), "")
    return f"{black:g} as black and {white:g} as white{bits}"
