"""Data sets packed into a few files. RecordIO is read and written; CIFAR, MNIST and NumPy, read."""

import io
import os
import re
from pathlib import Path

import numpy as np

from session.base.arrays import Array
from session.data.arrays import array_dataset
from session.data.dataset import (
    TRAIN_WORDS,
    VAL_WORDS,
    Dataset,
    Parts,
    Reading,
    as_task,
    storage_of,
)
from session.data.labels import encode_values, listed
from session.data.mnist import edition_of
from session.data.stores import EncodedStore, RecordStore
from session.errors import DataError
from session.formats import cifar
from session.formats.idx import read_idx
from session.formats.npz import read_npz
from session.formats.recordio import ImageRecord, iter_records, read_index, write_records

MNIST_IMAGES = re.compile(r"images([-.])idx3(?=-ubyte(\.gz)?$)")
_ROLES = {
    "images": ("x", "image", "images", "data", "features", "arr0"),
    "labels": ("y", "label", "labels", "target", "targets", "arr1"),
    "classes": ("classes", "classnames", "labelnames"),
}
_JPEG_OR_PNG = (b"\xff\xd8\xff", b"\x89PNG")


def read_record_file(path: Path, reading: Reading, origin: str | None = None) -> Dataset:
    """The records in the file's order: all, or those that an `.idx` beside it lists."""
    labels = {
        offset: np.atleast_1d(ImageRecord.unpack(payload, f"{path}, record {row}").label).tolist()
        for row, (offset, payload) in enumerate(iter_records(path))
    }
    if not labels:
        raise DataError(f"{path}: is empty.")
    store = RecordStore(path, list(labels), origin)
    rows = _indexed_rows(path.with_suffix(".idx"), list(labels), reading)
    values = list(labels.values())
    for row in rows:
        if len(values[row]) != len(values[rows[0]]):
            raise DataError(
                f"{store.name(row)}: has {len(values[row])} labels, and record {rows[0]} has "
                f"{len(values[rows[0]])}. Every record needs the same number."
            )
    table = np.array([values[row] for row in rows], np.float32)
    encoded = encode_values(table[:, 0] if table.shape[1] == 1 else table, str(path))
    return Dataset(store, *encoded, np.array(rows))


def _indexed_rows(index: Path, offsets: list[int], reading: Reading) -> list[int]:
    if not index.exists():
        return list(range(len(offsets)))
    wanted = set(read_index(index).values())
    if not wanted or not wanted.issubset(offsets):
        stray = min(wanted.difference(offsets), default=None)
        finding = "lists no record" if stray is None else f"no record starts at byte {stray:,}"
        raise DataError(
            f"{index}: does not fit its .rec file: {finding}. The index is optional: delete it."
        )
    if len(wanted) < len(offsets):
        reading.notes.append(f"{index} lists only {len(wanted):,} of {len(offsets):,} records.")
    return [row for row, offset in enumerate(offsets) if offset in wanted]


def read_cifar(paths: list[Path], edition: cifar.Edition) -> Dataset:
    images, labels = cifar.read_cifar(paths, edition)
    origin = paths[0].name if len(paths) == 1 else f"{edition.name} training set"
    classes = cifar.read_class_names(paths[0].parent, edition)
    return array_dataset(images, labels, origin=origin).with_classes(classes)


def read_mnist(path: Path) -> Dataset:
    """An idx file of images, with the file of labels that is named after it."""
    name = MNIST_IMAGES.sub(r"labels\1idx1", path.name).removesuffix(".gz")
    images = read_idx(path)
    labels = read_idx(path.with_name(name if path.with_name(name).exists() else f"{name}.gz"))
    dataset, edition = array_dataset(images, labels, origin=path.name), edition_of(labels)
    return dataset.with_classes(edition.classes) if edition and edition.classes else dataset


