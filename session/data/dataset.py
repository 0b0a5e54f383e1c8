"""A data set: images, their labels and the names of their classes; and the parts of a source."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from session.base.checks import whole_number
from session.data.decoding import measure
from session.data.draws import Purpose, permutation
from session.data.holding_out import hold_out
from session.data.labels import (
    Labels,
    Task,
    check_task,
    encode_names,
    listed,
    numbered,
    numbers_among,
    stray_value,
)
from session.data.marks import Marks, read_marks
from session.data.stores import ArrayStore, RecordStore, Store
from session.errors import ConfigError, DataError
from session.formats.tables import parse_number

Source = str | os.PathLike[str]
SplitRule = Literal["content", "position"]

_MEASURED_PICTURES = 64
TRAIN_WORDS = ("train", "training")
# In order of preference: a test part is used only where there is no validation part.
VAL_WORDS = ("val", "valid", "validation", "dev", "eval", "test", "testing")
PART_WORDS = (*TRAIN_WORDS, *VAL_WORDS)


class Dataset:
    """Samples in a fixed order. `load` and `from_arrays` make one; its methods give new ones.

    `dataset[i]` is `(image, label)`, with the image as (C, H, W).
    """

    def __init__(
        self,
        store: Store,
        labels: Labels | None,
        classes: tuple[str, ...] = (),
        rows: NDArray[np.int64] | None = None,
        *,
        target: str | None = None,
        groups: NDArray[np.int64] | None = None,
        origin: str = "",
    ) -> None:
        self._store = store
        self._rows = np.arange(store.count) if rows is None else rows
        self._labels = labels
        self._classes = classes
        self._target = target
        self._groups = groups
        self._origin = origin
        for array in (labels, groups):
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[NDArray[Any], Any]:
        image = np.array(self._store.image(self._rows[index]), order="C")
        return image, None if self._labels is None else self._labels[index].copy()

    def __repr__(self) -> str:
        if self.task == "number":
            return f"<Dataset of {len(self):,} samples with the number {self.target!r}>"
        kinds = "with {:,} tags" if self.task == "tags" else "in {:,} classes"
        return f"<Dataset of {len(self):,} samples {kinds.format(len(self._classes))}>"

    @property
    def task(self) -> Task | None:
        """What the labels are: "classes", "tags" or "number". None where there are none."""
        if self._labels is None:
            return None
        if not self._classes:
            return "number"
        return "classes" if self._labels.ndim == 1 else "tags"

    @property
    def target(self) -> str | None:
        """The name of the number to predict, such as its column's heading. None for other tasks."""
        return (self._target or "value") if self.task == "number" else None

    @property
    def groups(self) -> NDArray[np.int64] | None:
        """A number for each sample, shared by those that must stay on one side of a split."""
        return self._groups

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class number, or of each tag. Empty where the labels are numbers."""
        return self._classes

    @property
    def named_classes(self) -> bool:
        """False where the classes are only "0", "1" and so on."""
        return self._classes != numbered(len(self._classes))

    @property
    def labels(self) -> NDArray[Any]:
        """Class numbers as int64; tags as float32 (N, K) of 0 and 1; or numbers as float32."""
        if self._labels is None:
            raise DataError("This data set has no labels.")
        return self._labels

    @property
    def channels(self) -> int | None:
        """None where the samples are not images."""
        if isinstance(self._store, ArrayStore):
            return self._store.array.shape[1] if self._store.array.ndim == 4 else None
        return 3

    @cached_property
    def image_size(self) -> tuple[int, int] | None:
        """The (height, width) that the images share, judged from 64 of them, or None."""
        if isinstance(store := self._store, ArrayStore):
            shape = store.array.shape
            return (shape[2], shape[3]) if len(shape) == 4 else None
        spread = np.linspace(0, len(self) - 1, min(len(self), _MEASURED_PICTURES), dtype=int)
        sizes = (measure(store.encoded(row), store.name(row)) for row in self._rows[spread])
        first = next(sizes)
        return first if all(size == first for size in sizes) else None

    def name_of(self, index: int) -> str:
        """Where a sample came from: its path, or its place in a file."""
        return self._store.name(self._rows[index])

    def subset(self, indices: ArrayLike) -> "Dataset":
        """The samples at `indices`, or where a mask is true, with the same classes."""
        picks = np.asarray(indices, None if np.size(indices) else int)  # [] would be floats
        try:
            chosen = np.arange(len(self))[picks].reshape(-1)
        except IndexError as error:
            raise DataError(f"subset: {error}.") from error
        if len(chosen) == 0:
            raise DataError("subset: selects no sample.")
        labels = None if self._labels is None else self._labels[chosen]
        groups = None if self._groups is None else self._groups[chosen]
        return altered(self, labels=labels, rows=self._rows[chosen], groups=groups)

    def split(
        self, fraction: float, seed: int = 0, *, by: SplitRule | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """`(rest, held_out)`, where `held_out` has about `fraction` of the samples.

        Each class is in both parts where their sizes allow it. A lone sample stays in `rest`, and
        a group is never split.

        By "content", a sample keeps its side when others come and go, and its copies go with it.
        By "position", each class gives its exact share, and any change to the set deals anew.
        Arrays and records go by position unless told otherwise, and other pictures by content.
        """
        if by is None:
            by = "position" if isinstance(self._store, ArrayStore | RecordStore) else "content"
        return split_apart(self, fraction, seed, by)

    def limit(self, count: int) -> "Dataset":
        """At most `count` samples, taken from all classes in proportion; always the same ones."""
        count = whole_number("limit", count, least=1)
        if count >= len(self):
            return self
        return self.subset(self._choose(count, (Purpose.LIMIT,), spare_last=False))

    def with_classes(self, classes: Iterable[str]) -> "Dataset":
        """The same samples, numbered by another list of classes, which must hold all that occur.

        Classes that are only numbers take the names at those positions. Tags are ordered likewise.
        """
        if isinstance(classes, str):
            raise DataError(f"classes: expected a list of names, got the one string {classes!r}.")
        if not (classes := tuple(map(str, classes))):
            raise DataError("classes: the list is empty.")
        if classes == self._classes:
            return self
        if self.task == "tags":
            used = np.flatnonzero(self.labels.any(axis=0))
            first = self.labels.argmax(axis=0)[used]
        else:
            require_classes(self)
            used, first = np.unique(self.labels, return_index=True)
        numbers = numbers_among([self._classes[label] for label in used], classes)
        if None in numbers:
            unknown = numbers.index(None)
            raise DataError(
                f"{self.name_of(first[unknown])}: its class, {self._classes[used[unknown]]!r}, is "
                f"not among the {len(classes):,} known classes ({listed(classes)}). "
                "Rename that class or leave its samples out."
            )
        renumbered = np.array(numbers, np.int64)
        if self.task == "tags":
            table = np.zeros((len(self), len(classes)), np.float32)
            table[:, renumbered] = self.labels[:, used]
            return altered(self, labels=table, classes=classes)
        return altered(self, labels=renumbered[np.searchsorted(used, self.labels)], classes=classes)

    def _choose(self, count: int, key: tuple[int, ...], *, spare_last: bool) -> NDArray[np.bool_]:
        """A mask of `count` random samples, shared among the classes by their sizes."""
        mask = np.zeros(len(self), np.bool_)
        mask[fair_order(self, key, spare_last=spare_last)[:count]] = True
        return mask


def fair_order(
    dataset: Dataset, key: tuple[int, ...] = (Purpose.LIMIT,), *, spare_last: bool = False
) -> NDArray[np.int64]:
    """A random order, of which any beginning has the classes in proportion to their sizes.

    Samples go by the share of their class that is taken before them, so every class gives
    one sample before any gives two.
    """
    count = len(dataset)
    shuffled = permutation(key, count)
    groups = dataset.labels[shuffled] if dataset.task == "classes" else np.zeros(count, np.int64)
    sizes = np.bincount(groups)
    ranks = np.empty(count, np.int64)
    ranks[np.argsort(groups, kind="stable")] = np.arange(count)
    ranks -= (np.cumsum(sizes) - sizes)[groups]
    shares = ranks / sizes[groups] + (spare_last & (ranks == sizes[groups] - 1))
    return shuffled[np.argsort(shares, kind="stable")]


def split_apart(
    dataset: Dataset, fraction: float, seed: int, by: SplitRule, trained_on: Marks | None = None
) -> tuple[Dataset, Dataset]:
    """`Dataset.split`. By content, samples with the marks `trained_on` stay in the first part."""
    if not 0 < fraction < 1:
        raise ConfigError(f"split: expected a fraction between 0 and 1, got {fraction}.")
    if by not in ("content", "position"):
        raise ConfigError(f"split: expected by='content' or by='position', got {by!r}.")
    if len(dataset) < 2:
        raise DataError("split: one sample cannot be split. Add more data.")
    seed = whole_number("seed", seed)
    if by == "position" and dataset.groups is None:
        count = min(max(round(fraction * len(dataset)), 1), len(dataset) - 1)
        held = dataset._choose(count, (Purpose.SPLIT, seed), spare_last=True)
    else:
        marks, labels = marks_of(dataset), dataset.labels if dataset.classes else None
        barred = np.isin(marks, () if trained_on is None else trained_on)
        held = hold_out(marks, labels, dataset.groups, barred, fraction, seed)
    return dataset.subset(~held), dataset.subset(held)


def marks_of(dataset: Dataset) -> Marks:
    return read_marks(dataset._store, dataset._rows)


def altered(dataset: Dataset, **changes: Any) -> Dataset:
    """A copy with other values for some of the constructor's arguments."""
    names = ("store", "labels", "classes", "rows", "target", "groups", "origin")
    return Dataset(**{name: getattr(dataset, f"_{name}") for name in names} | changes)


