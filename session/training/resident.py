"""Pixels reach a GPU as bytes. Small data sets live there, and each batch is cut there.

The host still makes every random draw, so the batches are those of the plain `Loader`.
"""

import functools
import logging
import math

import numpy as np

from session.backends.gather import Gather, Pixels, Stock
from session.base.arrays import Array
from session.data import transforms
from session.data.dataset import storage_of
from session.data.loader import Indices, Loader, pipeline_of, with_finish, with_images
from session.data.pipeline import Pipeline
from session.data.stores import ArrayStore
from session.data.survey import size_at
from session.data.transforms import CenterCrop, Channels, Flip, Normalize, PadCrop, Resize
from session.runtime.engine import Trainable

logger = logging.getLogger(__name__)

#: Three times CIFAR-10, and little beside a network's activations.
MOST_BYTES = 512 << 20


def is_on_gpu(core: Trainable) -> bool:
    return all(engine.replicas.first.finite_check for engine in core.engines.values())


def in_bytes(loader: Loader) -> Loader:
    """`loader`, leaving a final `Normalize` to the device where the pixels are bytes until then."""
    last = pipeline_of(loader).transforms[-1:]
    if not last or type(step := last[0]) is not Normalize:
        return loader

    def finish(images: Array) -> Pixels | Array:
        if images.dtype != np.uint8 or images.ndim != 4:
            return transforms.apply(step, images, np.empty((len(images), 0)))
        return Pixels(images, *_colours(step, images.shape[1]))

    return with_finish(loader, finish)


def _colours(step: Normalize, channels: int) -> tuple[Array, Array]:
    """The gain and the offset of each channel."""
    transforms.apply(step, np.empty((0, channels, 1, 1)), np.empty((0, 0)))  # for its checks
    gain, offset = step.scale / np.array(step.std), np.divide(step.mean, step.std)
    gains, offsets = (np.resize(each, channels).astype(np.float32) for each in (gain, offset))
    return gains, offsets


def resident(loader: Loader) -> Loader:
    """`loader`, with a `Gather` in place of the images where the data and transforms allow."""
    dataset, pipeline = loader.dataset, pipeline_of(loader)
    if dataset.channels and len(dataset) * math.prod(size_at(dataset, 0)) > MOST_BYTES:
        return loader  # before a large photo is decoded at full size
    (store, rows), first = storage_of(dataset), dataset[0][0]
    size = len(dataset) * first.size
    if first.dtype != np.uint8 or first.ndim != 3 or size > MOST_BYTES:
        return loader
    if _gather(Stock(first[None]), pipeline, 0, np.zeros(1, np.int64)) is None:
        return loader
    if isinstance(store, ArrayStore):
        images = store.array[rows]
    else:
        images = np.empty((len(dataset), *first.shape), np.uint8)
        for index, row in enumerate(rows.tolist()):
            image = store.image(row, levels=pipeline.levels)
            if image.shape != first.shape or image.dtype != np.uint8:
                return loader
            images[index] = image
    logger.info("Keeping %s images (%.0f MB) on the GPU", f"{len(dataset):,}", size / 1e6)
    return with_images(loader, functools.partial(_gather, Stock(images), pipeline))


def _gather(stock: Stock, pipeline: Pipeline, epoch: int, samples: Indices) -> Gather | None:
    """None if a transform does more than pick pixels, other than a `Normalize` at the end."""
    count, (channels, height, width) = len(samples), stock.images.shape[1:]
    rows, columns = (np.tile(np.arange(side), (count, 1)) for side in (height, width))
    sources, normalize = np.arange(channels), Normalize(scale=1)
    steps = zip(pipeline.transforms, pipeline.draws(epoch, samples), strict=True)
    for number, (step, draws) in enumerate(steps, 1):
        height, width = rows.shape[1], columns.shape[1]
        if type(step) not in (PadCrop, Flip, CenterCrop, Resize, Channels, Normalize):
            return None
        match step:
            case PadCrop():
                top, left = transforms.crop_corners(step, draws)
                rows, columns = _shifted(rows, step, top), _shifted(columns, step, left)
            case Flip():
                chosen = transforms.is_flipped(step, draws)
                columns = np.where(chosen[:, None], columns[:, ::-1], columns)
            case CenterCrop(size=(down, across)) if down <= height and across <= width:
                top, left = (height - down) // 2, (width - across) // 2
                rows, columns = rows[:, top : top + down], columns[:, left : left + across]
            case Resize(size=size) if size == (height, width):
                if transforms.kept_box(step, height, width) != (0, 0, width, height):
                    return None
            case Channels() if len(sources) in (1, step.count):
                sources = np.resize(sources[::-1] if step.bgr else sources, step.count)
            case Normalize() if number == len(pipeline.transforms):
                normalize = step
            case _:
                return None
    return Gather(stock, samples, rows, columns, sources, *_colours(normalize, len(sources)))


def _shifted(lines: Array, step: PadCrop, starts: Array) -> Array:
    border = [(0, 0), (step.padding, step.padding)]
    if step.fill == "reflect":
        padded = np.pad(lines, border, "reflect")
    else:
        padded = np.pad(lines, border, constant_values=-1)
    return np.take_along_axis(padded, starts[:, None] + np.arange(lines.shape[1]), axis=1)
