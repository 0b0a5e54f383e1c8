"""What lies in the cache folder, which processes rely on it, and removing it.

FEI_CACHE_DIR may name a folder that holds other things too, even under `data`. So nothing is
counted or removed unless it has a name that we give.
"""

import functools
import os
import re
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from session.base.cache_folder import cache_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock

#: The names of the entries in each kind's folder.
KINDS = {
    "data": r"[0-9a-f]{16}(\.lock)?",
    "features": r"features\.sqlite(-journal)?",
    "kernels": r"[0-9a-f]{24}",
    "gpu": r"[0-9a-f]{16}\.txt|plans",
}
_SCRATCH_PREFIX = ".unfinished-"
_SCRATCH = re.escape(_SCRATCH_PREFIX) + r"\w{8}"
_DAY_SECONDS = 24 * 3600
_KERNEL_DAYS = 30


def use_cache(kind: str) -> Path:
    """The kind's folder, which `clear` leaves alone for as long as this process lives."""
    with suppress(OSError):  # a cache that cannot be written may still be read
        _claim(cache_folder(), kind)
    return cache_folder() / kind


@functools.lru_cache(maxsize=2 * len(KINDS))  # a lock is held for as long as it is kept here
def _claim(root: Path, kind: str) -> "BaseFileLock":
    """A lock, as the system gives that up however the process ends."""
    from filelock import FileLock

    with _gate(root):
        name = f"{kind}-{os.getpid()}-{uuid.uuid4().hex}.lock"
        claim = FileLock(root / ".in-use" / name, thread_local=False)
        claim.acquire()
        with suppress(OSError):
            _users(root, kind)  # for its sweeping
    return claim


def _gate(root: Path) -> "BaseFileLock":
    """Keeps a process from starting to use what another is about to remove."""
    from filelock import FileLock

    return FileLock(root / ".in-use" / "gate")


def _users(root: Path, kind: str) -> list[str]:
    """The numbers of the processes that use a kind. The claims of ended ones are swept away."""
    from filelock import FileLock, Timeout

    users = []
    for claim in sorted((root / ".in-use").glob(f"{kind}-*-*.lock")):
        try:
            with FileLock(claim, timeout=0):
                pass
            claim.unlink(missing_ok=True)
        except Timeout:
            users.append(claim.name.split("-")[1])
    return users


def entries(kind: str) -> list[Path]:
    return _named(cache_folder() / kind, f"{KINDS[kind]}|{_SCRATCH}")


def _named(folder: Path, pattern: str) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if re.fullmatch(pattern, path.name) and not path.is_symlink()]


def bytes_in(paths: Iterable[Path]) -> int:
    """The size of files and folders. Links are not followed."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):  # a run may be renaming it
            is_folder = path.is_dir() and not path.is_symlink()
            total += bytes_in(path.iterdir()) if is_folder else path.lstat().st_size
    return total


def clear(kind: str) -> list[str]:
    """Removes a kind's entries, unless processes use it. Their numbers are returned."""
    if not entries(kind):
        return []
    root = cache_folder()
    with _gate(root):
        if users := _users(root, kind):
            return users
        doomed = _set_aside(entries(kind), root / kind)
    doomed.cleanup()
    return []


def _set_aside(paths: list[Path], folder: Path) -> TemporaryDirectory[str]:
    """If removing is interrupted, half an entry must not be left under the name of a whole one."""
    doomed = TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder)
    for path in paths:
        path.rename(Path(doomed.name, path.name))
    return doomed


def new_scratch(parent: Path) -> TemporaryDirectory[str]:
    """A folder for unfinished work. Those that killed processes left there are removed."""
    _prune(parent, _SCRATCH, days=1)
    return TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)


def prune_kernels(current: Path) -> None:
    """Notes that this version's folder is in use, and removes those that have long not been."""
    os.utime(current)
    _prune(current.parent, f"{KINDS['kernels']}|{_SCRATCH}", _KERNEL_DAYS)


def _prune(folder: Path, pattern: str, days: int) -> None:
    oldest = time.time() - days * _DAY_SECONDS
    for path in _named(folder, pattern):
        with suppress(OSError):  # it is another user's, or another process got there first
            if path.stat().st_mtime < oldest:
                _set_aside([path], folder).cleanup()