def read_numpy_archive(path: Path, reading: Reading) -> Parts:
    """Arrays called images and labels, x and y, x_train, train_images and the like."""
    stored = read_npz(path)
    arrays = {re.sub(r"[\W_]", "", key).lower(): array for key, array in stored.items()}

    def find(role: str, part: str = "") -> Array | None:
        keys = (key for word in _ROLES[role] for key in (word + part, part + word))
        return next((arrays[key] for key in keys if key in arrays), None)

    def read(words: tuple[str, ...]) -> Dataset | None:
        names = find("classes")
        for word in words:
            images, labels = find("images", word), find("labels", word)
            if images is not None and labels is not None:
                origin = f"{path} ({word})" if word else str(path)
                pixels = _as_pixels(images, origin, reading)
                dataset = array_dataset(pixels, _as_classes(labels), origin=origin)
                if names is not None and dataset.labels.ndim > 1:
                    dataset = as_task(dataset, "tags")
                return dataset if names is None else dataset.with_classes(names.astype(str).flat)
        return None

    train = read((*TRAIN_WORDS, ""))
    if train is None:
        raise DataError(
            f"{path}: holds {listed(list(stored)) or 'no array'}. Expected `images` and `labels`, "
            "or `x_train` and `y_train` with an optional `x_val` and `y_val`."
        )
    return Parts(train, read(VAL_WORDS))


def _as_pixels(images: Array, origin: str, reading: Reading) -> Array:
    if images.ndim < 3 or images.dtype.kind not in "biuf" or images.dtype == np.uint8:
        return images
    least, most = images.min(initial=0), images.max(initial=0)
    if least >= 0 and most <= 1:
        reading.notes.append(f"{origin}: its pixels run from 0 to 1, and were scaled to 0 to 255.")
        return images.astype(np.float32) * np.float32(255)
    if not (least >= 0 and most <= 255):
        reading.notes.append(
            f"{origin}: its pixels run from {least:g} to {most:g}, where 0 to 255 is expected. "
            "They are used as they are."
        )
    return images


def _as_classes(labels: Array) -> Array:
    """Keras and MedMNIST store class numbers as a column, or one-hot."""
    if labels.ndim != 2 or labels.size == 0 or labels.dtype.kind not in "biuf":
        return labels
    if labels.shape[1] == 1:
        return labels[:, 0]
    one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
    return labels.argmax(axis=1) if one_hot else labels


def save_records(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """Writes the samples, in order, to a `.rec` file, with its `.idx` beside it.

    JPEG and PNG files go in as they are, and all other images as PNG, so no pixel changes. Records
    hold class numbers and no names: read them back with `load(path, classes=dataset.classes)`.
    """
    if not isinstance(dataset, Dataset):
        raise DataError(f"save_records: expected a Dataset first, got {dataset!r:.80}.")
    if Path(path).suffix.lower() != ".rec":
        raise DataError(f"{path}: a record file's name ends in .rec. Give such a name.")
    labels = (tuple(map(float, row.flat)) if row.ndim else float(row) for row in dataset.labels)
    records = (
        ImageRecord(label, _encoded(dataset, index), index).pack()
        for index, label in enumerate(labels)
    )
    write_records(path, records)


def _encoded(dataset: Dataset, index: int) -> bytes:
    (store, rows), name = storage_of(dataset), dataset.name_of(index)
    if not isinstance(store, EncodedStore):
        return _as_png(dataset[index][0], name)
    encoded = store.encoded(rows[index])
    image = store.image(rows[index])  # a damaged picture is reported now, while it has its name
    return encoded if encoded.startswith(_JPEG_OR_PNG) else _as_png(image, name)


def _as_png(image: Array, name: str) -> bytes:
    import PIL.Image

    if image.ndim != 3 or len(image) not in (1, 3):
        raise DataError(f"{name}: has the shape {image.shape}. Records hold grey or RGB images.")
    if not np.array_equal(image, np.clip(np.round(image.astype(np.float64)), 0, 255)):
        raise DataError(
            f"{name}: has pixels that are not whole numbers from 0 to 255, which records cannot "
            "hold. Scale and round them first."
        )
    pixels = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels.astype(np.uint8)).save(stream, "PNG")
    return stream.getvalue()
