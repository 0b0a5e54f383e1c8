"""Small data sets that live on the device, where each batch is cut, flipped and normalised.

The host still makes every random draw, so the batches are those of the plain `Loader`.
"""

import functools
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from session.backends.gather import Gather, Stock
from session.base.arrays import Array
from session.data import Loader
from session.data.loader import Batch, Indices
from session.data.pipeline import Pipeline
from session.data.stores import ArrayStore
from session.data.transforms import CenterCrop, Channels, Flip, Normalize, PadCrop, Resize

logger = logging.getLogger(__name__)

#: Three times CIFAR-10, and little beside a network's activations.
MOST_BYTES = 512 << 20


class ResidentLoader(Loader):
    """`loader`, with a `Gather` in place of the images where the data and transforms allow."""

    def __init__(self, loader: Loader) -> None:
        vars(self).update(vars(loader))

    def _load(self, epoch: int, index_batches: Iterable[Indices]) -> Iterator[Batch]:
        if self._stock is None:
            return super()._load(epoch, index_batches)
        return (self._gathered(self._stock, epoch, indices) for indices in index_batches)

    def _gathered(self, stock: Stock, epoch: int, indices: Indices) -> Batch:
        batch: dict[str, Any] = {self.names[0]: _gather(stock, self._pipeline, epoch, indices)}
        if self.dataset._labels is not None:
            batch[self.names[1]] = self._labels_of(indices)
        return batch

    @functools.cached_property
    def _stock(self) -> Stock | None:
        dataset = self.dataset
        store, first = dataset._store, dataset[0][0]
        size = len(dataset) * math.prod(first.shape)
        if first.dtype != np.uint8 or first.ndim != 3 or size > MOST_BYTES:
            return None
        if _gather(Stock(first[None]), self._pipeline, 0, np.zeros(1, np.int64)) is None:
            return None
        if isinstance(store, ArrayStore):
            images = store.array[dataset._rows]
        else:
            images = np.empty((len(dataset), *first.shape), np.uint8)
            for index, row in enumerate(dataset._rows.tolist()):
                if (image := store.image(row)).shape != first.shape or image.dtype != np.uint8:
                    return None
                images[index] = image
        logger.info("Keeping %s images (%.0f MB) on the GPU", f"{len(dataset):,}", size / 1e6)
        return Stock(images)


def _gather(stock: Stock, pipeline: Pipeline, epoch: int, samples: Indices) -> Gather | None:
    """None if a transform does more than pick pixels, other than a `Normalize` at the end."""
    count, (channels, height, width) = len(samples), stock.images.shape[1:]
    rows, columns = (np.tile(np.arange(side), (count, 1)) for side in (height, width))
    sources, gain, offset = np.arange(channels), np.ones(1), np.zeros(1)
    steps = zip(pipeline.transforms, pipeline.draws(epoch, samples), strict=True)
    for number, (step, draws) in enumerate(steps, 1):
        height, width = rows.shape[1], columns.shape[1]
        if type(step) not in (PadCrop, Flip, CenterCrop, Resize, Channels, Normalize):
            return None
        match step:
            case PadCrop():
                top, left = step._corners(draws)
                rows, columns = _shifted(rows, step, top), _shifted(columns, step, left)
            case Flip():
                columns = np.where(step._chosen(draws)[:, None], columns[:, ::-1], columns)
            case CenterCrop(size=(down, across)) if down <= height and across <= width:
                top, left = (height - down) // 2, (width - across) // 2
                rows, columns = rows[:, top : top + down], columns[:, left : left + across]
            case Resize(size=size) if size == (height, width):
                if step._box(height, width) != (0, 0, width, height):
                    return None
            case Channels() if len(sources) in (1, step.count):
                sources = np.resize(sources[::-1] if step.bgr else sources, step.count)
            case Normalize() if number == len(pipeline.transforms):
                step._checked(np.empty((0, len(sources), height, width)))
                gain, offset = step.scale / np.array(step.std), np.divide(step.mean, step.std)
            case _:
                return None
    gains, offsets = (np.resize(each, len(sources)).astype(np.float32) for each in (gain, offset))
    return Gather(stock, samples, rows, columns, sources, gains, offsets)


def _shifted(lines: Array, step: PadCrop, starts: Array) -> Array:
    border = [(0, 0), (step.padding, step.padding)]
    if step.fill == "reflect":
        padded = np.pad(lines, border, "reflect")
    else:
        padded = np.pad(lines, border, constant_values=-1)
    return np.take_along_axis(padded, starts[:, None] + np.arange(lines.shape[1]), axis=1)
