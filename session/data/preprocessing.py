"""How pictures become a model's input, and the ready-made ways to vary them in training."""

from typing import Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from session.base.values import Value
from session.data.resample import Interpolation
from session.data.transforms import (
    BlackAndWhite,
    Channels,
    ColorJitter,
    Deviations,
    Flip,
    Fraction,
    Inset,
    Letterbox,
    Levels,
    Means,
    Normalize,
    PadCrop,
    Resize,
    ResizedCrop,
    Size,
    Transform,
)
from session.errors import ConfigError

Fit = Literal["crop", "stretch", "pad"]
Preset = Literal["none", "flip", "shift", "crop", "photo"]
PRESETS: tuple[Preset, ...] = get_args(Preset)


class Preprocessing(Value):
    """What a model expects of its images. It is stored with the weights.

    With `fit="crop"`, a picture is scaled to cover `size / crop_fraction`, and its central `size`
    pixels are kept. "stretch" keeps all of it, and "pad" its proportions too, between bars of the
    mean colour. Then y = (x / 255 - mean) / std, or (x - mean) / std with `raw_pixels`. `mean` and
    `std` have one value, or one for each channel in RGB order; `bgr` reverses the channels last.

    `levels` are the values that become 0 and 255 in a picture of more than 8 bits. Without them,
    such a picture has those of its data set.
    """

    size: Size = Field(kw_only=False)
    channels: PositiveInt = 3
    mean: Means = (0.0,)
    std: Deviations = (1.0,)
    raw_pixels: bool = False
    bgr: bool = False
    crop_fraction: Fraction = 1.0
    interpolation: Interpolation = "bilinear"
    fit: Fit = "crop"
    levels: BlackAndWhite | None = None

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
        return (*_levels(self), _fitting(self), *_finish(self))


def _levels(preprocessing: Preprocessing) -> tuple[Transform, ...]:
    return (Levels(preprocessing.levels),) if preprocessing.levels else ()


def _fitting(preprocessing: Preprocessing) -> Transform:
    size, interpolation = preprocessing.size, preprocessing.interpolation
    if preprocessing.fit == "pad":
        return Letterbox(size, fill=mean_colour(preprocessing), interpolation=interpolation)
    fraction = preprocessing.crop_fraction if preprocessing.fit == "crop" else None
    return Resize(size, crop_fraction=fraction, interpolation=interpolation)


def _finish(preprocessing: Preprocessing) -> tuple[Transform, ...]:
    order = slice(None, None, -1 if preprocessing.bgr else 1)
    mean, std = preprocessing.mean[order], preprocessing.std[order]
    return (
        Channels(preprocessing.channels, bgr=preprocessing.bgr),
        Normalize(mean, std=std, scale=preprocessing.scale),
    )


def mean_colour(preprocessing: Preprocessing) -> tuple[int, ...]:
    """The pixel, from 0 to 255, that the model sees as zero."""
    return tuple(min(max(round(mean / preprocessing.scale), 0), 255) for mean in preprocessing.mean)


def training_transforms(
    preprocessing: Preprocessing, preset: Preset, source_size: tuple[int, int] | None = None
) -> tuple[Transform, ...]:
    """The preset's augmentation, with the preprocessing's size and normalisation.

    `flip` mirrors. `shift` moves by up to an eighth of the side, and suits digits and text. `crop`
    does both. `photo` is a resized crop, a flip and colour jitter. `source_size` is the size that
    the data set's images share, if any. Where `fit` keeps the whole picture, so does every preset:
    it shrinks the picture to move it.
    """
    if preset not in PRESETS:
        raise ConfigError(f"augment: expected one of {', '.join(PRESETS)}; got {preset!r}.")
    whole = preprocessing.fit != "crop"
    steps = _whole(preprocessing, preset) if whole else _cut(preprocessing, preset, source_size)
    colour = (ColorJitter(),) if preset == "photo" else ()
    return (*_levels(preprocessing), *steps, *colour, *_finish(preprocessing))


def _whole(preprocessing: Preprocessing, preset: Preset) -> list[Transform]:
    steps = [_fitting(preprocessing)]
    if preset in ("shift", "crop", "photo"):
        steps.append(Inset(mean_colour(preprocessing)))
    if preset in ("flip", "crop", "photo"):
        steps.append(Flip())
    return steps


def _cut(
    preprocessing: Preprocessing, preset: Preset, source_size: tuple[int, int] | None
) -> list[Transform]:
    size, resize = preprocessing.size, _fitting(preprocessing)
    if preset == "photo":
        return [ResizedCrop(size, interpolation=preprocessing.interpolation), Flip()]
    # Shifting and flipping are done at the smaller of the two sizes, where they cost least.
    small_size = min(source_size or size, size, key=min)
    moves: list[Transform] = []
    if preset in ("shift", "crop"):
        moves.append(PadCrop(max(min(small_size) // 8, 1)))
    if preset in ("flip", "crop"):
        moves.append(Flip())
    return [resize, *moves] if small_size == size else [*moves, resize]
