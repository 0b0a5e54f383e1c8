"""Features in place of pictures, with stand-ins for the classes and tags that the data lacks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.training.job import Job
from session.base.arrays import Array, Batch
from session.base.records import record
from session.callbacks import Callback, Progress
from session.data.draws import Purpose, permutation
from session.runtime.batches import CachedBatch

# A class's own pictures vary in ways that another's do not, so stand-ins are spread wider.
_SPREAD = 2.0
_LEAN = 1 / 3


@record
class Samples:
    """The rows of `table`, and then the stand-ins: other rows, moved to an absent class's mean.

    Attributes:
        means: Those of all classes. Only stand-ins need them.
    """

    table: Array
    labels: Array
    means: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, indices: Array) -> Array:
        count = len(self.table)
        sources = indices % count
        rows = self.table[sources]
        if self.means is not None and (is_made_up := indices >= count).any():
            offsets = rows[is_made_up] - self.means[self.labels[sources[is_made_up]]]
            rows[is_made_up] = self.means[self.labels[indices[is_made_up]]] + _SPREAD * offsets
        return np.asarray(rows)

    def rows_towards(self, indices: Array, is_added: Array) -> Array:
        """With every other stand-in moved part of the way to the nearest new class.

        That class would otherwise reach halfway to an absent one, and take its less typical
        pictures. The stand-ins that stay keep the old classes apart as they were.
        """
        rows, means = self.rows(indices), self.means
        if means is not None and len(added := means[is_added & ~np.isnan(means[:, 0])]):
            nearest = (means @ added.T - np.square(added).sum(axis=1) / 2).argmax(axis=1)
            moved = np.flatnonzero(indices >= len(self.table))[::2]
            rows[moved] += _LEAN * (added[nearest] - means)[self.labels[indices[moved]]]
        return rows


class Batches:
    """Samples for `fit` and `evaluate`, which enter the network at its head."""

    def __init__(self, samples: Samples, job: Job) -> None:
        self._samples, self._job = samples, job
        self._order = np.arange(len(samples))

    def __len__(self) -> int:
        return -(-len(self._samples) // self._job.recipe.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        job, size = self._job, self._job.recipe.batch_size
        for start in range(0, len(self._order), size):
            indices = self._order[start : start + size]
            rows = self._samples.rows(indices).reshape(-1, *job.embedding_shape)
            labels = {job.val.names[1]: self._samples.labels[indices]}
            yield CachedBatch({job.embedding.name: rows}, labels)


class Rehearsal(Batches, Callback):
    """The training samples, in a new order for each epoch.

    `absent` is what they were made from, which a checkpoint holds, as the head moves on.
    """

    def __init__(self, samples: Samples, job: Job, absent: Array | None) -> None:
        super().__init__(samples, job)
        self._absent = absent

    def on_epoch_begin(self, progress: Progress) -> None:
        key = (Purpose.ORDER, self._job.experiment.seed, progress.epoch - 1)
        self._order = permutation(key, len(self._samples))

    def get_state(self) -> dict[str, Any]:
        return {"absent": self._absent}
