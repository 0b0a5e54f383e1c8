"""Data at a `://` address, copied into the cache: over HTTP by ourselves, and else by fsspec."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from session.data.fetch import (
    AbsentError,
    cached_download,
    cached_folder,
    download,
    without_secrets,
)
from session.data.mnist import FILES
from session.errors import DataError, SessionError

_IDX_FILE = re.compile(r"[^/]+[-.]idx[13]-ubyte(\.gz)?")
# What the file systems call the marks of a file's version.
_VERSION_KEYS = ("size", "ETag", "etag", "md5Hash", "mtime", "LastModified", "updated", "created")
_EXTRA = ("fsspec", "s3fs")


def local_copy(url: str) -> Path:
    """The file or the folder at `url`."""
    if not url.lower().startswith(("http://", "https://")):
        with _explained(url):
            return _copy_through_fsspec(url)
    if url.endswith("/") and "?" not in url:
        with suppress(AbsentError):
            return cached_folder(f"idx {url}", partial(_download_idx, url), "Fetching idx files")
    return cached_download(url)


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
