"""Recognises what kind of data set a path or an address holds, and reads it."""

import os
import re
from pathlib import Path

from session.data import lists, packed
from session.data.dataset import PART_WORDS, TRAIN_WORDS, VAL_WORDS, Parts, Reading, Source, as_task
from session.data.fetch import cached_unpack, local_copy
from session.data.folders import (
    is_picture,
    list_folder,
    note_ignored,
    picture_folders,
    read_class_folders,
)
from session.data.labels import listed
from session.errors import DataError, did_you_mean
from session.formats.archive import is_archive
from session.formats.cifar import CIFAR10, CIFAR10_CLASSES, CIFAR100

SAMPLE = "sample"
_SAMPLE_FOLDER = Path(__file__).with_name("cifar10_sample")
_MOST_WRAPPERS = 8
_TRAIN_WORD = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_KINDS = (
    "a folder for each class, a .csv or .lst list, a .rec or .npz file, CIFAR's or MNIST's binary "
    "files, or a .zip or .tar archive of one of these"
)


def read_source(source: Source, reading: Reading, *, with_partner: bool) -> Parts:
    """`with_partner` also reads X_val.rec for X_train.rec, and the like for other files."""
    train, val = _read(source, reading, with_partner=with_partner)
    return Parts(as_task(train, reading.task), val and as_task(val, reading.task))


def _read(source: Source, reading: Reading, *, with_partner: bool) -> Parts:
    if not isinstance(source, str | os.PathLike) or source == "":
        raise DataError(f"Expected the path of a data set, got {source!r:.80}.")
    if source == SAMPLE or (os.fspath(source) == SAMPLE and not Path(SAMPLE).exists()):
        return _read_sample(reading)
    is_address = isinstance(source, str) and "://" in source
    path = local_copy(str(source)) if is_address else existing(source)
    if path.is_file() and is_archive(path):
        path = cached_unpack(path)
    if path.is_dir():
        return _read_folder(path, reading)
    return _read_pair(path, reading) if with_partner else _read_file(path, reading)


def existing(source: Source) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        path.stat()
    except FileNotFoundError as error:
        folders, files = list_folder(path.parent) if path.parent.is_dir() else ([], [])
        nearest = did_you_mean(path.name, (other.name for other in (*folders, *files)[:1000]))
        raise DataError(f"{path}: there is no such file or folder.{nearest}") from error
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: cannot be read ({error}).") from error
    return path


def _read_sample(reading: Reading) -> Parts:
    if Path(SAMPLE).exists():
        reading.notes.append(f"`{SAMPLE}` is the built-in subset; your own is ./{SAMPLE}.")
    train, val = (
        packed.read_record_file(_SAMPLE_FOLDER / f"{part}.rec", reading, f"{SAMPLE} ({part})")
        for part in ("train", "val")
    )
    return Parts(train.with_classes(CIFAR10_CLASSES), val.with_classes(CIFAR10_CLASSES))


def _read_file(path: Path, reading: Reading) -> Parts:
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
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DataError(f"{path}: is a spreadsheet. Save it as CSV, and give that file.")
    found = "a single picture" if is_picture(path) else "no known kind of data set"
    raise DataError(f"{path}: is {found}. Expected {_KINDS}.")


def _read_pair(path: Path, reading: Reading) -> Parts:
    parts = _read_file(path, reading)
    names = [file.name for file in list_folder(path.parent).files]
    test = path.name.replace("train-images", "t10k-images").removesuffix(".gz")
    mnist_tests = (name for name in (test, f"{test}.gz") if "t10k" in name and name in names)
    partner = _partner_of(path.name, names) or next(mnist_tests, None)
    if parts.val is not None or partner is None or partner in (path.name, path.stem):
        return parts
    reading.notes.append(f"Validating on {path.with_name(partner)}.")
    return Parts(parts.train, _read_file(path.with_name(partner), reading).train)


def _read_folder(folder: Path, reading: Reading, depth: int = 0) -> Parts:
    folders, files = list_folder(folder)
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
    if records:
        return _read_pair(_training_file(records, reading), reading)
    tables = [file for file in files if file.suffix.lower() in (".lst", ".csv", ".tsv", ".npz")]
    with_pictures = picture_folders(folder)
    if parts := _read_split_folders(with_pictures, reading):
        return parts
    unlabelled = all(inner.name.lower() in PART_WORDS for inner in with_pictures)
    if tables and (unlabelled or len(with_pictures) == 1):
        return _read_pair(_training_file(tables, reading), reading)
    wrapped = with_pictures or folders
    if len(wrapped) == 1 and depth < _MOST_WRAPPERS and _only_wraps(wrapped[0]):
        return _read_folder(wrapped[0], reading, depth + 1)
    if unlabelled:
        has_pictures = with_pictures or any(map(is_picture, files))
        found = "pictures, but nothing that gives their classes" if has_pictures else "no data set"
        raise DataError(f"{folder}: holds {found}. Expected {_KINDS}.")
    if tables:
        reading.notes.append(
            f"The classes are the folders of {folder}. To use {tables[0].name}, give its path."
        )
    return Parts(read_class_folders(folder, reading))


def _read_split_folders(folders: list[Path], reading: Reading) -> Parts | None:
    """train/ and val/, each with class folders. A `train` that has none may itself be a class."""
    trains = [inner for inner in folders if _names_training(inner.name) and picture_folders(inner)]
    labelled = {inner.name: inner for inner in folders if trains and picture_folders(inner)}
    for train in trains:
        partner = _partner_of(train.name, list(labelled))
        if partner or train.name.lower() in TRAIN_WORDS:
            val = labelled[partner] if partner else None
            unused = [inner for inner in folders if inner not in (train, val)]
            note_ignored(unused, f"folder(s) beside {train.name}", reading)
            return Parts(
                read_class_folders(_unwrapped(train), reading),
                read_class_folders(_unwrapped(val), reading) if val else None,
            )
    return None


def _unwrapped(part: Path) -> Path:
    """Unpacking train.zip into train/ leaves the classes in train/train/."""
    inner = part / part.name
    return inner if picture_folders(part) == [inner] and picture_folders(inner) else part


def _only_wraps(folder: Path) -> bool:
    """Whether a lone folder, such as an archive's top one, holds a data set and is not a class."""
    files = list_folder(folder).files
    has_list = any(file.suffix.lower() in (".lst", ".csv", ".tsv") for file in files)
    return has_list or bool(picture_folders(folder)) or not any(map(is_picture, files))


def _training_file(files: list[Path], reading: Reading) -> Path:
    # A gzipped file and its unpacked copy are one choice.
    files = [file for file in files if file.suffix != ".gz" or file.with_suffix("") not in files]
    choices = [file for file in files if _names_training(file.name)] or files
    if len(choices) > 1:
        raise DataError(
            f"{files[0].parent}: holds {listed([file.name for file in choices])}. "
            "Give the path of the one to use."
        )
    reading.notes.append(f"Reading {choices[0]}.")
    return choices[0]


def _names_training(name: str) -> bool:
    """Whether "train" is a word of the name, as in cifar10_train.rec."""
    return _TRAIN_WORD.search(name) is not None


def _partner_of(name: str, others: list[str]) -> str | None:
    """The name among `others` that has "val" or the like where `name` has "train"."""
    if not _names_training(name):
        return None
    by_lower_case = {other.lower(): other for other in others}
    wanted = (_TRAIN_WORD.sub(word, name).lower() for word in VAL_WORDS)
    return next((by_lower_case[other] for other in wanted if other in by_lower_case), None)
