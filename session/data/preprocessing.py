"""How pictures become a model's input."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from session.base.values import Value
from session.data.resample import Interpolation
from session.data.transforms import (
    Channels,
    Deviations,
    Fraction,
    Means,
    Normalize,
    Resize,
    Size,
    Transform,
)


class Preprocessing(Value):
    """What a model expects of its images. It is stored with the weights.

    A picture is scaled to cover `size / crop_fraction`, and its central `size` pixels are kept.
    Then y = (x / 255 - mean) / std, or (x - mean) / std with `raw_pixels`. `mean` and `std` have
    one value, or one for each channel in RGB order; `bgr` reverses the channels last.
    """

    size: Size = Field(kw_only=False)
    channels: PositiveInt = 3
    mean: Means = (0.0,)
    std: Deviations = (1.0,)
    raw_pixels: bool = False
    bgr: bool = False
    crop_fraction: Fraction = 1.0
    interpolation: Interpolation = "bilinear"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise ValueError(f"{name} has {len(values)} values for {self.channels} channels")
        return self

    @property
    def scale(self) -> float:
        """What pixels from 0 to 255 are multiplied by before `mean` and `std` apply."""
        return 1.0 if self.raw_pixels else 1 / 255

    def transforms(self) -> tuple[Transform, ...]:
        """The pipeline that validation and prediction share. It has nothing random."""
        order = slice(None, None, -1 if self.bgr else 1)
        return (
            Resize(self.size, crop_fraction=self.crop_fraction, interpolation=self.interpolation),
            Channels(self.channels, bgr=self.bgr),
            Normalize(self.mean[order], std=self.std[order], scale=self.scale),
        )
