"""Picture files to upright RGB arrays. Every path, from training to prediction, decodes here."""

import importlib
import io
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.data.levels import SIXTEEN_BITS, Range, levels_for, span_of, to_bytes
from session.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif"}
    | {".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Pillow knows more formats, but opens some of them by running another program.
_FORMATS = ("Jpeg", "Png", "WebP", "Avif", "Heif", "Bmp", "Gif", "Tiff", "Ppm")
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
_TIFF_WIDTH_TAG, _TIFF_HEIGHT_TAG = 256, 257
# Pillow keeps the upper byte of 16-bit colour. Told the other byte order, it keeps the lower.
_OTHER_ORDER = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
}
_NEARLY_WHITE = 224

#: This much of a file's start tells its format.
HEAD_BYTES = 32


def decode(
    encoded: bytes, name: str, least_side: int | None = None, levels: Range | None = None
) -> NDArray[np.uint8]:
    """The picture as (3, H, W).

    With `least_side`, a large picture is shrunk by a whole factor that leaves both sides at least
    that long. A JPEG then skips most of its decoding. `levels` are black and white in a picture of
    more than 8 bits; without them, its own values decide.
    """
    from PIL.Image import Transpose

    with _opened(encoded, name) as file:
        if least_side:
            file.draft(None, (least_side, least_side))
        values = _deep_values(file, encoded)
        orientation = _orientation(file)
        image = _to_rgb(file if values is None else _scaled(file, values, levels))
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


def may_be_deep(head: bytes) -> bool:
    """Whether a file that starts so can have more than 8 bits a value."""
    if head.startswith(b"\x89PNG"):
        return head[24:25] == b"\x10"
    return head.startswith((b"II", b"MM", b"P2", b"P5", b"Pf"))  # TIFF, and PPM's grey kinds


def deep_values(encoded: bytes, name: str) -> Array | None:
    """The values as they are stored, if they have more than 8 bits."""
    with _opened(encoded, name) as file:
        return _deep_values(file, encoded) if _is_deep(file) else None


def check_head(head: bytes, name: str) -> None:
    """Refuses a file that starts as no picture does."""
    if not _formats_for(head):
        raise _unknown(head, name)


def decoder_settings() -> str:
    """All that decides, beside its bytes, whether a picture can be decoded."""
    from PIL import Image, ImageFile, __version__

    return repr((__version__, _formats(), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES))


@contextmanager
def _opened(encoded: bytes, name: str) -> Iterator["ImageFile"]:
    import PIL.Image

    try:
        file = _open(encoded)
        if file is not None:
            with file:
                yield file
    except PIL.Image.DecompressionBombError as error:
        raise DataError(f"{name}: is too large. {error} Scale it down.") from error
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file
        raise DataError(f"{name}: cannot be decoded: {error}. Replace it or remove it.") from error
    if file is None:
        raise _unknown(encoded[:HEAD_BYTES], name)


def _open(encoded: bytes) -> "ImageFile | None":
    """`Image.open` with a limit of our own. Pillow's is the whole program's, so it is only read."""
    import PIL.Image

    for kind in _formats_for(encoded[:HEAD_BYTES]):
        try:
            file = PIL.Image.OPEN[kind][0](io.BytesIO(encoded), "")
        except (SyntaxError, IndexError, TypeError, struct.error):  # a reader's ways to decline
            continue
        # Phones make JPEGs of 200 megapixels, and those can be decoded small.
        limit = (PIL.Image.MAX_IMAGE_PIXELS or sys.maxsize) * (3 if kind == "JPEG" else 2)
        if (pixels := file.width * file.height) > limit:
            raise PIL.Image.DecompressionBombError(
                f"It has {pixels:,} pixels, and the limit for a {kind} is {limit:,}."
            )
        if tags := getattr(file, "tag_v2", None):  # a TIFF warns of its size if it must make room
            stored_size = tags[_TIFF_WIDTH_TAG], tags[_TIFF_HEIGHT_TAG]
            file.im = PIL.Image.new(file.mode, stored_size, None).im
        return file
    return None


