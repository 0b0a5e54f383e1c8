"""The worst mistakes, in a form that all tasks share."""

from collections.abc import Mapping, Sequence

import numpy as np

from experiments.report.markup import Markup
from experiments.report.pictures import card, file_name, gallery, thumbnail_of
from session.base.arrays import Array
from session.base.records import record
from session.data import Dataset

_MOST_MISTAKES = 21


@record
class Mistake:
    """A validation picture that the model got wrong.

    Attributes:
        direction: A factor for some of the outputs. Their sum is what to look for in the picture.
        sought: The part of the verdict that this sum stands for.
    """

    index: int
    truth: str
    verdict: str
    direction: Mapping[int, int]
    sought: str


def worst_of(wrong: Array, badness: Array) -> list[int]:
    """As many of the indices in `wrong` as a page shows, worst first."""
    return list(map(int, wrong[np.argsort(-badness[wrong], kind="stable")[:_MOST_MISTAKES]]))


def mistake_gallery(title: str, caption: str, val: Dataset, worst: Sequence[Mistake]) -> Markup:
    cards = (
        card([thumbnail_of(val, m.index, m.truth)], m.truth, m.verdict, file_name(val, m.index))
        for m in worst
    )
    return gallery(title, caption, cards)
