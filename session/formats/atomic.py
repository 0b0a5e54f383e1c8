"""Writing a file so that it is either whole and new, or untouched."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session.errors import FormatError

_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)
_REMEDIES = {
    errno.ENOSPC: "Free some space on that disk, or write somewhere else.",
    errno.EDQUOT: "Free some of your quota on that disk, or write somewhere else.",
    **dict.fromkeys(_FORBIDDEN, "Choose a folder that you may write to."),
    errno.EISDIR: "Give the name of a file.",
}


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
        temporary.replace(target)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
    _sync_folder(target.parent)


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
    return FormatError(f"{path}: cannot be written. {error.strerror or error}. {remedy}")


def _sync_folder(folder: Path) -> None:
    # Makes the rename survive a power cut. Windows and some network disks cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
