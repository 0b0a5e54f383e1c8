"""Transformers' two image processors for these families, restated in the zoo's general terms."""

import numpy as np
from pydantic import BaseModel

from zoo.family import Settings

_BILINEAR = 2


class _EfficientNetColours(BaseModel):
    do_rescale: bool = True
    rescale_offset: bool = False
    do_normalize: bool = True
    include_top: bool = True
    image_mean: tuple[float, ...] | float = 0.5
    image_std: tuple[float, ...] | float = 0.5


def mobilenet_v2(stored: Settings) -> Settings:
    return {"size": 256, "crop_size": 224, "resample": _BILINEAR, **stored, "crop_pct": 1.0}


def efficientnet(stored: Settings) -> Settings:
    """It may take 1 off the scaled pixels, and `include_top` divides by the deviation again."""
    colours = _EfficientNetColours.model_validate(stored)
    mean = np.atleast_1d(colours.image_mean) * colours.do_normalize
    deviation = np.atleast_1d(colours.image_std) ** (colours.do_normalize + colours.include_top)
    return {
        "size": 346,
        "crop_size": 289,
        "do_center_crop": False,
        **stored,
        "crop_pct": 1.0,
        "do_normalize": True,
        "image_mean": (mean + (colours.do_rescale and colours.rescale_offset)).tolist(),
        "image_std": deviation.tolist(),
    }
