"""Writing a data set as MXNet's image records."""

import io
import os
from pathlib import Path

import numpy as np

from session.base.arrays import Array
from session.data.dataset import Dataset, storage_of
from session.data.decoding import decode
from session.data.stores import EncodedStore
from session.errors import DataError
from session.formats.recordio import ImageRecord, write_records

_JPEG_OR_PNG = (b"\xff\xd8\xff", b"\x89PNG")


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
    image = decode(encoded, name)  # a damaged picture is reported now, while it has its name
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