def as_task(dataset: Dataset, task: Task | None) -> Dataset:
    """The same samples, with their labels taken as `task` says."""
    check_task(task)
    if task in (None, dataset.task):
        return dataset
    labels, classes = dataset.labels, dataset.classes
    if dataset.task == "classes" and task == "tags":
        return altered(dataset, labels=np.float32(labels[:, None] == np.arange(len(classes))))
    if dataset.task == "classes":
        values = [parse_number(name) for name in classes]
        if None in values:
            raise DataError(
                f"The task is a number, but {classes[values.index(None)]!r} is among the labels."
            )
        return altered(dataset, labels=np.array(values, np.float32)[labels], classes=())
    if task == "number":
        raise DataError(f"The task is a number, but the labels are tags: {listed(classes)}.")
    if labels.ndim == 1 and task == "classes" and not (labels % 1).any():
        labels, classes = encode_names([f"{label:.0f}" for label in labels])
        return altered(dataset, labels=labels, classes=classes)
    wrong = ~np.isin(labels, (0, 1)).reshape(len(labels), -1).all(axis=1) | (labels.ndim != 2)
    if task == "classes" and not wrong.any():
        wrong = labels.sum(axis=1) != 1
    if wrong.any():
        needed = "a 0 or a 1 for each tag" if task == "tags" else "one class for each sample"
        raise DataError(
            f"{dataset.name_of(int(wrong.argmax()))}: has the label {labels[wrong.argmax()]}, and "
            f"the task {task!r} needs {needed}."
        )
    classes = classes or numbered(labels.shape[1])
    return altered(dataset, labels=labels if task == "tags" else labels.argmax(1), classes=classes)


