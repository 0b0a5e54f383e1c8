"""Decoded pictures, kept for later epochs: in memory first, and then in a temporary file."""

import logging
import os
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import numpy as np

from session.base.arrays import Array
from session.base.cache_folder import cache_folder

logger = logging.getLogger(__name__)

# The file stays under this share of the disk's free space, which checkpoints need too.
_DISK_SHARE = 0.25


class Picture(NamedTuple):
    """(C, H, W) pixels, which have been through the first `steps` transforms."""

    pixels: Array
    steps: int = 0


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    steps: int


class PictureCache:
    """The first pictures that fit are kept: in a shuffled order, no eviction pays.

    The file has no name, so it is gone when the process ends, however that happens.
    """

    def __init__(self, memory_bytes: int, disk_bytes: int) -> None:
        self._limits = memory_bytes, disk_bytes
        self._memory_room, self._disk_room = self._limits
        self._in_memory: dict[int, Picture] = {}
        self._on_disk: dict[int, _Place] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        # A forked process shares the file's position, and may find the lock held. It uses neither.
        self._owner = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return PictureCache, self._limits  # a copy starts empty

    def get(self, row: int) -> Picture | None:
        place = self._on_disk.get(row)
        if place is None or self._file is None or os.getpid() != self._owner:
            return self._in_memory.get(row)
        pixels = np.empty(place.shape, place.dtype)
        with self._lock:
            self._file.seek(place.offset)
            self._file.readinto(pixels)  # type: ignore[attr-defined]
        return Picture(pixels.transpose(2, 0, 1), place.steps)

    def keep(self, row: int, picture: Picture) -> None:
        size = picture.pixels.nbytes
        if size <= self._memory_room:  # a race here costs no more than a picture's room
            self._memory_room -= size
            self._in_memory[row] = picture
        elif size <= self._disk_room and os.getpid() == self._owner:
            with self._lock:
                try:
                    self._write(row, picture)
                except OSError as error:
                    self._disk_room = 0
                    logger.warning(
                        "Some pictures will be decoded in every epoch, as %s cannot keep them: "
                        "%s. FEI_CACHE_DIR names another folder.",
                        cache_folder(),
                        error.strerror or error,
                    )

    def _write(self, row: int, picture: Picture) -> None:
        folder = cache_folder()
        if self._file is None:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        pixels = np.ascontiguousarray(picture.pixels.transpose(1, 2, 0))  # as Pillow lays them out
        offset = self._file.seek(0, os.SEEK_END)
        has_room = offset + pixels.nbytes <= _DISK_SHARE * shutil.disk_usage(folder).free
        if not has_room or self._file.write(pixels.data) < pixels.nbytes:
            raise OSError("its disk is too full")
        self._disk_room -= pixels.nbytes
        self._on_disk[row] = _Place(offset, pixels.shape, pixels.dtype, picture.steps)
