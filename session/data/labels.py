"""Labels as users give them, turned into class numbers with names, or into float targets."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from session.base.arrays import Array
from session.base.patterns import some_of
from session.errors import ConfigError, DataError

MAX_CLASSES = 1_000_000
_LEAST_STRAY = 1000
_STRAY_FACTOR = 100

Labels = NDArray[np.int64] | NDArray[np.float32]
Task = Literal["classes", "tags", "number"]


class UnlabelledError(DataError):
    """Pictures have no labels, as those of a competition's test part have none."""


def check_task(task: object) -> None:
    if task not in (None, *get_args(Task)):
        raise ConfigError(f"task: expected 'classes', 'tags' or 'number', got {task!r}.")


def numbered(count: int) -> tuple[str, ...]:
    """The names of classes that have only numbers."""
    return tuple(map(str, range(count)))


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 19


def encode_names(names: Sequence[str]) -> tuple[Labels, tuple[str, ...]]:
    """Classes are sorted as Gluon and torchvision do; but by value if all are numbers."""
    ordered = sorted(set(names))
    classes = tuple(sorted(ordered, key=int) if all(map(is_number, ordered)) else ordered)
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[name] for name in names], np.int64), classes


def encode_values(
    values: Array, source: str, *, may_count: bool = True
) -> tuple[Labels, tuple[str, ...]]:
    """Numbers keep their values. One whole number a sample, from 0 up, `may_count` classes."""
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        sample = finite.argmin()
        raise DataError(f"{source}: sample {sample} has the label {values[sample]}. Remove it.")
    whole = may_count and (values.dtype.kind != "f" or bool((values % 1 == 0).all()))
    if values.ndim == 1 and whole and values.min() >= 0 and int(values.max()) < MAX_CLASSES:
        return values.astype(np.int64), numbered(int(values.max()) + 1)
    return values.astype(np.float32), ()


def encode_tags(tags: Sequence[Sequence[str]]) -> tuple[Labels, tuple[str, ...]]:
    """A column of 0 and 1 for each tag, in the order that classes would have."""
    columns, names = encode_names([tag for row in tags for tag in row])
    table = np.zeros((len(tags), len(names)), np.float32)
    table[np.repeat(np.arange(len(tags)), [len(row) for row in tags]), columns.astype(int)] = 1
    return table, names


def stray_value(values: Array) -> int | None:
    """The place of a value such as 999999 among small ones, which mostly stands for "unknown"."""
    distinct = np.unique(values)[-3:].astype(np.float64)
    for below, value in pairwise(distinct):
        is_far = value > max(_LEAST_STRAY, _STRAY_FACTOR * (below + 1))
        if is_far and 2 * (values >= value).sum() < len(values):
            return int((values == value).argmax())
    return None


def numbers_among(used: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Each used name's number among `classes`, or None where it has none.

    A name matches a name. Where `classes` are words and the labels only numbers, as in a record
    file, a number is a position in the list.
    """
    only_numbers = all(map(is_number, used)) and not all(map(is_number, classes))
    if only_numbers and not set(used) <= set(classes):
        return [int(name) if int(name) < len(classes) else None for name in used]
    counts = Counter(classes)
    # ImageNet has two classes called "crane", so a repeat is a fault only where it is used.
    if repeated := [name for name in used if counts[name] > 1]:
        raise DataError(f"classes: {repeated[0]!r} is listed more than once, so it has no number.")
    numbers = {name: number for number, name in enumerate(classes)}
    return [numbers.get(name) for name in used]


def listed(names: Sequence[object], most: int = 8) -> str:
    """`some_of`, for paths and numbers too, with room for a small set's classes."""
    return some_of(map(str, names), most)
