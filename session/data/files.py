"""Recognises a data set's file by its name, and finds the file of its validation part."""

from pathlib import Path

import numpy as np

from session.data import lists, packed
from session.data.dataset import Dataset, Parts, Reading, learn
from session.data.folders import is_picture, list_folder
from session.data.labels import UnlabelledError, listed
from session.data.names import is_test, part_of, partner_of, words_of
from session.errors import DataError
from session.formats.cifar import CIFAR10, CIFAR100

KINDS = (
    "a folder for each class, a list (.csv, .xlsx, .jsonl, .parquet, .lst), a .rec or .npz file, "
    "CIFAR's or MNIST's binary files, or a .zip or .tar archive of one of these"
)
_LEAST_PLACEHOLDERS = 5


def read_file(path: Path, reading: Reading) -> Parts:
    suffix = path.suffix.lower()
    if suffix in (".rec", ".idx"):
        records = path if suffix == ".rec" else path.with_suffix(".rec")
        return Parts(packed.read_record_file(records, reading))
    if suffix in lists.SUFFIXES:
        return lists.read_list(path, reading)
    if suffix == ".npz":
        return packed.read_numpy_archive(path, reading)
    if packed.MNIST_IMAGES.search(path.name):
        return Parts(packed.read_mnist(path))
    for edition in (CIFAR10, CIFAR100):
        if path.name in (*edition.train_files, edition.test_file):
            return Parts(packed.read_cifar([path], edition))
    if suffix == ".numbers":
        raise DataError(
            f"{path}: is in the form of Apple's Numbers. Export it as CSV, and give that file."
        )
    found = "a single picture" if is_picture(path) else "no known kind of data set"
    raise DataError(f"{path}: is {found}. Expected {KINDS}.")


def read_pair(path: Path, reading: Reading) -> Parts:
    """With X_val.rec for X_train.rec, and the like for other files."""
    parts = read_file(path, reading)
    if parts.val is not None or reading.val or not (partner := _partner(path, reading)):
        return parts
    try:
        learn(parts.train, reading)
        val = read_file(partner, reading).train
    except UnlabelledError:
        val = None
    if val is None or (is_test(partner.stem) and _has_placeholders(val, parts.train, reading)):
        reading.notes.append(f"{partner} has no labels, and is not used.")
        return parts
    reading.notes.append(f"Validating on {partner}.")
    return Parts(parts.train, val)


def _partner(path: Path, reading: Reading) -> Path | None:
    files = lists.without_later_shards(list_folder(path.parent).files)
    names = {lists.table_name(file): file for file in files}
    test = path.name.replace("train-images", "t10k-images").removesuffix(".gz")
    mnist_tests = (name for name in (test, f"{test}.gz") if "t10k" in name and name in names)
    partner = partner_of(lists.table_name(path), names, exactly=reading.as_released)
    partner = partner or next(mnist_tests, None)
    return names[partner] if partner and partner not in (path.name, path.stem) else None


def _has_placeholders(test: Dataset, train: Dataset, reading: Reading) -> bool:
    """A competition may fill its test list with one label, to show the form of an answer."""
    if not reading.has_list or reading.as_released or len(test) < _LEAST_PLACEHOLDERS:
        return False
    return len(np.unique(test.labels, axis=0)) == 1 < len(np.unique(train.labels, axis=0))


def read_packed_folder(folder: Path, reading: Reading) -> Parts | None:
    """CIFAR's, MNIST's or MXNet's files, if the folder has them."""
    files = list_folder(folder).files
    names = {file.name for file in files}
    for edition in (CIFAR10, CIFAR100):
        if edition.train_files[0] in names:
            train = packed.read_cifar([folder / name for name in edition.train_files], edition)
            test = folder / edition.test_file
            return Parts(train, packed.read_cifar([test], edition) if test.exists() else None)
    if "data_batch_1" in names or {"train", "test", "meta"} <= names:
        raise DataError(
            f"{folder}: is CIFAR's Python edition, a pickle, which can run code and is never "
            "opened. Download the binary edition."
        )
    records = [file for file in files if file.suffix.lower() == ".rec"]
    records += [file for file in files if packed.MNIST_IMAGES.search(file.name)]
    return read_pair(training_file(records, reading), reading) if records else None


def training_file(files: list[Path], reading: Reading) -> Path:
    # A gzipped file and its unpacked copy are one choice.
    files = [file for file in files if file.suffix != ".gz" or file.with_suffix("") not in files]
    choices = [file for file in files if part_of(file.name) == "train"]
    choices = choices or [file for file in files if not part_of(file.name)] or files
    for word in ("truth", "labels", "metadata"):
        choices = [file for file in choices if word in words_of(file.stem)] or choices
    if len(choices) > 1:
        raise DataError(
            f"{files[0].parent}: holds {listed([file.name for file in choices])}. "
            "Give the path of the one to use."
        )
    reading.notes.append(f"Reading {choices[0]}.")
    return choices[0]
