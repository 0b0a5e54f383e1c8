"""Downloads and archives, turned into local files. Each is either complete or absent."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from session.base.cache_folder import cache_folder
from session.errors import DataError
from session.formats.archive import unpack
from session.formats.atomic import atomic_write, write_error, writing

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
_ATTEMPTS = 3
_ABSENT = (403, 404, 410)  # S3 answers 403 for a missing key to those who may not list the bucket


class AbsentError(DataError):
    """The server has no such file."""


def cached_download(url: str) -> Path:
    """The file at `url`, fetched the first time and kept in the cache."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise DataError(f"{url}: is not a valid address ({error}).") from error
    name = unquote(parts.path).rpartition("/")[2]
    name = "".join(letter if letter.isalnum() or letter in ".-" else "_" for letter in name)
    target = cache_entry(url) / (name.strip(".")[-100:] or "download")
    if not target.exists():
        download(url, target)
    return target


def cached_unpack(archive: Path) -> Path:
    """A folder in the cache with the archive's files. A changed archive is unpacked anew."""
    status = archive.stat()
    key = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}"
    return cached_folder(key, lambda folder: unpack(archive, folder), f"Unpacking {archive}")


def cached_folder(key: str, fill: Callable[[Path], None], activity: str) -> Path:
    """The folder in the cache for `key`. The first to ask for it fills it, and logs `activity`."""
    if not (folder := cache_entry(key)).exists():
        with alone_with(folder), scratch_folder(folder.parent) as scratch:
            if not folder.exists():  # another process may have filled it meanwhile
                logger.info("%s into %s", activity, folder)
                fill(scratch)
                publish(scratch, folder)
    return folder


def download(url: str, target: Path) -> None:
    """Fetches `url`, trying again when a transfer breaks off."""
    import pooch

    shown = without_secrets(url)
    logger.info("Downloading %s", shown)
    fetch = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=1 << 16)
    with atomic_write(target) as stream:
        for attempt in range(1, _ATTEMPTS + 1):
            stream.seek(0)
            stream.truncate()
            try:
                fetch(url, stream, None)
                return
            except (OSError, ValueError) as error:
                if isinstance(getattr(error, "errno", None), int):
                    raise  # the disk's, for `atomic_write` to explain; those of requests have none
                if stream.tell() == 0 or attempt == _ATTEMPTS:
                    raise _failure(shown, error, stream.tell()) from error


def verify(file: Path, algorithm: str, expected: str) -> None:
    found = hashlib.new(algorithm, file.read_bytes(), usedforsecurity=False).hexdigest()
    if found != expected:
        raise DataError(
            f"The downloaded {file.name} has the checksum {found}, and the official one has "
            f"{expected}, so it was discarded."
        )


def without_secrets(url: str) -> str:
    """Messages are shown and stored, and an address may carry a password or a token."""
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def _failure(shown: str, error: Exception, received: int) -> DataError:
    kind = DataError
    cause = f"there is no network, or the server cannot be reached ({type(error).__name__})"
    if received:
        cause = f"the transfer broke off after {received:,} bytes, {_ATTEMPTS} times. Try again"
    elif (response := getattr(error, "response", None)) is not None:
        kind = AbsentError if response.status_code in _ABSENT else DataError
        cause = f"the server answered {response.status_code} {response.reason}"
    return kind(f"{shown}: cannot be downloaded: {cause}.")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder on the disk of `parent`, removed afterwards unless it was published."""
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(
            prefix=".unfinished-", dir=parent, ignore_cleanup_errors=True
        ) as name:
            yield Path(name)


@contextmanager
def alone_with(entry: Path) -> Iterator[None]:
    """Lets one process of a machine fill an entry of the cache, while the others wait."""
    from filelock import FileLock

    with writing(entry), FileLock(entry.with_suffix(".lock")):
        yield


def publish(finished: Path, folder: Path) -> None:
    """Gives a finished folder its name, unless another process got there first."""
    try:
        finished.rename(folder)
    except OSError as error:
        if not folder.is_dir():
            raise write_error(folder, error) from error


def cache_entry(key: str) -> Path:
    """The place in the cache for what `key` stands for."""
    return cache_folder() / "data" / hashlib.sha256(os.fsencode(key)).hexdigest()[:16]
