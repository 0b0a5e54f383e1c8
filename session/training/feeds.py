"""The data of `fit`: a `Loader` or any other batches, behind one way to go through an epoch."""

from collections.abc import Generator, Iterable, Iterator, Sized
from itertools import islice
from typing import Any

from session.base.arrays import Batch
from session.data import Loader
from session.data.dataset import has_labels
from session.data.loader import order_of
from session.errors import DataError
from session.parallel.sharding import load_epoch
from session.runtime.batches import CachedBatch, check_input, check_names
from session.runtime.engine import Trainable
from session.training.evaluation import require_batches
from session.training.feature_cache import FeatureCache
from session.training.resident import in_bytes, is_on_gpu, resident


class Feed:
    """Checks at once what can be checked without reading a batch."""

    def __init__(
        self, role: str, data: Iterable[Batch], core: Trainable, cache: FeatureCache, epochs: int
    ) -> None:
        require_batches(f"fit: {role}", data)
        if isinstance(data, Iterator) and epochs > 1:
            raise DataError(
                f"fit: {role} is an iterator, which the first epoch would use up. Give the Loader "
                "itself, a list, or an object whose __iter__ starts again."
            )
        self._given, self._cache = data, cache
        self._ranks = core.ranks
        self.length = len(data) if isinstance(data, Sized) else None
        if self.length == 0:
            raise DataError(f"fit: {role} has no batches.")
        if isinstance(data, Loader):
            _check_loader(role, data, core)
        self._data = resident(in_bytes(data)) if is_on_gpu(core) and type(data) is Loader else data

    @property
    def order(self) -> dict[str, Any]:
        """What decides which samples a batch has, as far as that can be seen."""
        data = self._given
        return order_of(data) if isinstance(data, Loader) else {"batches": self.length}

    def epoch(self, n: int, start: int) -> Generator[Batch, None, None]:
        """The batches of epoch `n`, from batch `start` on. Both count from 0."""
        if isinstance(self._data, Loader):
            yield from self._cache.epoch(self._data, n, start)
        else:
            yield from islice(self._data, start, None)

    def refreshed(self, batch: Batch, n: int, index: int) -> Batch:
        """`batch`, or its images if a callback has made its features stale since it was given."""
        return self.uncached(batch, n, index) if self._cache.is_stale else batch

    def uncached(self, batch: Batch, n: int, index: int) -> Batch:
        """`batch`, which is number `index` of epoch `n`, with images in place of any features."""
        if isinstance(batch, CachedBatch) and isinstance(self._data, Loader):
            return next(load_epoch(self._data, n, index, self._ranks))
        return batch


def _check_loader(role: str, loader: Loader, core: Trainable) -> None:
    try:
        check_names(core.inputs, loader.names)
        for engine in core.engines.values():
            if has_labels(loader.dataset) and loader.names[1] in engine.binding.graph.labels:
                check_input(engine.binding, loader.names[1], loader.dataset.labels)
    except DataError as error:
        raise DataError(f"fit: in the {role} data set: {error}") from None
