"""Pictures as a program holds them: paths, PIL images and arrays, in any mixture."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from session.base.arrays import Array
from session.data.dataset import Dataset
from session.data.splits import load_pictures
from session.data.stores import EncodedStore, FileStore
from session.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

Picture: TypeAlias = "str | os.PathLike[str] | Image | Array"
Pictures: TypeAlias = "Picture | Iterable[Picture] | Dataset"

_ORIENTATION_TAG = 0x0112
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CHANNELS = (1, 3, 4)


class _GivenStore(EncodedStore):
    """Each is handed on as a file's bytes, so that it is read just as its file would be."""

    def __init__(self, pictures: Sequence["Path | Image | Array"]) -> None:
        self._pictures = pictures
        self.count = len(pictures)

    def name(self, row: int) -> str:
        picture = self._pictures[row]
        return str(picture) if isinstance(picture, Path) else f"picture {row}"

    def encoded(self, row: int) -> bytes:
        import PIL.Image

        picture = self._pictures[row]
        if isinstance(picture, Path):
            return FileStore([picture]).encoded(0)
        image = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture.copy()
        exif, stream = PIL.Image.Exif(), io.BytesIO()
        if not isinstance(picture, np.ndarray):
            exif[_ORIENTATION_TAG] = picture.getexif().get(_ORIENTATION_TAG, 1)
        image.save(
            stream, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=0, exif=exif
        )
        return stream.getvalue()

    def _extent(self, row: int) -> int:
        return len(self.encoded(row))


def as_dataset(pictures: Pictures) -> Dataset:
    """One picture or many, in order. A folder stands for the pictures in it."""
    from PIL.Image import Image

    if isinstance(pictures, Dataset):
        return pictures
    is_one = isinstance(pictures, str | os.PathLike) or not isinstance(pictures, Iterable)
    if isinstance(pictures, np.ndarray) and pictures.dtype.kind not in "UO":
        is_one = pictures.ndim < 3 or (pictures.ndim == 3 and _has_channels(pictures))
    found: list[Path | Image | Array] = []
    for picture in [pictures] if is_one else pictures:  # type: ignore[union-attr]
        if isinstance(picture, str | os.PathLike) and Path(picture).is_dir():
            folder, _ = load_pictures([picture])
            found += (Path(folder.name_of(index)) for index in range(len(folder)))
        elif isinstance(picture, str | os.PathLike):
            found.append(Path(picture))
        elif isinstance(picture, Image):
            picture.load()  # here, and not on two of the loader's threads at once
            found.append(picture)
        else:
            found.append(_channels_last(picture, len(found)))
    if not found:
        raise DataError("Give at least one picture, or a folder of them.")
    return Dataset(_GivenStore(found), None)


def _has_channels(array: Array) -> bool:
    return array.ndim == 3 and (array.shape[2] in _CHANNELS or array.shape[0] in _CHANNELS)


def _channels_last(array: object, number: int) -> Array:
    if not isinstance(array, np.ndarray):
        raise DataError(
            f"picture {number}: has the type {type(array).__name__}. Give a path, a PIL image "
            "or an array."
        )
    if array.dtype != np.uint8 or not (array.size and (array.ndim == 2 or _has_channels(array))):
        raise DataError(
            f"picture {number}: is {array.dtype} of shape {array.shape}. Give uint8 pixels from 0 "
            "to 255, as (H, W), (H, W, C) or (C, H, W)."
        )
    if array.ndim == 3 and array.shape[2] not in _CHANNELS:
        array = array.transpose(1, 2, 0)
    return array[..., 0] if array.shape[2:] == (1,) else array
