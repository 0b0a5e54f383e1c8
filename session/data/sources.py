"""Recognises what kind of data set a path or an address holds, and reads it."""

import os
from pathlib import Path

import numpy as np

from session.data import packed
from session.data.dataset import Dataset, Parts, Reading, Source, altered, as_task, learn, origin_of
from session.data.fetch import cached_unpack, local_copy, without_secrets
from session.data.files import read_file, read_pair
from session.data.folders import FOLDER_LABELS, list_folder
from session.data.labels import check_task
from session.data.trees import read_folder
from session.errors import DataError, did_you_mean
from session.formats.archive import is_archive
from session.formats.cifar import CIFAR10_CLASSES

SAMPLE = "sample"
_SAMPLE_FOLDER = Path(__file__).with_name("cifar10_sample")


def read_source(source: Source | Dataset, reading: Reading, *, with_partner: bool) -> Parts:
    """`with_partner` also reads `reading.val`, or X_val.rec for X_train.rec and the like."""
    check_task(reading.task)
    reading.images = [_folder_of_pictures(folder) for folder in reading.images]
    train, val = _read(source, reading, with_partner=with_partner)
    if reading.val is not None and with_partner:
        if val is not None:
            reading.notes.append(f"{reading.val} replaces the data's own validation part.")
        learn(train, reading)
        other, reading.val = reading.val, None
        parts = _read(other, reading, with_partner=False)
        val = parts.val or parts.train
    _refuse_idle_options(source, train, reading)
    train = as_task(train, reading.task)
    if val is not None:
        val = as_task(val, reading.task or (train.task if val.task == "classes" else None))
        _note_shared_groups(train, val, reading)
    if not (origin_of(train) or isinstance(source, Dataset)):
        name = without_secrets(str(source)) if "://" in str(source) else source
        train = altered(train, origin=f"the labels in {Path(name).name}")
    return Parts(train, val)


def _folder_of_pictures(source: Source) -> Path:
    path = _local(source)
    if not path.is_dir():
        raise DataError(f"--images {source}: is a file. Give the folder that holds the pictures.")
    return path


def _refuse_idle_options(source: object, train: Dataset, reading: Reading) -> None:
    label = reading.label
    is_by_name = label in FOLDER_LABELS and origin_of(train)
    given = {"--label": label and not is_by_name, "--images": reading.images}
    idle = [flag for flag, value in given.items() if value and not reading.has_list]
    if idle := idle or ["--group"] * bool(reading.group and train.groups is None):
        raise DataError(f"{idle[0]} is for a list of pictures, and {source} is read without one.")


def _note_shared_groups(train: Dataset, val: Dataset, reading: Reading) -> None:
    if train.groups is None or val.groups is None:
        return
    if shared := len(np.intersect1d(train.groups, val.groups)):
        reading.notes.append(
            f"{shared:,} value(s) of {reading.group} are in both the training and the validation "
            "part, so the score may be too good."
        )


def _read(source: Source | Dataset, reading: Reading, *, with_partner: bool) -> Parts:
    if isinstance(source, Dataset):
        return Parts(altered(source, origin=origin_of(source) or "the data set"))
    if not isinstance(source, str | os.PathLike) or source == "":
        raise DataError(f"Expected the path of a data set, got {source!r:.80}.")
    if source == SAMPLE or (os.fspath(source) == SAMPLE and not Path(SAMPLE).exists()):
        return _read_sample(reading)
    path = _local(source)
    if path.is_dir():
        return read_folder(path, reading)
    return read_pair(path, reading) if with_partner else read_file(path, reading)


def _local(source: Source) -> Path:
    is_address = isinstance(source, str) and "://" in source
    path = local_copy(str(source)) if is_address else existing(source)
    return cached_unpack(path) if path.is_file() and is_archive(path) else path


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
