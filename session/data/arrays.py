"""Data sets from arrays in memory."""

from collections.abc import Iterable
from typing import Any, Literal

from session.base.arrays import Array, on_host
from session.data.dataset import Dataset, as_task, refuse_stray_class
from session.data.labels import Labels, Task, encode_names, encode_values
from session.data.stores import ArrayStore
from session.errors import ConfigError, DataError

Layout = Literal["NCHW", "NHWC"]
_CHANNEL_COUNTS = (1, 3, 4)


def from_arrays(
    images: Any,
    labels: Any = None,
    *,
    classes: Iterable[str] | None = None,
    layout: Layout | None = None,
    task: Task | None = None,
) -> Dataset:
    """A data set of `images`, which are neither copied nor rescaled.

    `images` is (N, C, H, W), (N, H, W, C), (N, H, W) for grey images, or (N, F) for flat features.
    Four axes are read as NHWC when the last has 1, 3 or 4 entries, the second has not, and the
    last two differ; otherwise as NCHW. `layout` overrules that.

    `labels` are class names, class numbers, or any other numbers for a regression or sigmoid head.
    `classes` orders the names, or names the numbers. With `task="tags"` the labels are a column of
    0 and 1 for each tag, and with `task="number"` whole numbers are not classes.
    """
    dataset = as_task(array_dataset(images, labels, layout=layout, task=task), task)
    if classes is not None:
        return dataset.with_classes(classes)
    refuse_stray_class(dataset)
    return dataset


def array_dataset(
    images: Any,
    labels: Any,
    *,
    layout: Layout | None = None,
    origin: str | None = None,
    task: Task | None = None,
) -> Dataset:
    """`from_arrays`, for arrays that came from the file `origin`."""
    samples, source = on_host(images, "images"), origin or "images"
    if samples.dtype.kind not in "biuf":
        raise DataError(f"{source}: expected numbers, got values of type {samples.dtype}.")
    if not 2 <= samples.ndim <= 4 or samples.size == 0:
        raise DataError(
            f"{source}: got the shape {samples.shape}. Expected at least one sample, as "
            "(N, C, H, W), (N, H, W, C), (N, H, W) or (N, features)."
        )
    store = ArrayStore(_channels_first(samples, layout), origin)
    if labels is None:
        return Dataset(store, None)
    given = on_host(labels, "labels")
    return Dataset(store, *_encode(given, len(samples), origin or "labels", task))


def _channels_first(samples: Array, layout: Layout | None) -> Array:
    if layout not in (None, "NCHW", "NHWC"):
        raise ConfigError(f"layout: expected 'NCHW' or 'NHWC', got {layout!r}.")
    if samples.ndim != 4:
        if layout:
            raise DataError(f"images: the layout {layout} has 4 axes; got {samples.shape}.")
        return samples[:, None] if samples.ndim == 3 else samples
    _, second, third, last = samples.shape
    looks_nhwc = last in _CHANNEL_COUNTS and second not in _CHANNEL_COUNTS and third != last
    if layout == "NHWC" or (layout is None and looks_nhwc):
        return samples.transpose(0, 3, 1, 2)
    return samples


def _encode(
    labels: Array, count: int, source: str, task: Task | None
) -> tuple[Labels, tuple[str, ...]]:
    if labels.shape[:1] != (count,) or labels.size == 0:
        raise DataError(
            f"{source}: expected a label for each of {count:,} images, got shape {labels.shape}."
        )
    if labels.dtype.kind == "O":  # as pandas gives them
        labels = _unboxed(labels)
    if labels.dtype.kind in "biuf":
        return encode_values(labels, source, may_count=task != "number")
    if labels.dtype.kind not in "UST" or labels.size != count:
        raise DataError(
            f"{source}: expected numbers as labels, or one name for each image; got "
            f"{labels.dtype} values of shape {labels.shape}."
        )
    names = labels.reshape(-1).tolist()
    return encode_names([n.decode(errors="replace") if isinstance(n, bytes) else n for n in names])


def _unboxed(labels: Array) -> Array:
    for row, label in enumerate(labels.reshape(len(labels), -1)[:, 0]):
        if label is None or isinstance(label, str) != isinstance(labels.flat[0], str):
            raise DataError(
                f"labels: sample {row} has the label {label!r}. Expected all names or all numbers."
            )
    return on_host(labels.tolist(), "labels")
