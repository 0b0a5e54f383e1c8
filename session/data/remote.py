"""Data at a `://` address, copied into the cache: over HTTP by ourselves, and else by fsspec."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from session.data.fetch import (
    AbsentError,
    alone_with,
    cache_entry,
    cached_download,
    download,
    publish,
    scratch_folder,
    without_secrets,
)
from session.data.mnist import FILES
from session.errors import DataError, SessionError

logger = logging.getLogger(__name__)

_IDX_FILE = re.compile(r"[^/]+[-.]idx[13]-ubyte(\.gz)?")
# What the file systems call the marks of a file's version.
_VERSION_KEYS = ("size", "ETag", "etag", "md5Hash", "mtime", "LastModified", "updated", "created")
_EXTRA = ("fsspec", "s3fs")


def local_copy(url: str) -> Path:
    """The file or the folder at `url`."""
    if not url.lower().startswith(("http://", "https://")):
        with _explained(url):
            return _copy_through_fsspec(url)
    if url.endswith("/") and "?" not in url and (folder := _idx_folder(url)):
        return folder
    return cached_download(url)


def _idx_folder(url: str) -> Path | None:
    """HTTP lists no folders, so MNIST's files are asked for by name."""
    folder = cache_entry(f"idx {url}")
    with alone_with(folder):
        if not folder.exists():
            with scratch_folder(folder.parent) as scratch:
                for name in FILES:
                    if _download_either(url, name, scratch):
                        continue
                    if name == FILES[0]:
                        return None
                    raise DataError(f"{without_secrets(url)}: lacks {name}, gzipped or not.")
                publish(scratch, folder)
    return folder


def _download_either(url: str, name: str, folder: Path) -> bool:
    for file in (f"{name}.gz", name):
        try:
            download(url + file, folder / file)
        except AbsentError:
            continue
        return True
    return False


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
    folder = cache_entry(f"{url.rstrip('/')} {versions}")
    with alone_with(folder):
        if not folder.exists():
            logger.info("Copying %s file(s) from %s", f"{len(files):,}", without_secrets(url))
            with scratch_folder(folder.parent) as scratch:
                _copy_files(system, files, scratch, url)
                publish(scratch, folder)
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


def _copy_files(
    system: Any, files: Mapping[str, Mapping[str, Any]], folder: Path, url: str
) -> None:
    for name, info in files.items():
        target = folder / name
        if not target.resolve().is_relative_to(folder.resolve()):
            raise DataError(f"{without_secrets(url)}: lists {name!r}, which lies outside it.")
        target.parent.mkdir(parents=True, exist_ok=True)
        system.get_file(info["name"], str(target))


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
