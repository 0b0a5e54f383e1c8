"""Batches from a data set: shuffled, transformed and made ahead of time."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from session.base.checks import whole_number
from session.data.dataset import Dataset
from session.data.draws import Purpose, permutation
from session.data.pipeline import Pipeline
from session.data.stores import ArrayStore, EncodedStore
from session.data.transforms import Transform, TransformFunction
from session.errors import ConfigError

Batch = dict[str, NDArray[Any]]
Indices = NDArray[np.int64]

_MOST_THREADS = 8


class Loader:
    """Gives a data set as batches `{names[0]: images, names[1]: labels}`.

    Images are float32 (N, C, H, W). Every sample comes once an epoch, and a short last batch stays
    short. The order depends on `seed` and the epoch alone, and a sample's augmentation on those
    and its index: neither `threads` nor `cache_bytes` changes a batch.

    `threads` prepare batches ahead; 0 prepares each when it is asked for. Decoded pictures are
    kept until they fill `cache_bytes`, and the others are read anew each epoch.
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
        cache_bytes: int = 1 << 30,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ConfigError(
                f"Loader: expected a data set from data.load or data.from_arrays, got a "
                f"{type(dataset).__name__}."
            )
        least_names = 1 if dataset._labels is None else 2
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
        self._pictures = _Pictures(
            self._pipeline.least_side, whole_number("cache_bytes", cache_bytes)
        )
        self._next_epoch = 0

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        """Epoch 0 the first time, then epoch 1, and so on."""
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def epoch(self, n: int, start: int = 0) -> Iterator[Batch]:
        """The batches of epoch `n`, from batch `start` on. Both count from 0."""
        return self._load(n, self._index_batches(n, start))

    @property
    def _is_random(self) -> bool:
        return self._pipeline.is_random

    def _index_batches(self, n: int, start: int = 0) -> list[Indices]:
        key = (Purpose.ORDER, self._pipeline.seed, whole_number("epoch", n))
        count, size = len(self.dataset), self.batch_size
        order = permutation(key, count) if self._shuffle else np.arange(count)
        first = whole_number("start", start) * size
        return [order[offset : offset + size] for offset in range(first, count, size)]

    def _labels_of(self, indices: Indices) -> NDArray[Any]:
        return self.dataset.labels[indices]

    def _load(self, epoch: int, index_batches: Iterable[Indices]) -> Iterator[Batch]:
        if self._threads == 0:
            yield from (self._batch(epoch, indices) for indices in index_batches)
            return
        pool = ThreadPoolExecutor(self._threads, thread_name_prefix="session-loader")
        ahead: deque[Future[Batch]] = deque()
        try:
            for indices in index_batches:
                ahead.append(pool.submit(self._batch, epoch, indices))
                if len(ahead) > self._threads + 1:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            # Also reached when the iterator is dropped. Each thread ends with its current batch;
            # waiting for that could deadlock, as the garbage collector may run this on one of them.
            pool.shutdown(wait=False, cancel_futures=True)

    def _batch(self, epoch: int, indices: Indices) -> Batch:
        store, rows = self.dataset._store, self.dataset._rows[indices]
        images: NDArray[Any] | Iterable[NDArray[Any]]
        if isinstance(store, ArrayStore):
            images = store.array[rows]
        else:
            images = (self._pictures.get(store, row) for row in rows.tolist())
        batch: Batch = {
            self.names[0]: self._pipeline.run(images, epoch, indices, self.dataset.name_of)
        }
        if self.dataset._labels is not None:
            batch[self.names[1]] = self._labels_of(indices)
        return batch


class _Pictures:
    """Decodes pictures, and keeps the first that fit. With a shuffled order, no eviction pays."""

    def __init__(self, least_side: int | None, room: int) -> None:
        self._least_side = least_side
        self._room = room
        self._kept: dict[int, NDArray[Any]] = {}

    def get(self, store: EncodedStore, row: int) -> NDArray[Any]:
        if (image := self._kept.get(row)) is not None:
            return image
        image = store.image(row, self._least_side)
        # A lock could be held at a fork. Without one, a race costs no more than a picture's room.
        if image.nbytes <= self._room:
            self._room -= image.nbytes
            self._kept[row] = image
        return image


def _default_threads(dataset: Dataset) -> int:
    """One thread keeps up with arrays. Decoding gains from more, where there are cores."""
    if isinstance(dataset._store, ArrayStore):
        return 1
    return min(max((os.cpu_count() or 1) // 2, 1), _MOST_THREADS)
