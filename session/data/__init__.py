"""Data sets, the transforms for their images, and the loader that makes batches of them."""

from session.data.arrays import from_arrays
from session.data.dataset import Dataset
from session.data.loader import Loader
from session.data.packed import save_records
from session.data.preprocessing import Preprocessing
from session.data.splits import load
from session.data.transforms import (
    CenterCrop,
    ColorJitter,
    Flip,
    Normalize,
    PadCrop,
    Resize,
    ResizedCrop,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Dataset",
    "Flip",
    "Loader",
    "Normalize",
    "PadCrop",
    "Preprocessing",
    "Resize",
    "ResizedCrop",
    "from_arrays",
    "load",
    "save_records",
]
