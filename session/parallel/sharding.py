"""A rank's part of a batch. In a job of one process, that is the whole batch."""

import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from session.base.arrays import Array, Batch
from session.base.records import record
from session.data.loader import Loader, index_batches, load_batches
from session.errors import DataError
from session.parallel.base import Ranks


class LoadedPart(dict[str, Array]):
    """A rank's slice of the batch with these `indices`, loaded alone. An empty one has no keys."""

    def __init__(self, arrays: Batch, indices: Array) -> None:
        super().__init__(arrays)
        self.indices = indices


@record
class Part:
    """`batch` is for the metrics, and `inputs`, checked, for the engine; both may be empty.

    `total` counts the samples of all ranks.
    """

    batch: Batch
    inputs: dict[str, Array]
    total: int


def own_part(batch: Batch, check: Callable[[Batch], dict[str, Array]], ranks: Ranks) -> Part:
    """`check` gives the arrays of a batch that the engine needs."""
    if isinstance(batch, LoadedPart):
        _require_same([batch.indices], ranks)
        return Part(batch, check(batch) if batch else {}, len(batch.indices))
    inputs = check(batch)
    total = len(next(iter(inputs.values())))
    if ranks.size == 1:
        return Part(batch, inputs, total)
    _require_same([array[[0, -1]] for array in inputs.values()] + [np.array(total)], ranks)
    rows = ranks.own_rows(total)
    if rows.start == rows.stop:
        return Part({}, {}, total)
    sliced = {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == (total,) else value
        for name, value in batch.items()
    }
    return Part(sliced, {name: array[rows] for name, array in inputs.items()}, total)


def load_parts(
    loader: Loader, epoch: int, batches: Sequence[Array], ranks: Ranks
) -> Iterator[Batch]:
    """The batches with these indices, of which each rank reads only its own samples."""
    if ranks.size == 1:
        yield from load_batches(loader, epoch, batches)
        return
    own = [indices[ranks.own_rows(len(indices))] for indices in batches]
    loaded = load_batches(loader, epoch, filter(len, own))
    for indices, own_indices in zip(batches, own, strict=True):
        yield LoadedPart(next(loaded) if len(own_indices) else {}, indices)


def load_epoch(loader: Loader, epoch: int, start: int, ranks: Ranks) -> Iterator[Batch]:
    """`loader.epoch(epoch, start)`, in parts if there are several ranks."""
    if ranks.size == 1:
        return loader.epoch(epoch, start)
    return load_parts(loader, epoch, index_batches(loader, epoch, start), ranks)


def _require_same(witnesses: Sequence[Array], ranks: Ranks) -> None:
    mark = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in witnesses))
    if len(set(ranks.gather(mark, "taking a batch"))) > 1:
        raise DataError(
            "The ranks were given different batches. Give each the same data, in the same order "
            "and with the same seed: a rank takes its own slice of every batch."
        )
