"""Picture files to upright RGB arrays. Every path, from training to prediction, decodes here."""

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from session.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif"}
    | {".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Pillow knows more formats, but opens some of them by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF", "PPM")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_ORIENTATION_TAG = 0x0112
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_SIDEWAYS = (5, 6, 7, 8)


def decode(encoded: bytes, name: str, least_side: int | None = None) -> NDArray[np.uint8]:
    """The picture as (3, H, W).

    With `least_side`, a large picture is shrunk by a whole factor that leaves both sides at least
    that long. A JPEG then skips most of its decoding.
    """
    from PIL.Image import Transpose

    with _opened(encoded, name) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        image.load()
        orientation = _orientation(image)
        image = _to_rgb(image)
        if least_side and (factor := min(image.size) // least_side) > 1:
            image = image.reduce(factor)
        if orientation in _UPRIGHT:
            image = image.transpose(Transpose[_UPRIGHT[orientation]])
        return np.asarray(image).transpose(2, 0, 1)


def measure(encoded: bytes, name: str) -> tuple[int, int]:
    """The upright picture's height and width."""
    with _opened(encoded, name) as image:
        if image.format == "TIFF":
            image.load()  # Pillow turns a TIFF upright by itself as it loads
        width, height = image.size
        return (width, height) if _orientation(image) in _SIDEWAYS else (height, width)


@contextmanager
def _opened(encoded: bytes, name: str) -> Iterator["Image"]:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(encoded), formats=_formats()) as image:
            yield image
    except PIL.UnidentifiedImageError as error:
        if encoded[4:].startswith(_HEIF_BRANDS) and "HEIF" not in _formats():
            raise DataError(
                f"{name}: is a HEIC picture. Run `pip install pillow-heif`, or convert it to JPEG."
            ) from error
        found = "not a picture in a known format" if encoded else "empty"
        raise DataError(f"{name}: is {found}. Replace it or remove it.") from error
    except PIL.Image.DecompressionBombError as error:
        raise DataError(f"{name}: is too large. {error} Scale it down.") from error
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file
        raise DataError(f"{name}: cannot be decoded: {error}. Replace it or remove it.") from error


@cache
def _formats() -> tuple[str, ...]:
    import PIL.Image

    with suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    PIL.Image.init()
    return tuple(name for name in _FORMATS if name in PIL.Image.OPEN)


def _orientation(image: "Image") -> int:
    # `ImageOps.exif_transpose` also rewrites the EXIF block, and fails on some cameras' tags.
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError):
        return 1  # as in any viewer, good pixels with an unreadable EXIF block stay as they are
    return orientation if isinstance(orientation, int) else 1


def _to_rgb(image: "Image") -> "Image":
    import PIL.Image

    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey at 255
        levels = np.clip(np.asarray(image) / 257, 0, 255)
        image = PIL.Image.fromarray(levels.round().astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    elif image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _through_profile(image: "Image", profile: bytes) -> "Image":
    """Inks have no colour of their own: the printer's profile gives it, where it is readable."""
    from PIL import ImageCms

    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image
