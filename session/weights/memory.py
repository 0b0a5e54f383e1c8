"""What a model keeps of its training pictures, in terms of the features that its head reads."""

import base64
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from session.base.arrays import Array
from session.base.values import Value

_LARGEST = float(np.finfo(np.float16).max)


class Table(Value):
    """A matrix that fits in JSON: `values` is the Base64 of its rows, as little-endian float16."""

    shape: tuple[PositiveInt, PositiveInt]
    values: str = Field(repr=False)

    @classmethod
    def of(cls, rows: Array) -> Self:
        content = rows.clip(-_LARGEST, _LARGEST).astype("<f2").tobytes()
        return cls(shape=rows.shape, values=base64.b64encode(content).decode())

    def rows(self) -> Array:
        content = base64.b64decode(self.values, validate=True)
        return np.frombuffer(content, "<f2").reshape(self.shape).astype(np.float32)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(base64.b64decode(self.values, validate=True)) != 2 * self.shape[0] * self.shape[1]:
            raise ValueError(f"the values do not fill the shape {self.shape}")
        return self


class Familiar(Value):
    """Short forms of some training pictures' features, and the novelty that few others exceed."""

    sketches: Table
    limit: NonNegativeFloat


class Memory(Value):
    """It holds only while the layers below the head stay as they are.

    Attributes:
        class_means: The mean features of each class, or NaN for one that had no pictures.
    """

    class_means: Table | None = None
    familiar: Familiar | None = None

    def for_classes(self, order: Sequence[int]) -> Self:
        """With its classes in that order. The number after the last stands for a new one."""
        if self.class_means is None:
            return self
        rows = np.pad(self.class_means.rows(), ((0, 1), (0, 0)), constant_values=np.nan)
        return self.model_copy(update={"class_means": Table.of(rows[list(order)])})
