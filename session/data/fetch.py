"""Addresses and archives, turned into local files. Each is either complete or absent.

HTTP is fetched by requests, and any other `://` address by fsspec.
"""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from session.base.cache_upkeep import new_scratch, use_cache
from session.errors import DataError, SessionError
from session.formats.archive import TAR_SUFFIXES, unpack
from session.formats.atomic import atomic_write, write_error, writing
from session.formats.idx import FILES

if TYPE_CHECKING:
    from urllib3 import Retry

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
_ATTEMPTS = 4
_BACKOFF_SECONDS = 1.0  # the waits are 0, 2 and 4 times this
_HTTP = ("http://", "https://")
_BUSY = (408, 429, 500, 502, 503, 504)
_ABSENT = (403, 404, 410)  # S3 answers 403 for a missing key to those who may not list the bucket
_IDX_FILE = re.compile(r"[^/]+[-.]idx[13]-ubyte(\.gz)?")
# What the file systems call the marks of a file's version.
_VERSION_KEYS = ("size", "ETag", "etag", "md5Hash", "mtime", "LastModified", "updated", "created")
_EXTRA = ("fsspec", "s3fs")


class AbsentError(DataError):
    """The server has no such file."""


def _cached_download(url: str) -> Path:
    """The file at `url`, fetched the first time and kept in the cache."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise DataError(f"{url}: is not a valid address ({error}).") from error
    name = unquote(parts.path).rpartition("/")[2]
    name = "".join(letter if letter.isalnum() or letter in ".-" else "_" for letter in name)
    folder = cache_entry(url)
    target = folder / (name.strip(".")[-100:] or "download")
    if not target.exists():
        with alone_with(folder), scratch_folder(folder.parent) as scratch:
            if not target.exists():  # another process may have fetched it meanwhile
                download(url, scratch / target.name)
                folder.mkdir(exist_ok=True)  # version 0.1 left it behind when a download failed
                (scratch / target.name).replace(target)
    return target


def cached_unpack(archive: Path) -> Path:
    """A folder in the cache with the archive's files. A changed archive is unpacked anew."""
    status = archive.stat()
    key = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}"
    if not archive.name.lower().endswith(TAR_SUFFIXES):
        key += " UTF-8"  # what version 0.1 left in the cache may have garbled names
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
    """Fetches `url`, trying again when the server is busy or a transfer breaks off."""
    from urllib3 import Retry
    from urllib3.exceptions import HTTPError, MaxRetryError

    shown = without_secrets(url)
    logger.info("Downloading %s", shown)
    retry = Retry(
        total=_ATTEMPTS - 1,
        connect=0,  # or a machine without a network would be slow to say so
        status_forcelist=_BUSY,
        backoff_factor=_BACKOFF_SECONDS,
        raise_on_status=False,
        respect_retry_after_header=False,  # it may ask for hours
    )
    with atomic_write(target) as stream:
        while True:
            with _response(url, retry) as response:
                try:
                    stream.writelines(response.stream(1 << 16, decode_content=True))
                    return
                except HTTPError as error:
                    # urllib3 retries by itself only until the body begins.
                    try:
                        retry = response.retries.increment("GET", error=error)
                    except MaxRetryError:
                        cause = f"the transfer broke off after {stream.tell():,} bytes. Try again"
                        raise DataError(f"{shown}: cannot be downloaded: {cause}.") from error
            retry.sleep()
            stream.seek(0)
            stream.truncate()


