"""Text files, in the encodings and with the line ends that editors and spreadsheets give them."""

import codecs
import logging
import math
import os

from session.errors import FormatError
from session.formats.binary import read_bytes

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 2 << 30
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, with "\\n" for every kind of line end."""
    from charset_normalizer import from_bytes

    encoded = read_bytes(path, MAX_TEXT_BYTES, "text")
    readings = from_bytes(
        encoded, cp_isolation=_encodings(encoded), threshold=math.inf, preemptive_behaviour=False
    )
    # The library ranks by likeness to prose, which a short list has none of. A wrong reading
    # turns characters into rarer ones or into several, so the right one is the shortest in UTF-8.
    reading = min(readings, key=lambda each: len(str(each).encode()), default=None)
    if reading is None or "\0" in str(reading):
        raise FormatError(f"{path}: has zero bytes, or an unknown encoding. Save it as UTF-8 text.")
    if reading.encoding == "cp1252":
        logger.warning(
            "%s is not UTF-8, and is read as Windows-1252. If its names look wrong, save it as "
            "UTF-8.",
            path,
        )
    # Files that were joined have a mark in the middle; DOS ends a file with Ctrl-Z.
    text = str(reading).replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encodings(encoded: bytes) -> list[str]:
    """Nearly any bytes pass for UTF-16, so without a mark it needs the zeros of its ASCII."""
    if encoded.startswith(_MARKS):
        return ["utf_8", "utf_16", "utf_32"]
    start = encoded[:4096]
    return ["utf_16_le", "utf_16_be"] if 8 * start.count(0) > len(start) else ["utf_8", "cp1252"]
