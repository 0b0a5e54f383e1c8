"""The binary editions of CIFAR-10 and CIFAR-100."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from session.base.records import record
from session.errors import FormatError
from session.formats.binary import read_bytes
from session.formats.text import read_text

CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3072


@record
class Edition:
    name: str
    train_files: tuple[str, ...]
    test_file: str
    names_file: str
    label_bytes: int
    """CIFAR-100 has a coarse label before the fine one."""
    class_count: int


CIFAR10 = Edition(
    name="CIFAR-10",
    train_files=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    test_file="test_batch.bin",
    names_file="batches.meta.txt",
    label_bytes=1,
    class_count=10,
)
CIFAR100 = Edition(
    name="CIFAR-100",
    train_files=("train.bin",),
    test_file="test.bin",
    names_file="fine_label_names.txt",
    label_bytes=2,
    class_count=100,
)


def read_cifar(
    paths: Sequence[Path], edition: Edition
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The images (N, 3, 32, 32) and labels (N,) of the files, one after another."""
    records = np.concatenate([_read_records(path, edition) for path in paths])
    images = records[:, edition.label_bytes :].reshape(-1, *_IMAGE_SHAPE)
    return images, records[:, edition.label_bytes - 1]


def _read_records(path: Path, edition: Edition) -> NDArray[np.uint8]:
    width = edition.label_bytes + _IMAGE_BYTES
    encoded = read_bytes(path)
    if not encoded or len(encoded) % width:
        raise FormatError(
            f"{path}: is cut short, or is not {edition.name}: its {len(encoded):,} bytes are no "
            f"whole number of {width:,}-byte records. Get a fresh copy of the file."
        )
    records = np.frombuffer(encoded, np.uint8).reshape(-1, width)
    labels = records[:, edition.label_bytes - 1]
    if (label := labels.max()) >= edition.class_count:
        raise FormatError(
            f"{path}: is damaged: record {labels.argmax()} has the label {label}, and "
            f"{edition.name} has {edition.class_count} classes. Get a fresh copy of the file."
        )
    return records


def read_class_names(folder: Path, edition: Edition) -> tuple[str, ...]:
    """The names in the set's own list. Without one: CIFAR-10's, or else numbers."""
    path = folder / edition.names_file
    if not path.exists():
        numbers = tuple(map(str, range(edition.class_count)))
        return CIFAR10_CLASSES if edition is CIFAR10 else numbers
    names = tuple(filter(None, map(str.strip, read_text(path).split("\n"))))
    if not len(names) == len(set(names)) == edition.class_count:
        raise FormatError(
            f"{path}: has {len(set(names))} different names, and {edition.name} has "
            f"{edition.class_count} classes. Mend the file or delete it."
        )
    return names
