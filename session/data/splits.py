"""From any source to data sets with one list of classes, and pictures that can be read."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from session.base.records import record
from session.data.dataset import (
    Dataset,
    Parts,
    Reading,
    Source,
    SplitRule,
    refuse_stray_class,
    require_classes,
    split_apart,
    storage_of,
    too_many_classes,
)
from session.data.decoding import decode
from session.data.folders import note_ignored, pictures_in
from session.data.labels import Task, listed
from session.data.levels import levels_text
from session.data.marks import Marks, mark_of
from session.data.sources import existing, read_source
from session.data.stores import ArrayStore, FileStore
from session.data.survey import levels_of, set_levels
from session.errors import ConfigError, DataError, SessionError

logger = logging.getLogger(__name__)

VAL_FRACTION = 0.2
_SHORT_SHARE = 0.8  # of the size asked for, below which a held-out part gets a note
_MANY_CLASSES = 1000
# About a second of decoding. A bad picture beyond these is reported when the loader reaches it.
_SPOT_CHECK_PICTURES = 2000
_SPOT_CHECK_BYTES = 32 << 20


@record
class Splits:
    train: Dataset
    val: Dataset
    notes: tuple[str, ...]
    """Sentences for the user, on what was chosen, assumed or left out."""


def load(
    path: Source,
    *,
    part: Literal["train", "val"] = "train",
    classes: Iterable[str] | None = None,
    skip_bad: bool = False,
    task: Task | None = None,
    label: str | None = None,
    images: Source | Sequence[Source] = (),
    val: Source | None = None,
    group: str | None = None,
) -> Dataset:
    """The data set in a folder, a file, an archive or at an address; or "sample".

    Of a source that has a training and a validation part, `part` picks one; both are numbered by
    the training classes, or by `classes`. `skip_bad` leaves out the pictures that cannot be read,
    and logs each of them.

    `task` is inferred from the labels unless given. Of a list, `label` names the column of labels,
    `images` the folders of its pictures, and `group` a column whose equal values `split` keeps
    together. `val` is a source of its own for the validation part.
    """
    if part not in ("train", "val"):
        raise ConfigError(f"part: expected 'train' or 'val', got {part!r}.")
    folders = [images] if isinstance(images, str | os.PathLike) else images
    reading = Reading(skip_bad, task, label, folders, val, group)
    parts = _aligned(read_source(path, reading, with_partner=part == "val"), classes, reading)
    dataset = parts.train if part == "train" else parts.val
    if dataset is None:
        raise DataError(f"{path}: has no validation part. Hold one out with Dataset.split.")
    if skip_bad:
        dataset = _screen(dataset, reading)
    if levels := levels_of(parts.train):
        set_levels(dataset, levels)
        reading.notes.append(f"Pictures of more than 8 bits are read with {levels_text(levels)}.")
    for note in reading.notes:
        logger.warning("%s", note)
    return dataset


def load_splits(
    source: Source | Dataset,
    *,
    val_fraction: float = VAL_FRACTION,
    limit: int | None = None,
    classes: Iterable[str] | None = None,
    skip_bad: bool = False,
    split: bool = True,
    divide: Callable[[Parts, Reading], Parts] | None = None,
    known: Sequence[str] = (),
    **layout: Any,
) -> Splits:
    """Training and validation sets, each of at most `limit` samples.

    A source without a validation part gives up about `val_fraction` of its samples, chosen by their
    content. With `split` off, which is for evaluating, it is both parts at once. `divide` stands
    in for `divided`, and so for `val_fraction` and `limit`. `layout` holds the other options of a
    `Reading`. A model that goes on has `known` classes, of which training needs no pictures.
    """
    reading = Reading(skip_bad, **layout)
    parts = read_source(source, reading, with_partner=True)
    _refuse_doubtful_numbers(parts.train, reading)
    train, val = _aligned(_with_known(parts, known), classes, reading)
    if split and train.task == "classes" and len(train.classes) < 2 and not known:
        raise DataError(
            f"{source}: has the one class {train.classes[0]!r}, and training needs two or more."
        )
    if learns_classes := split and train.task == "classes":
        _refuse_sparse_classes(train)
    if divide is None:
        divide = partial(divided, val_fraction=val_fraction, limit=limit, split=split)
    train, val = divide(Parts(train, val), reading)
    train = _screen(train, reading)
    val = train if val is None else _screen(val, reading)
    if learns_classes:  # last, as each step may take a class's pictures away
        _note_rare_classes(train, reading)
    return Splits(train, val, tuple(reading.notes))


def divided(
    source: Parts,
    reading: Reading,
    *,
    val_fraction: float,
    limit: int | None,
    split: bool,
    by: SplitRule = "content",
    trained_on: Marks | None = None,
) -> Parts:
    """The source's parts, or with `split` its one part divided; each of at most `limit` samples."""
    train, val = source
    if val is None and split:
        train, val = split_apart(train, val_fraction, 0, by, trained_on)
        reading.notes.append(
            f"There is no validation part, so {len(val):,} of the {len(source.train):,} samples "
            "are held out."
        )
        is_short = len(val) + 1 < _SHORT_SHARE * val_fraction * len(source.train)
        if is_short and by == "content" and trained_on is not None and len(trained_on):
            reading.notes.append(
                "That is fewer than asked for, as only pictures that are new to the weights count."
            )
    elif val is not None and val_fraction != VAL_FRACTION:
        reading.notes.append(
            f"The data has a validation part, so {val_fraction:g} is not held out."
        )
    return Parts(train.limit(limit), val and val.limit(limit)) if limit else Parts(train, val)


