"""What the readers of data sets share: their result, and the names that people give to splits."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from session.data.dataset import Dataset

TRAIN_WORDS = ("train", "training")
# In order of preference: a test part is used only where there is no validation part.
VAL_WORDS = ("val", "valid", "validation", "dev", "eval", "test", "testing")
PART_WORDS = (*TRAIN_WORDS, *VAL_WORDS)
_TRAIN_WORD = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


class Parts(NamedTuple):
    """A source as it is stored. Each part still has its own list of classes."""

    train: Dataset
    val: Dataset | None = None


@dataclass
class Reading:
    """One reading of a source: its options, and what the user should be told of it."""

    skip_bad: bool = False
    notes: list[str] = field(default_factory=list)


def names_training(name: str) -> bool:
    """Whether "train" is a word of the name, as in cifar10_train.rec."""
    return _TRAIN_WORD.search(name) is not None


def partner_of(name: str, others: list[str]) -> str | None:
    """The name among `others` that has "val" or the like where `name` has "train"."""
    if not names_training(name):
        return None
    by_lower_case = {other.lower(): other for other in others}
    wanted = (_TRAIN_WORD.sub(word, name).lower() for word in VAL_WORDS)
    return next((by_lower_case[other] for other in wanted if other in by_lower_case), None)
