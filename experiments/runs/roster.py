"""The samples of a run's two parts, so that a resume finds them again, bad pictures aside."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experiments.runs.fingerprint import changed_error
from session.data import Dataset
from session.data.dataset import Parts, Reading, marks_of
from session.data.marks import Marks, mark_of
from session.data.splits import fault_of
from session.errors import FormatError

PARTS = ("training", "validation")
_SUFFIX = re.compile(r"\.\w+$")

#: For each sample, a mark of its bytes and label, and a mark of its name and label: (N, 2).
Entries = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Roster:
    """`total` counts the source's samples, those that the run does not use among them."""

    training: Entries
    validation: Entries
    total: int

    @classmethod
    def from_state(cls, state: Any, source: Path) -> "Roster":
        match state:
            case {"training": np.ndarray(shape=(_, 2)), "validation": np.ndarray(shape=(_, 2))} if (
                isinstance(state.get("total"), int)
            ):
                return cls(state["training"], state["validation"], state["total"])
        raise FormatError(f"{source}: its list of the run's samples is damaged.")

    def is_like(self, other: "Roster") -> bool:
        """Whether both have the same pictures and labels in the same places."""
        return all(np.array_equal(vars(self)[p][:, 0], vars(other)[p][:, 0]) for p in PARTS)

    def survivors(self, earlier: Entries) -> list[int]:
        """Where each validation sample is among the `earlier` ones, of which some may be gone."""
        slots = iter(range(len(earlier)))
        if len(earlier) == len(self.validation):
            return list(slots)
        return [next(s for s in slots if (earlier[s] == entry).any()) for entry in self.validation]

    def find(
        self, source: Parts, reading: Reading, bad: Mapping[int, str], weights: Path | None
    ) -> tuple[Dataset, Dataset]:
        """The two parts in `source`. Only the `bad` pictures may be gone, or have been replaced."""
        total = len(source.train) + len(source.val or ())
        resized = f"it has {total:,} samples, and had {self.total:,}" if total != self.total else ""
        if total > self.total:
            raise changed_error("the data", f": {resized}", weights)
        train_pool = _Pool(source.train)
        pools = train_pool, _Pool(source.val) if source.val else train_pool
        wanted = self.training.tolist(), self.validation.tolist()
        places = [[-1] * len(entries) for entries in wanted]
        for columns in (slice(0, 2), slice(0, 1)):  # names tell copies apart, but may have changed
            for pool, entries, found in zip(pools, wanted, places, strict=True):
                pool.claim(entries, found, columns)

        chosen = []
        for part, pool, entries, found in zip(PARTS, pools, wanted, places, strict=True):
            lost = [slot for slot, index in enumerate(found) if index < 0]
            pool.claim(entries, found, slice(1, 2))
            for slot in lost:
                index, name = found[slot], bad.get(entries[slot][0])
                if index >= 0 and fault_of(pool.dataset, index):
                    continue  # for the screening to skip, or to name
                if name is None:
                    how = resized or f"the {part} set has other images or labels"
                    raise changed_error("the data", f": {how}", weights)
                reading.notes.append(
                    f"{name} could not be read and is gone, so the {part} set has one fewer."
                    if index < 0
                    else f"{pool.dataset.name_of(index)} is mended, and stays in the {part} set."
                )
            if max(found) < 0:
                raise changed_error("the data", f": nothing is left of the {part} set", weights)
            chosen.append(pool.dataset.subset([index for index in found if index >= 0]))
        return chosen[0], chosen[1]


def entries_of(dataset: Dataset, marks: Marks) -> Entries:
    """A name goes without its folder and suffix, as a picture may be mended by converting it."""
    entries = []
    for index, (mark, label) in enumerate(zip(marks, dataset.labels, strict=True)):
        name = _SUFFIX.sub("", dataset.name_of(index).replace("\\", "/").rpartition("/")[2])
        ways = mark.tobytes(), name.encode(errors="backslashreplace")
        entries.append([mark_of(way + label.tobytes()) for way in ways])
    return np.array(entries, np.int64)


class _Pool:
    """The samples of a source's part, each of which can be claimed once."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._free = dict(enumerate(entries_of(dataset, marks_of(dataset)).tolist()))

    def claim(self, entries: list[list[int]], found: list[int], columns: slice) -> None:
        """Fills each gap in `found` with a sample whose entry is the same in these columns."""
        alike: dict[tuple[int, ...], deque[int]] = defaultdict(deque)
        for index, entry in self._free.items():
            alike[tuple(entry[columns])].append(index)
        for slot, entry in enumerate(entries):
            if found[slot] < 0 and (indices := alike.get(tuple(entry[columns]))):
                found[slot] = indices.popleft()
                del self._free[found[slot]]