def _unknown(head: bytes, name: str) -> DataError:
    if head[4:].startswith(_HEIF_BRANDS) and "HEIF" not in _formats():
        return DataError(
            f"{name}: is a HEIC picture. Run `pip install pillow-heif`, or convert it to JPEG."
        )
    found = "not a picture in a known format" if head else "empty"
    return DataError(f"{name}: is {found}. Replace it or remove it.")


def _formats_for(head: bytes) -> list[str]:
    import PIL.Image

    tests = ((kind, PIL.Image.OPEN[kind][1]) for kind in _formats())
    # A text for an answer says that this build of Pillow cannot read the format.
    return [kind for kind, accepts in tests if accepts and accepts(head) is True]


@cache
def _formats() -> tuple[str, ...]:
    import PIL.Image

    for name in _FORMATS:
        with suppress(ImportError):  # `PIL.Image.init` would import all fifty
            importlib.import_module(f"PIL.{name}ImagePlugin")
    with suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    return tuple(name for name in map(str.upper, _FORMATS) if name in PIL.Image.OPEN)


def _orientation(image: "Image") -> int:
    # `ImageOps.exif_transpose` also rewrites the EXIF block, and fails on some cameras' tags.
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError):
        return 1  # as in any viewer, good pixels with an unreadable EXIF block stay as they are
    return orientation if isinstance(orientation, int) else 1


def _is_deep(file: "ImageFile") -> bool:
    return file.mode.startswith(("I", "F")) or _raw_mode(file) in _OTHER_ORDER


def _raw_mode(file: "ImageFile") -> object:
    """How the pixels are stored. Only a file that is not loaded yet tells."""
    arguments = file.tile[0][3] if file.tile and file.format in ("PNG", "TIFF") else None
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _deep_values(file: "ImageFile", encoded: bytes) -> Array | None:
    """Loads the file. Gives (H, W) or (H, W, 3) values, if they have more than 8 bits."""
    is_deep, other_order = _is_deep(file), _OTHER_ORDER.get(str(_raw_mode(file)))
    file.load()
    if not other_order:
        return np.asarray(file) if is_deep else None
    lower = _open(encoded)
    assert lower is not None
    lower.tile = [
        tile._replace(args=(other_order, *tile.args[1:]))
        if isinstance(tile.args, tuple)
        else tile._replace(args=other_order)
        for tile in lower.tile
    ]
    values: Array = np.asarray(file, np.uint16) << 8 | np.asarray(lower)
    return values[..., :3]


def _scaled(file: "ImageFile", values: Array, levels: Range | None) -> "Image":
    import PIL.Image

    levels = levels or levels_for([span_of(values)])
    if values.ndim == 3 and levels == SIXTEEN_BITS:
        return file  # which holds the upper bytes
    image = PIL.Image.fromarray(to_bytes(values, levels))
    if file.mode == "RGBA":
        image.putalpha(file.getchannel("A"))
    return image


def _to_rgb(image: "Image") -> "Image":
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    elif image.has_transparency_data:
        image = _flattened(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _flattened(image: "Image") -> "Image":
    """The picture over white, unless that would leave a blank."""
    import PIL.Image

    def over(colour: str) -> "Image":
        ground = PIL.Image.new("RGBA", image.size, colour)
        return PIL.Image.alpha_composite(ground, image).convert("RGB")

    on_white = over("white")
    if np.min(on_white.getextrema()) < _NEARLY_WHITE:
        return on_white
    *colours, (least_alpha, most_alpha) = np.array(image.getextrema())
    if least_alpha < most_alpha:
        # A white shape, which only the alpha channel draws.
        return over("black") if most_alpha - least_alpha > 255 - _NEARLY_WHITE else on_white
    # Some programs write an alpha channel and leave it at zero.
    return image if most_alpha == 0 and np.ptp(colours, axis=1).any() else on_white


def _through_profile(image: "Image", profile: bytes) -> "Image":
    """Inks have no colour of their own: the printer's profile gives it, where it is readable."""
    from PIL import ImageCms

    try:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    except (OSError, ImageCms.PyCMSError):
        return image
