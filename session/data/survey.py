"""What a data set's pictures are like, found without decoding them all, or at full size."""

from contextlib import suppress

import numpy as np

from session.base.arrays import Array
from session.data.dataset import Dataset, storage_of
from session.data.decoding import measure
from session.data.levels import Range, levels_for, span_of
from session.data.stores import ArrayStore, EncodedStore
from session.data.transforms import Resize, kept_box
from session.errors import SessionError

_SAMPLES = 16


def size_at(dataset: Dataset, index: int) -> tuple[int, int]:
    """An image's height and width."""
    store, rows = storage_of(dataset)
    if isinstance(store, ArrayStore):
        return store.array.shape[-2], store.array.shape[-1]
    return measure(store.encoded(rows[index]), store.name(rows[index]))


def preview(dataset: Dataset, index: int, least_side: int) -> Array:
    """An image, which is decoded small if it is large."""
    store, rows = storage_of(dataset)
    if isinstance(store, ArrayStore):
        return store.image(rows[index])
    return store.image(rows[index], least_side)


def share_cut(dataset: Dataset, resize: Resize) -> float:
    """The share of an image's area that is lost, on average."""
    shares = []
    for index in _spread(dataset):
        with suppress(SessionError):  # a bad picture is reported where it is used
            height, width = size_at(dataset, index)
            left, top, right, bottom = kept_box(resize, height, width)
            shares.append(1 - (right - left) * (bottom - top) / (height * width))
    return float(np.mean(shares or 0))


def levels_of(dataset: Dataset) -> Range | None:
    """Black and white for the pictures of more than 8 bits, if it has any."""
    store = storage_of(dataset)[0]
    return store.levels if isinstance(store, EncodedStore) else None


def set_levels(dataset: Dataset, levels: Range) -> None:
    """For this data set, and all others that were taken from the same reading of its source."""
    if isinstance(store := storage_of(dataset)[0], EncodedStore):
        store.levels = levels


def levels_beyond_bytes(dataset: Dataset) -> Range | None:
    """The levels that would suit an array, if its values do not lie between 0 and 255."""
    store, rows = storage_of(dataset)
    if not isinstance(store, ArrayStore) or store.array.dtype == np.uint8:
        return None
    span = span_of(store.array[rows[_spread(dataset)]])
    return levels_for([span]) if span and (span[0] < 0 or span[1] > 255) else None


def _spread(dataset: Dataset) -> list[int]:
    return list(np.linspace(0, len(dataset) - 1, min(len(dataset), _SAMPLES), dtype=int))
