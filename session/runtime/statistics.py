"""Running statistics, of which every replica has its own."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from session.parallel.base import Ranks
from session.runtime.replica import Arrays, Replica


class Statistics:
    """Puts either each replica's own values on the devices, for training, or their average.

    A replica that has only ever had empty slices has no say in the average, and adopts it.
    """

    def __init__(self, replicas: Sequence[Replica], ranks: Ranks, names: Collection[str]) -> None:
        self._replicas = replicas
        self._ranks = ranks
        self._first = ranks.rank * len(replicas)
        # One replica's values are their own average.
        self._names = tuple(names) if len(replicas) * ranks.size > 1 else ()
        self._moved: set[int] = set()  # the local replicas that have a say
        self._set_aside: dict[int, Arrays] = {}
        self._is_averaged = True

    def use_own(self) -> None:
        if self._is_averaged:
            for index, values in self._set_aside.items():
                self._replicas[index].write(values)
            self._set_aside, self._is_averaged = {}, not self._names

    def note_moved(self, index: int) -> None:
        self._moved.add(index)

    def use_average(self) -> None:
        """Needs every rank, if there has been training since the last call."""
        if self._is_averaged:
            return
        everyones = self.by_replica()
        self._set_aside = {index: everyones[self._first + index] for index in self._moved}
        self._is_averaged = True
        if everyones:
            average = {
                name: np.asarray(np.mean([own[name] for own in everyones.values()], 0, np.float64))
                for name in self._names
            }
            for replica in self._replicas:
                replica.write(average)

    def by_replica(self) -> dict[int, Arrays]:
        """The own values of those that have a say, by their number in the whole job."""
        if not self._names:
            return {}
        local = {
            self._first + index: self._set_aside.get(index)
            or self._replicas[index].read(self._names)
            for index in sorted(self._moved)
        }
        parts = self._ranks.gather(local, "averaging running statistics")
        return {number: values for part in parts for number, values in part.items()}

    def note_written(self, values: Arrays) -> None:
        """`values` have been put on every device, and count as each replica's own."""
        written = {name: values[name].copy() for name in self._names if name in values}
        self._set_aside = {index: own | written for index, own in self._set_aside.items()}
        if len(written) == len(self._names):
            self._moved, self._set_aside, self._is_averaged = set(), {}, True

    def restore(self, everyones: Mapping[int, Arrays]) -> None:
        """Takes back what `by_replica` gave, once their average has been written."""
        for index in range(len(self._replicas)):
            own = everyones.get(self._first + index, {})
            if self._names and own.keys() >= set(self._names):
                self._set_aside[index] = {name: own[name] for name in self._names}
                self._moved.add(index)
