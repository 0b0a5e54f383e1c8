"""How pictures become a model's input, and the ready-made ways to vary them in training."""

from typing import Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from session.base.values import Value
from session.data.resample import Interpolation
from session.data.transforms import (
    Channels,
    ColorJitter,
    Deviations,
    Flip,
    Fraction,
    Means,
    Normalize,
    PadCrop,
    Resize,
    ResizedCrop,
    Size,
    Transform,
)
from session.errors import ConfigError

Preset = Literal["none", "flip", "shift", "crop", "photo"]
PRESETS: tuple[Preset, ...] = get_args(Preset)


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


def training_transforms(
    preprocessing: Preprocessing, preset: Preset, source_size: tuple[int, int] | None = None
) -> tuple[Transform, ...]:
    """The preset's augmentation, with the preprocessing's size and normalisation.

    `flip` mirrors. `shift` moves by up to an eighth of the side, and suits digits and text. `crop`
    does both. `photo` is a resized crop, a flip and colour jitter. `source_size` is the size that
    the data set's images share, if any.
    """
    if preset not in PRESETS:
        raise ConfigError(f"augment: expected one of {', '.join(PRESETS)}; got {preset!r}.")
    size, (resize, *finish) = preprocessing.size, preprocessing.transforms()
    if preset == "photo":
        crop = ResizedCrop(size, interpolation=preprocessing.interpolation)
        return (crop, Flip(), ColorJitter(), *finish)
    # Shifting and flipping are done at the smaller of the two sizes, where they cost least.
    small_size = min(source_size or size, size, key=min)
    moves: list[Transform] = []
    if preset in ("shift", "crop"):
        moves.append(PadCrop(max(min(small_size) // 8, 1)))
    if preset in ("flip", "crop"):
        moves.append(Flip())
    if small_size == size:
        return (resize, *moves, *finish)
    return (*moves, resize, *finish)
