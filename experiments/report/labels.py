"""What a run says of its labels, so that a misreading shows before the training does."""

import numpy as np

from session.base.arrays import Array
from session.base.patterns import some_of
from session.data import Dataset
from session.data.dataset import origin_of, storage_of

_MOST_NAMES = 24


def labels_text(train: Dataset, val: Dataset) -> str:
    """The task, where the labels came from, and how many each part has of each."""
    parts = [train] if _is_same(train, val) else [train, val]
    origins = dict.fromkeys(filter(None, map(origin_of, parts)))
    source = f", from {' and '.join(origins)}" if origins else ""
    if train.task == "number":
        values = np.concatenate([part.labels for part in parts])
        spread = f"{values.min():g} to {values.max():g}, mean {values.mean():.4g}"
        return f"a number{source}: {spread}"
    counts = np.array([_counts(part) for part in parts]).T
    each = (
        f"{name} ({' + '.join(f'{count:,}' for count in row)})"
        for name, row in zip(train.classes, counts, strict=True)
    )
    text = f"{train.task}{source}: {some_of(each, _MOST_NAMES)}"
    if len(counts) > _MOST_NAMES:
        text += f", with {counts.sum(axis=1).min():,} to {counts.sum(axis=1).max():,} each"
    return text + ("; counted as training + validation" if parts[1:] else "")


def _is_same(train: Dataset, val: Dataset) -> bool:
    """A run that only evaluates may have one part in both roles."""
    (store, rows), (val_store, val_rows) = storage_of(train), storage_of(val)
    return store is val_store and np.array_equal(rows, val_rows)


def _counts(dataset: Dataset) -> Array:
    if dataset.task == "tags":
        return np.asarray(dataset.labels.sum(axis=0), np.int64)
    return np.bincount(dataset.labels, minlength=len(dataset.classes))
