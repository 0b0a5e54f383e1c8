"""Text files, in the encodings and with the line ends that editors and spreadsheets give them."""

import codecs
import logging
import os

from session.errors import FormatError
from session.formats.binary import open_binary, size_of

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 2 << 30
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, with "\\n" for every kind of line end."""
    with open_binary(path) as stream:
        if (size := size_of(stream)) > MAX_TEXT_BYTES:
            raise FormatError(f"{path}: has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}.")
        encoded = stream.read()
    for encoding in _encodings(encoded):
        try:
            text = encoded.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            if encoding == "cp1252":
                logger.warning(
                    "%s is not UTF-8, and is read as Windows-1252. If its names look wrong, "
                    "save it as UTF-8.",
                    path,
                )
            # Files that were joined have a mark in the middle; DOS ends a file with Ctrl-Z.
            text = text.replace("\ufeff", "").rstrip("\x1a")
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise FormatError(f"{path}: has zero bytes, or an unknown encoding. Save it as UTF-8 text.")


def _encodings(encoded: bytes) -> list[str]:
    for mark, encoding in _MARKS.items():
        if encoded.startswith(mark):
            return [encoding]
    start = encoded[:4096]
    if 8 * start.count(0) > len(start):
        return ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    return ["utf-8", "cp1252"]
