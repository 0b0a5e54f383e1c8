"""Every picture in miniature, and those that show nothing."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from experiments.auditing.findings import Finding, Pictures
from experiments.auditing.matching import OUTLINE_WIDTH, SIDE, Miniature, outline
from experiments.report.pictures import as_rgb
from session.base.arrays import Array
from session.base.records import record
from session.data.levels import Range, to_bytes
from session.data.survey import preview

_FLAT = 16  # levels out of 255, from the darkest pixel to the brightest
_SHARE_OF_USUAL = 1 / 8
_FEWEST_PEERS = 5


@record
class Survey:
    """For each picture: its `outline`, and the span of its values in the liveliest channel."""

    outlines: Array
    contrasts: Array


def miniature_of(pictures: Pictures, levels: Range | None, index: int) -> Miniature:
    # Twice the size, as shrinking by a whole factor leaves the last row and column out of place.
    image = as_rgb(preview(*pictures.locate(index), 2 * SIDE))
    if image.dtype != np.uint8:
        image = to_bytes(image, levels or (0, 255))
    picture = Image.fromarray(image.transpose(1, 2, 0))
    small = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return Miniature(np.ascontiguousarray(small.transpose(2, 0, 1)), min(picture.size))


def survey(
    count: int, miniature: Callable[[int], Miniature], has_time: Callable[[], bool]
) -> Survey | None:
    """None if time runs out."""
    found = Survey(np.empty((count, OUTLINE_WIDTH), np.float32), np.empty(count, np.float32))
    for index in range(count):
        if not has_time():
            return None
        small = miniature(index)
        found.outlines[index] = outline(small)
        found.contrasts[index] = np.ptp(small.pixels.reshape(3, -1), axis=1).max()
    return found


def blanks(pictures: Pictures, contrasts: Array) -> Iterator[Finding]:
    """Flat pictures, unless their label's pictures are often so, as open sea and clear sky are."""
    labels = np.concatenate([pictures.train.labels, pictures.val.labels])
    kinds = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    is_flat = contrasts < _FLAT
    for kind in np.unique(kinds[is_flat]):
        is_peer = kinds == kind
        usual = np.median(contrasts[is_peer] if is_peer.sum() >= _FEWEST_PEERS else contrasts)
        is_blank = is_peer & is_flat & (contrasts <= _SHARE_OF_USUAL * usual)
        for index in np.flatnonzero(is_blank).tolist():
            span = float(contrasts[index])
            detail = f"its pixels differ by {span:.0f} of 255 levels" if span else "one colour"
            yield Finding(index, "blank", 1 - span / (2 * _FLAT), detail)