def origin_of(dataset: Dataset) -> str:
    """Where the labels came from, as a phrase such as "the column dx of metadata.csv"."""
    return dataset._origin


def storage_of(dataset: Dataset) -> tuple[Store, NDArray[np.int64]]:
    """Where the images are kept, and each sample's row there."""
    return dataset._store, dataset._rows


def has_labels(dataset: Dataset) -> bool:
    return dataset._labels is not None


def is_records(dataset: Dataset) -> bool:
    return isinstance(dataset._store, RecordStore)


def require_classes(dataset: Dataset) -> None:
    if dataset.classes:
        return
    if dataset.labels.ndim > 1:
        raise DataError(
            f"{dataset.name_of(0)}: has {dataset.labels[0].size} label values, and classifying "
            "needs one class number for each sample. If they are 0 or 1 for each tag, give --task "
            "tags."
        )
    odd = (dataset.labels % 1 != 0) | (dataset.labels < 0)
    index = int(odd.argmax() if odd.any() else dataset.labels.argmax())
    raise DataError(
        f"{dataset.name_of(index)}: has the label {dataset.labels[index]:g}, and classifying needs "
        "whole numbers that count the classes from 0. For a quantity, give --task number."
    )


def refuse_stray_class(dataset: Dataset) -> None:
    """Numbers count classes from 0, so one of 999999 would make a million."""
    is_counted = dataset.task == "classes" and not dataset.named_classes
    if is_counted and (index := stray_value(dataset.labels)) is not None:
        raise too_many_classes(dataset, index)


def too_many_classes(dataset: Dataset, index: int) -> DataError:
    return DataError(
        f"{dataset.name_of(index)}: has the label {dataset.labels[index]}. Classes count from 0, "
        f"so that makes {len(dataset.classes):,} classes, {len(np.unique(dataset.labels)):,} of "
        "which have samples. Mend the labels; or, for a quantity, give --task number or "
        'task="number".'
    )


class Parts(NamedTuple):
    """A source as it is stored. Each part still has its own list of classes."""

    train: Dataset
    val: Dataset | None = None


class Learnt(NamedTuple):
    """How the training part's labels were read, for the validation part to follow."""

    task: Task | None
    classes: tuple[str, ...]
    #: Of a list: the headings of its labels and of its other columns, and what parts its tags.
    headings: Sequence[str] = ()
    others: Sequence[str] = ()
    separator: str = ""


@dataclass
class Reading:
    """One reading of a source: its options, and what the user should be told of it.

    `as_released` reads classes, and finds a validation part only where version 0.1 found one.
    `decodable` has the marks of pictures that need no check. Those that pass one are added.
    """

    skip_bad: bool = False
    task: Task | None = None
    label: str | None = None
    images: Sequence[Source] = ()
    val: Source | Dataset | None = None
    group: str | None = None
    as_released: bool = False
    notes: list[str] = field(default_factory=list)
    learnt: Learnt | None = None
    has_list: bool = False
    decodable: set[int] = field(default_factory=set)


def learn(train: Dataset, reading: Reading) -> Dataset:
    """Marks `train` as the training part, so that what is read next is read as its partner."""
    reading.learnt = reading.learnt or Learnt(reading.task or train.task, train.classes)
    return train