@contextmanager
def _response(url: str, retry: "Retry") -> Iterator[Any]:
    """urllib3's response, by way of requests, which knows the user's proxies and passwords."""
    import requests

    failed = f"{without_secrets(url)}: cannot be downloaded"
    with requests.Session() as client:
        for scheme in _HTTP:
            client.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        try:
            response = client.get(url, stream=True, timeout=TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise DataError(
                f"{failed}: there is no network, or the server cannot be reached "
                f"({type(error).__name__})."
            ) from error
        with response:
            if not response.ok:
                kind = AbsentError if response.status_code in _ABSENT else DataError
                answer = f"{response.status_code} {response.reason}"
                raise kind(f"{failed}: the server answered {answer}.")
            yield response.raw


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


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder on the disk of `parent`, removed afterwards unless it was published."""
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        with new_scratch(parent) as scratch:
            yield Path(scratch)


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
    return use_cache("data") / hashlib.sha256(os.fsencode(key)).hexdigest()[:16]


def local_copy(url: str) -> Path:
    """The file or the folder at `url`."""
    if not url.lower().startswith(_HTTP):
        with _explained(url):
            return _copy_through_fsspec(url)
    if url.endswith("/") and "?" not in url:
        with suppress(AbsentError):
            return cached_folder(f"idx {url}", partial(_download_idx, url), "Fetching idx files")
    return _cached_download(url)


def _download_idx(url: str, folder: Path) -> None:
    """HTTP lists no folders, so MNIST's files are asked for by name."""
    for name in FILES:
        for file in (f"{name}.gz", name):
            with suppress(AbsentError):
                download(url + file, folder / file)
                break
        else:
            kind = AbsentError if name == FILES[0] else DataError
            raise kind(f"{without_secrets(url)}: lacks {name}, gzipped or not.")


def _copy_through_fsspec(url: str) -> Path:
    import fsspec

    system, root = fsspec.core.url_to_fs(url)
    system.invalidate_cache()  # or an earlier listing would hide a change
    root = root.rstrip("/")
    is_folder = (info := system.info(root))["type"] == "directory"
    files = _files_below(system, root) if is_folder else {PurePosixPath(root).name: info}
    if not files:
        raise FileNotFoundError(url)
    versions = {name: [files[name].get(key) for key in _VERSION_KEYS] for name in sorted(files)}

    @_explained(url)  # or the store's errors would pass for those of the cache's disk
    def copy_into(folder: Path) -> None:
        for name, info in files.items():
            target = folder / name
            if not target.resolve().is_relative_to(folder.resolve()):
                raise DataError(f"{without_secrets(url)}: lists {name!r}, which lies outside it.")
            target.parent.mkdir(parents=True, exist_ok=True)
            system.get_file(info["name"], str(target))

    activity = f"Copying {len(files):,} file(s) from {without_secrets(url)}"
    folder = cached_folder(f"{url.rstrip('/')} {versions}", copy_into, activity)
    return folder if is_folder else folder / next(iter(files))


def _files_below(system: Any, root: str) -> dict[str, Mapping[str, Any]]:
    """By their paths from `root`. Of a folder with idx files, only those are wanted."""

    def listed(**limits: int) -> dict[str, Mapping[str, Any]]:
        return {
            path.removeprefix(root).removeprefix("/"): info
            for path, info in system.find(root, detail=True, **limits).items()
            if info["type"] != "directory" and not path.endswith("/")
        }

    idx = {name: info for name, info in listed(maxdepth=1).items() if _IDX_FILE.fullmatch(name)}
    return idx or listed()


@contextmanager
def _explained(url: str) -> Iterator[None]:
    shown = without_secrets(url)
    try:
        yield
    except SessionError:
        raise
    except ImportError as error:
        raise DataError(f"{shown}: {_install_line(error)}") from error
    except FileNotFoundError as error:
        raise DataError(f"{shown}: there is no such file or folder.") from error
    except Exception as error:  # each store's client has errors of its own, with no common base
        cause = str(error).replace(url, shown).rstrip(".") or type(error).__name__
        raise DataError(
            f"{shown}: cannot be read: {cause}. Check the address and the credentials."
        ) from error


def _install_line(error: ImportError) -> str:
    # fsspec wraps the error that names the package.
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    package = (cause.name or "").partition(".")[0]
    if package in _EXTRA:
        return (
            f"reading it needs {package}. In the project's folder, run: "
            'python -m pip install ".[remote]"'
        )
    if package:
        return f"reading it needs {package}. Run: python -m pip install {package}"
    return f"reading it needs a package that is missing: {error}"
