"""One pass of a backbone over pictures, which skips those whose features are on disk."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from experiments.probing.cache import FeatureCache
from experiments.settings.resolving import input_shape
from session import Config, Session, init
from session.base.arrays import Array
from session.base.records import record
from session.config import FrozenDtype
from session.data import Dataset, Loader
from session.data.dataset import storage_of
from session.data.stores import ArrayStore
from session.errors import WeightsError
from session.models.model import core_of
from session.models.session import load_arrays
from session.parallel import ranks
from session.runtime.frozen_dtype import resolve_frozen_dtype
from session.training.resident import in_bytes, is_on_gpu
from zoo.backbones import Backbone
from zoo.family import INPUT

BATCH_SIZE = 4  # as fast as more on a CPU
_MOST_AT_ONCE, _MOST_VALUES_AT_ONCE = 16, 16 * 3 * 224 * 224
_MOST_IN_FLOAT32 = 2000
_KEYS_A_LOOK = 256
_BATCHES_A_WRITE = 32
_PICTURES_TIMED = 32


@record
class Pass:
    """How far a pass has come.

    Attributes:
        done: The pictures that have their features, out of `total`.
        pace: The seconds that a picture takes, once that is known.
        setup_seconds: What this batch spent on compiling.
    """

    done: int
    total: int
    pace: float | None
    setup_seconds: float


def table_dtype(count: int) -> type[np.floating]:
    """For so many training pictures' features. float16 saves room, but NumPy is slow in it."""
    return np.float16 if count > _MOST_IN_FLOAT32 else np.float32


class Extractor:
    """Gives a backbone's features. A picture's depend neither on the others nor on the cache."""

    def __init__(
        self,
        backbone: Backbone,
        *,
        context: str | tuple[str, ...] = "auto",
        frozen_dtype: FrozenDtype = "float32",
        batch_size: int | None = None,
    ) -> None:
        self._backbone = backbone
        # Kernels are chosen by the batch's size, so a short batch is filled up.
        self._batch_size = batch_size or BATCH_SIZE * ranks().size
        config = Config(
            data={INPUT: (self._batch_size, *input_shape(backbone.preprocessing))},
            initializers={"*": init.Constant(0)},
            context=context,
            frozen_dtype=frozen_dtype,
        )
        self.frozen_dtype = resolve_frozen_dtype(config)
        self._config = config.model_copy(update={"frozen_dtype": self.frozen_dtype})
        arithmetic = f"{context} {self.frozen_dtype} {self._batch_size / ranks().size}"
        self._digest = hashlib.sha256(backbone.identity + arithmetic.encode())
        self._cache = FeatureCache()
        is_alone = isinstance(context, str) and ranks().size == 1
        self._may_resize = is_alone and batch_size is None and self.frozen_dtype != "float32"

    def features(
        self,
        pictures: Dataset,
        dtype: type[np.floating] = np.float32,
        goes_on: Callable[[Pass], bool] = lambda _: True,
    ) -> Array:
        """A row for each picture; or for the first ones, if `goes_on` says no after a batch."""
        table = np.empty((len(pictures), self._backbone.width), dtype)
        keys: list[bytes] = []
        missing = self._missing(pictures, table, keys)
        computed, seconds, setup = 0, 0.0, 0.0
        while group := list(islice(missing, _BATCHES_A_WRITE * self._batch_size)):
            fresh: dict[bytes, bytes] = {}
            began = time.monotonic()
            size = self._batch_size if computed else self._first_size(len(group))
            try:
                for indices, rows in self._batches(pictures, group, size):
                    table[indices] = rows
                    fresh |= {keys[i]: row.tobytes() for i, row in zip(indices, rows, strict=True)}
                    group = group[len(indices) :]
                    began, lap = (now := time.monotonic()), now - began
                    setup, seconds = (0.0, seconds + lap) if computed else (lap, 0.0)
                    timed, computed = computed, computed + size
                    done = group[0] if group else indices[-1] + 1
                    pace = seconds / timed if timed >= _PICTURES_TIMED else None
                    if not goes_on(Pass(done, len(pictures), pace, setup)):
                        return table[:done]
            finally:
                if ranks().rank == 0:
                    self._cache.put(fresh)
        return table

    def _missing(self, pictures: Dataset, table: Array, keys: list[bytes]) -> Iterator[int]:
        """Fills in `keys`, and the rows that the cache has, as it comes to them."""
        for start in range(0, len(pictures), _KEYS_A_LOOK):
            indices = range(start, min(start + _KEYS_A_LOOK, len(pictures)))
            keys += (self._key(pictures, index) for index in indices)
            found = ranks().on_first(partial(self._cache.get, keys[start:]), "reading features")
            for index in indices:
                if (row := found.get(keys[index])) is None:
                    yield index
                else:
                    table[index] = np.frombuffer(row, np.float32)

    def _key(self, pictures: Dataset, index: int) -> bytes:
        store, rows = storage_of(pictures)
        digest = self._digest.copy()
        if isinstance(store, ArrayStore):
            image = store.image(rows[index])
            digest.update(f"{image.shape} {image.dtype}".encode() + image.tobytes())
        else:
            digest.update(store.encoded(rows[index]))
        return digest.digest()

    def _first_size(self, count: int) -> int:
        """A few added pictures are one batch, with nothing to fill up, where that changes no bit.

        A CPU's narrow kernels are the same for all batches of two or more.
        """
        values = count * math.prod(input_shape(self._backbone.preprocessing))
        is_few = count <= _MOST_AT_ONCE and values <= _MOST_VALUES_AT_ONCE
        if is_few and self._may_resize and not is_on_gpu(core_of(self._session)):
            return max(count, 2)
        return self._batch_size

    def _batches(
        self, pictures: Dataset, group: Sequence[int], size: int
    ) -> Iterator[tuple[list[int], Array]]:
        transforms = self._backbone.preprocessing.transforms()
        names = INPUT, "label"
        chosen = pictures.subset(group)
        loader = Loader(chosen, size, transforms=transforms, names=names, cache_bytes=0)
        loader = in_bytes(loader) if is_on_gpu(core_of(self._session)) else loader
        for start, batch in zip(range(0, len(group), size), loader, strict=True):
            images = batch[INPUT]
            filled = images if len(images) == size else images[np.arange(size) % len(images)]
            rows = self._session.forward_only({INPUT: filled})[0][: len(images)]
            if not (is_sound := (np.abs(rows) < np.finfo(np.float16).max).all(axis=1)).all():
                raise WeightsError(
                    f"{chosen.name_of(start + int(is_sound.argmin()))}: {self._backbone.title} "
                    "gives features for it that are NaN or huge. Check the picture's values, and "
                    "set their scale with --levels."
                )
            yield list(group[start : start + size]), rows

    @cached_property
    def _session(self) -> Session:
        session = Session(self._backbone.graph.outputs, self._config)
        load_arrays(session, self._backbone.arrays, source=self._backbone.title)
        return session
