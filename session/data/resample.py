"""Antialiased resizing, with Pillow's filters.

The way depends on an image's own size and type alone, so it gives one result in any batch.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos"]

# Up to this side, a matrix product over the whole batch beats a call to Pillow for each image.
_SMALL_SIDE = 64
# Outputs made by one product. So few reach a narrow band of the input, and keep the product under
# the size at which BLAS starts threads of its own beside the training kernels.
_BAND = 32


class Box(NamedTuple):
    """A part of an image, in pixels that may be fractions."""

    left: float
    top: float
    right: float
    bottom: float


def resize_batch(
    images: Array, size: tuple[int, int], box: Box, interpolation: Interpolation
) -> Array:
    """The same part of each (C, H, W) image, at `size`."""
    height, width = images.shape[2:]
    if size == (height, width) and box == (0, 0, width, height):
        return images
    if max(height, width) > _SMALL_SIDE:
        return np.stack([resize_image(image, size, box, interpolation) for image in images])
    source = np.ascontiguousarray(images, np.float32)
    wide = np.empty((*images.shape[:3], size[1]), np.float32)
    for inputs, outputs, weights in _bands(width, size[1], box.left, box.right, interpolation):
        np.matmul(source[..., inputs], weights, out=wide[..., outputs])
    resized = np.empty((*images.shape[:2], *size), np.float32)
    for inputs, outputs, weights in _bands(height, size[0], box.top, box.bottom, interpolation):
        np.matmul(weights.T, wide[:, :, inputs], out=resized[:, :, outputs])
    if images.dtype == np.uint8 and interpolation in ("bicubic", "lanczos"):
        resized.clip(0, 255, out=resized)  # these filters overshoot at edges
    return resized


def resize_image(
    image: Array, size: tuple[int, int], box: Box, interpolation: Interpolation
) -> Array:
    """Crops and resizes one (C, H, W) image in one step. Bytes stay bytes."""
    from PIL import Image

    def resized(pixels: Array) -> Array:
        picture = Image.fromarray(np.ascontiguousarray(pixels))
        return np.asarray(picture.resize(size[::-1], Image.Resampling[interpolation.upper()], box))

    if image.dtype != np.uint8:
        image = image.astype(np.float32, copy=False)
    elif len(image) == 3:
        return resized(image.transpose(1, 2, 0)).transpose(2, 0, 1)
    return np.stack([resized(plane) for plane in image])


@lru_cache(maxsize=512)
def _bands(
    side: int, new_side: int, start: float, stop: float, interpolation: Interpolation
) -> list[tuple[slice, slice, NDArray[np.float32]]]:
    """The nonzero blocks of the (side, new_side) matrix that resizes a row."""
    # Resizing is linear, so Pillow's result for the identity is its matrix.
    identity = np.eye(side, dtype=np.float32)[None]
    (matrix,) = resize_image(identity, (side, new_side), Box(start, 0, stop, side), interpolation)
    bands = []
    for first in range(0, new_side, _BAND):
        outputs = slice(first, first + _BAND)
        reached = np.flatnonzero(matrix[:, outputs].any(axis=1))
        inputs = slice(reached[0], reached[-1] + 1)
        bands.append((inputs, outputs, matrix[inputs, outputs].copy()))
    return bands
