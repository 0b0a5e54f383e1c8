"""What the head reads for each picture, worked out once and held in a temporary file."""

import math
from collections.abc import Callable, Iterator
from tempfile import TemporaryFile

import numpy as np

from experiments.probing.features import Extractor
from experiments.probing.ridge import floored
from experiments.settings.resolving import contexts
from experiments.training.job import Job
from session.base.arrays import Array
from session.config import FrozenDtype
from session.data import Dataset, Loader
from session.data.dataset import fair_order
from zoo.backbones import backbones_in

_ROWS_AT_ONCE = 128
_ROWS_FOR_A_NORM = 3000


class Embedder:
    """The backbones of an automatic model go through the cache of features, as they did then.

    Attributes:
        norm: The parameters of that model's fixed norm, by name. Other models have none.
    """

    def __init__(self, job: Job, advance: Callable[[int], None]) -> None:
        self._job, self._advance = job, advance
        node, arrays = job.embedding, job.network.arrays
        self._backbones = backbones_in(node, arrays, job.preprocessing)
        self._width = math.prod(job.embedding_shape)
        self.norm = {x.name: arrays[x.name] for x in node.inputs[1:]} if self._backbones else {}

    def table(
        self, pictures: Dataset, frozen_dtype: FrozenDtype, *, refits_norm: bool = False
    ) -> Array:
        """A row for each picture. With `refits_norm`, they first set the norm's scale and shift."""
        with TemporaryFile() as file:  # the mapping outlives it
            table = np.asarray(np.memmap(file, np.float32, "w+", 0, (len(pictures), self._width)))
        done = 0
        for rows in self._pooled(pictures, frozen_dtype) if self.norm else self._read(pictures):
            table[done : done + len(rows)] = rows
            done += len(rows)
            self._advance(len(rows))
        if refits_norm:
            self._refit_norm(table[fair_order(pictures)[:_ROWS_FOR_A_NORM]])
        for start in range(0, len(table), _ROWS_AT_ONCE) if self.norm else ():
            part = slice(start, start + _ROWS_AT_ONCE)
            table[part] = self._normalised(table[part])
        return table

    def _read(self, pictures: Dataset) -> Iterator[Array]:
        job, names = self._job, self._job.val.names
        transforms, size = job.preprocessing.transforms(), job.recipe.batch_size
        for batch in Loader(pictures, size, transforms=transforms, names=names, cache_bytes=0):
            (rows,) = job.session.forward_only({names[0]: batch[names[0]]}, [job.embedding.name])
            yield rows.reshape(len(rows), -1)

    def _pooled(self, pictures: Dataset, frozen_dtype: FrozenDtype) -> Iterator[Array]:
        context = contexts(self._job.experiment.context)
        extractors = [
            Extractor(backbone, context=context, frozen_dtype=frozen_dtype)
            for backbone in self._backbones
        ]
        for start in range(0, len(pictures), _ROWS_AT_ONCE):
            part = pictures.subset(np.arange(start, min(start + _ROWS_AT_ONCE, len(pictures))))
            yield np.hstack([extractor.features(part) for extractor in extractors])

    def _normalised(self, rows: Array) -> Array:
        gamma, beta, mean, variance = self.norm.values()
        eps = vars(self._job.embedding.op)["eps"]
        return np.asarray((rows - mean) * (gamma / np.sqrt(variance + eps)) + beta)

    def _refit_norm(self, sample: Array) -> None:
        rows = self._normalised(sample)
        deviation = floored(rows.std(axis=0))
        gamma, beta = list(self.norm)[:2]
        self.norm[gamma] = self.norm[gamma] / deviation
        self.norm[beta] = (self.norm[beta] - rows.mean(axis=0)) / deviation
