"""Batches from a data set: shuffled, transformed and made ahead of time."""

import copy
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.base.checks import whole_number
from session.base.machine import usable_cores
from session.data.dataset import Dataset, has_labels, storage_of
from session.data.draws import Purpose, permutation
from session.data.levels import to_bytes
from session.data.picture_cache import Picture, PictureCache
from session.data.pipeline import Pipeline
from session.data.stores import ArrayStore, EncodedStore
from session.data.transforms import Transform, TransformFunction, least_side
from session.errors import ConfigError

Batch = dict[str, NDArray[Any]]
Indices = NDArray[np.int64]

_MOST_THREADS = 8
_CACHE_BYTES, _DISK_BYTES = 1 << 30, 8 << 30


class Loader:
    """Gives a data set as batches `{names[0]: images, names[1]: labels}`.

    Images are float32 (N, C, H, W). Every sample comes once an epoch, and a short last batch stays
    short. The order depends on `seed` and the epoch alone, and a sample's augmentation on those
    and its index: neither `threads` nor the cache changes a batch.

    `threads` prepare batches ahead; 0 prepares each when it is asked for. Decoded pictures are
    kept until they fill `cache_bytes` of memory and then `disk_bytes` of a temporary file, and the
    others are read anew each epoch. `disk_bytes` is 8 GiB, or 0 where `cache_bytes` is lowered.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transforms: Iterable[Transform | TransformFunction] = (),
        names: Sequence[str] = ("x", "y"),
        threads: int | None = None,
        cache_bytes: int = _CACHE_BYTES,
        disk_bytes: int | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ConfigError(
                f"Loader: expected a data set from data.load or data.from_arrays, got a "
                f"{type(dataset).__name__}."
            )
        least_names = 2 if has_labels(dataset) else 1
        if isinstance(names, str) or not least_names <= len(set(names)) == len(names) <= 2:
            raise ConfigError(
                f"names: expected two different names, for images and labels; got {names!r}."
            )
        self.dataset = dataset
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self.names = tuple(names)
        self._shuffle = shuffle
        self._pipeline = Pipeline(transforms, whole_number("seed", seed))
        if threads is None:
            threads = _default_threads(dataset)
        self._threads = whole_number("threads", threads)
        cache_bytes = whole_number("cache_bytes", cache_bytes)
        if disk_bytes is None:
            disk_bytes = _DISK_BYTES if cache_bytes >= _CACHE_BYTES else 0
        self._cache = PictureCache(cache_bytes, whole_number("disk_bytes", disk_bytes))
        self._next_epoch = 0
        self._substitute: Callable[[int, Indices], Any] | None = None
        self._finish: Callable[[NDArray[Any]], Any] | None = None
        self._checksums: tuple[int, int, int] | None = None

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        """Epoch 0 the first time, then epoch 1, and so on."""
        return self.epoch(begin_epoch(self))

    def epoch(self, n: int, start: int = 0) -> Iterator[Batch]:
        """The batches of epoch `n`, from batch `start` on. Both count from 0."""
        return load_batches(self, n, index_batches(self, n, start))

    def _batch(self, epoch: int, indices: Indices) -> Batch:
        images = (self._substitute or self._images)(epoch, indices)
        return {self.names[0]: images, **labels_at(self, indices)}

    def _images(self, epoch: int, indices: Indices) -> Any:
        store, rows = storage_of(self.dataset)
        images: NDArray[Any] | Iterable[Picture]
        if isinstance(store, ArrayStore):
            images = store.array[rows[indices]]
            if self._pipeline.levels and store.array.dtype != np.uint8:
                images = to_bytes(images, self._pipeline.levels)
        else:
            images = (self._picture(store, row) for row in rows[indices].tolist())
        if self._finish is None:
            return self._pipeline.run(images, epoch, indices, self.dataset.name_of)
        unfinished = self._pipeline.before_last().run(images, epoch, indices, self.dataset.name_of)
        return self._finish(unfinished)

    def _picture(self, store: EncodedStore, row: int) -> Picture:
        if (picture := self._cache.get(row)) is None:
            pipeline = self._pipeline
            image = store.image(row, least_side(pipeline.transforms), pipeline.levels)
            self._cache.keep(row, picture := pipeline.begun(image))
        return picture


def pipeline_of(loader: Loader) -> Pipeline:
    return loader._pipeline


def begin_epoch(loader: Loader) -> int:
    """The number of the epoch that iterating gives now. The next call gives one more."""
    loader._next_epoch += 1
    return loader._next_epoch - 1


def index_batches(loader: Loader, epoch: int, start: int = 0) -> list[Indices]:
    key = (Purpose.ORDER, loader._pipeline.seed, whole_number("epoch", epoch))
    count, size = len(loader.dataset), loader.batch_size
    order = permutation(key, count) if loader._shuffle else np.arange(count)
    first = whole_number("start", start) * size
    return [order[offset : offset + size] for offset in range(first, count, size)]


def labels_at(loader: Loader, indices: Indices) -> Batch:
    return {loader.names[1]: loader.dataset.labels[indices]} if has_labels(loader.dataset) else {}


def load_batches(loader: Loader, epoch: int, batches: Iterable[Indices]) -> Iterator[Batch]:
    if loader._threads == 0:
        yield from (loader._batch(epoch, indices) for indices in batches)
        return
    pool = ThreadPoolExecutor(loader._threads, thread_name_prefix="session-loader")
    ahead: deque[Future[Batch]] = deque()
    try:
        for indices in batches:
            ahead.append(pool.submit(loader._batch, epoch, indices))
            if len(ahead) > loader._threads + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        # Also reached when the iterator is dropped. Each thread ends with its current batch;
        # waiting for that could deadlock, as the garbage collector may run this on one of them.
        pool.shutdown(wait=False, cancel_futures=True)


def with_images(loader: Loader, images: Callable[[int, Indices], Any]) -> Loader:
    """A copy that takes a batch's images from `images(epoch, indices)`, when it is asked for."""
    other = copy.copy(loader)
    other._substitute, other._threads = images, 0
    return other


def with_finish(loader: Loader, finish: Callable[[NDArray[Any]], Any]) -> Loader:
    """A copy that calls `finish` in place of the last transform, on bytes where it can."""
    other = copy.copy(loader)
    other._finish = finish
    return other


def checksums(loader: Loader) -> tuple[int, int, int]:
    """The number of samples, and sums that change with the labels and with the images.

    Stored runs hold them. They do not depend on where the data is kept.
    """
    if loader._checksums is None:
        store, rows = storage_of(loader.dataset)
        labels = zlib.crc32(loader.dataset.labels.tobytes())
        loader._checksums = len(rows), labels, store.checksum(rows)
    return loader._checksums


def order_of(loader: Loader) -> dict[str, Any]:
    """What decides which samples a batch has, for a run that starts now."""
    samples, labels, images = checksums(loader)
    loader._checksums = None  # arrays are not copied, so they may change before another run
    return {
        "samples": samples,
        "batch_size": loader.batch_size,
        "shuffle": bool(loader._shuffle),
        "seed": loader._pipeline.seed,
        "labels_checksum": labels,
        "images_checksum": images,
    }


def _default_threads(dataset: Dataset) -> int:
    """One thread keeps up with arrays. Decoding gains from more, where there are cores."""
    if isinstance(storage_of(dataset)[0], ArrayStore):
        return 1
    return min(max(usable_cores() // 2, 1), _MOST_THREADS)