def fault_of(dataset: Dataset, index: int) -> SessionError | None:
    """Why that picture cannot be read, if it cannot."""
    store, rows = storage_of(dataset)
    try:
        if not isinstance(store, ArrayStore):
            store.image(rows[index], least_side=1)
    except SessionError as error:
        return error
    return None


def load_pictures(
    paths: Iterable[Source], *, skip_bad: bool = False
) -> tuple[Dataset, tuple[str, ...]]:
    """The files, and the pictures at any depth in the folders, in order; and notes for the user."""
    reading = Reading(skip_bad)
    files: list[Path] = []
    ignored: list[Path] = []
    for path in map(existing, paths):
        found = pictures_in(path, ignored) if path.is_dir() else [path]
        if not found:
            raise DataError(f"{path}: holds no pictures.")
        files += found
    if not files:
        raise DataError("Give at least one picture, or a folder of them.")
    note_ignored(ignored, "file(s) not named as pictures", reading)
    dataset = _screen(Dataset(FileStore(files), None), reading)
    return dataset, tuple(reading.notes)


def _refuse_doubtful_numbers(train: Dataset, reading: Reading) -> None:
    """Where whole numbers count classes, a -1 among them does not make them a quantity."""
    if train.task != "number":
        return
    is_settled = reading.task or (reading.learnt and reading.learnt.headings)
    if train.labels.ndim > 1 or not (is_settled or (train.labels % 1).any()):
        require_classes(train)  # which names the sample


def _refuse_sparse_classes(train: Dataset) -> None:
    most = max(_MANY_CLASSES, 10 * len(np.unique(train.labels)))
    if len(train.classes) > most and not train.named_classes:
        raise too_many_classes(train, int(train.labels.argmax()))


def _note_rare_classes(train: Dataset, reading: Reading) -> None:
    counts = np.bincount(train.labels, minlength=len(train.classes))
    for count, finding in enumerate(("no training sample", "one training sample")):
        if rare := [train.classes[label] for label in np.flatnonzero(counts == count)]:
            reading.notes.append(f"{len(rare):,} class(es) have {finding}: {listed(rare)}.")


def _with_known(parts: Parts, known: Sequence[str]) -> Parts:
    """The training part gets the names of those that only the validation part has."""
    train, val = parts
    if val is None or train.task != "classes" or not train.named_classes:
        return parts
    others = [name for name in val.classes if name in known and name not in train.classes]
    return Parts(train.with_classes([*train.classes, *others]), val)


def _aligned(parts: Parts, classes: Iterable[str] | None, reading: Reading) -> Parts:
    def renumbered(dataset: Dataset, names: Iterable[str]) -> Dataset:
        result = dataset.with_classes(names)
        if dataset.task == "tags":
            return result
        old, new = dataset.classes[dataset.labels[0]], result.classes[result.labels[0]]
        # Folders or cells called 1, 2, 3 may not count from 0, as a record's labels do.
        if old != new and dataset.named_classes:
            reading.notes.append(f"Numbers are read as positions from 0: class {old} is {new!r}.")
        return result

    if classes is None:
        refuse_stray_class(parts.train)
    train = parts.train if classes is None else renumbered(parts.train, classes)
    if parts.val is None or not train.classes:
        return Parts(train, parts.val)
    return Parts(train, renumbered(parts.val, train.classes))


def _screen(dataset: Dataset, reading: Reading) -> Dataset:
    """With `skip_bad`, the data set without its bad pictures, each of which gets a note.

    Without it, the first bad picture is an error; a large set is checked only in part.
    """
    store, rows = storage_of(dataset)
    if isinstance(store, ArrayStore):
        return dataset
    good = np.ones(len(dataset), np.bool_)
    checked_bytes = 0
    for index, row in enumerate(rows.tolist()):
        spent = index >= _SPOT_CHECK_PICTURES or checked_bytes > _SPOT_CHECK_BYTES
        if spent and not reading.skip_bad:
            break
        try:
            encoded = store.encoded(row)
            checked_bytes += len(encoded)
            if (mark := mark_of(encoded)) not in reading.decodable:
                decode(encoded, store.name(row), least_side=1)
                reading.decodable.add(mark)
        except SessionError as error:
            if not reading.skip_bad:
                raise DataError(
                    f"{error} To go on without such pictures, use --skip-bad or skip_bad=True."
                ) from error
            good[index] = False
            reading.notes.append(f"Skipped {error}")
    if not good.any():
        raise DataError(f"None of the {len(good):,} pictures can be read. {reading.notes[-1]}")
    return dataset if good.all() else dataset.subset(good)
