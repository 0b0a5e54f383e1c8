"""Pictures on a page: thumbnails that are part of the file, on cards, in a gallery."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np
from PIL import Image

from experiments.report.markup import Markup, section, tag
from session.base.arrays import Array
from session.data import Dataset
from session.data.survey import preview

_SIDE = 160


def gallery(title: str, caption: str, cards: Iterable[Markup], *, of_pairs: bool = False) -> Markup:
    kind = "gallery of-pairs" if of_pairs else "gallery"
    return section(title, caption, tag("div", *cards, class_=kind))


def card(images: Sequence[Markup], heading: str, text: str, name: str) -> Markup:
    """Thumbnails side by side, over what is said of them."""
    caption = tag("figcaption", tag("b", heading), tag("span", text), tag("small", name))
    return tag("figure", tag("div", *images), caption)


def file_name(dataset: Dataset, index: int) -> str:
    return PurePath(dataset.name_of(index)).name


def thumbnail_of(dataset: Dataset, index: int, description: str) -> Markup:
    return thumbnail(preview(dataset, index, 2 * _SIDE), description)


def thumbnail(image: Array, description: str) -> Markup:
    """`image` is (C, H, W), from 0 to 255."""
    picture = Image.fromarray(as_rgb(image).clip(0, 255).astype(np.uint8).transpose(1, 2, 0))
    picture.thumbnail((_SIDE, _SIDE))
    kind = "png" if max(picture.size) <= 64 else "jpeg"  # enlarged, JPEG's blocks would show
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85)
    source = f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return tag("img", src=source, alt=description)


def as_rgb(image: Array) -> Array:
    return image[:3] if len(image) >= 3 else image[[0, 0, 0]]
