"""Batches that a device makes from bytes: from its own copy of a data set, or from those sent."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray


@dataclass(frozen=True, eq=False)
class Stock:
    """Images (N, C, H, W) in bytes that never change. A device keeps its copy while this lives."""

    images: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Gather:
    """x[n, c, i, j] = images[samples[n], sources[c], rows[n, i], columns[n, j]] * gain - offset.

    A row or column of -1 gives a pixel of 0. `gains` and `offsets` have a value for each channel.
    To NumPy it looks like the batch itself.
    """

    stock: Stock
    samples: NDArray[np.int64]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    sources: NDArray[np.int64]
    gains: NDArray[np.float32]
    offsets: NDArray[np.float32]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), len(self.sources), self.rows.shape[1], self.columns.shape[1]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, part: slice) -> Self:
        """Some of the batch's samples."""
        return replace(
            self, samples=self.samples[part], rows=self.rows[part], columns=self.columns[part]
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        rows, columns = self.rows[:, None, :, None], self.columns[:, None, None, :]
        maps = self.samples[:, None, None, None], self.sources[:, None, None]
        pixels = self.stock.images[*maps, rows, columns] * ((rows >= 0) & (columns >= 0))
        return np.asarray(pixels * self.gains[:, None, None] - self.offsets[:, None, None], dtype)


@dataclass(frozen=True, eq=False)
class Pixels:
    """x = images * gain - offset, with a gain and an offset for each channel of (N, C, H, W).

    The bytes are a quarter of the batch's size. To NumPy it looks like the batch itself.
    """

    images: NDArray[np.uint8]
    gains: NDArray[np.float32]
    offsets: NDArray[np.float32]

    @classmethod
    def as_they_are(cls, images: NDArray[np.uint8]) -> Self:
        channels = images.shape[1]
        return cls(images, np.ones(channels, np.float32), np.zeros(channels, np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, part: slice | NDArray[np.int64]) -> Self:
        """Some of the batch's samples."""
        return replace(self, images=self.images[part])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        scaled = self.images * self.gains[:, None, None]
        return np.asarray(scaled - self.offsets[:, None, None], dtype)
