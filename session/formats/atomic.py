"""Writing a file so that it is either whole and new, or untouched."""

import errno
import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session.errors import FormatError

logger = logging.getLogger(__name__)

_IN_USE = (5, 32)  # Windows' ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_PATIENCE_SECONDS = 2.0
_LARGE_BYTES = 1 << 19
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)
_REMEDIES = {
    errno.ENOSPC: "Free some space on that disk, or write somewhere else.",
    errno.EDQUOT: "Free some of your quota on that disk, or write somewhere else.",
    **dict.fromkeys(_FORBIDDEN, "Choose a folder that you may write to."),
    errno.EISDIR: "Give the name of a file.",
}


class FileInUseError(FormatError):
    """Another program keeps a file from being replaced."""


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` when the block ends without an error.

    Missing folders are made. A link is written through, so that it stays a link.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR, "It is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _replace(temporary, target)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
    _sync_folder(target.parent)


def write_promptly(stream: BinaryIO, piece: bytes | memoryview) -> None:
    """Sets the disk going on a large piece, which leaves `atomic_write` less to wait for."""
    stream.write(piece)
    if len(piece) >= _LARGE_BYTES and hasattr(os, "posix_fadvise"):
        # Linux takes this advice as its cue to write. It drops no page that is still unwritten.
        start = stream.tell() - len(piece)
        with suppress(OSError):  # as some sandboxes take no advice
            os.posix_fadvise(stream.fileno(), start, len(piece), os.POSIX_FADV_DONTNEED)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while a program has either open, as a virus scanner does for a moment."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if time.monotonic() > give_up_at:
                raise FileInUseError(
                    f"{target}: cannot be replaced, as another program has it open or it is "
                    "read-only. Close it there."
                ) from error
        time.sleep(_PATIENCE_SECONDS / 40)


@contextmanager
def unless_in_use() -> Iterator[None]:
    """For a file that only shows results: a viewer that holds it must not end the work."""
    try:
        yield
    except FileInUseError as error:
        logger.warning("%s For now it is left as it was.", error)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports the system's errors in the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from error


def write_error(path: str | os.PathLike[str], error: OSError) -> FormatError:
    """The error for a failed write, with its remedy."""
    remedy = _REMEDIES.get(error.errno or 0, "Check the path, or write somewhere else.")
    if error.errno == errno.EACCES and os.path.isfile(path):  # noqa: PTH113 (never raises)
        remedy = "Close it in any program that has it open, or write somewhere that you may."
    return FormatError(f"{path}: cannot be written. {error.strerror or error}. {remedy}")


def _sync_folder(folder: Path) -> None:
    # Makes the rename survive a power cut. Windows and some network disks cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
