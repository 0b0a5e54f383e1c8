"""What the names of files and folders say: the part that they hold, or that they are no class."""

import re
from collections.abc import Iterable

from session.data.dataset import PART_WORDS, TRAIN_WORDS, VAL_WORDS

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]")
_JOINED = re.compile(rf"({'|'.join(PART_WORDS)})(sets?|data|images?|imgs?|labels?|list|val)")
_TRAIN_WORD = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_PICTURE_WORDS = {
    *("image", "images", "img", "imgs", "pictures", "pics", "photos", "jpeg", "jpg", "png"),
    *("data", "dataset", "files", "fold", "masks", "unlabeled", "unlabelled"),
}
# These may begin the names of classes too, as in part_1 and part_2 of a machine.
_BATCH_WORDS = {"part", "batch", "set", "split", "chunk", "shard", "cv"}
_PLACE = re.compile(r"(site|hospital|clinic|centre|center|lab)[\W_]*(\d+|[a-z])", re.IGNORECASE)


def words_of(name: str) -> list[str]:
    """trainLabels, train_labels and trainlabels have the same two."""
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        joined = _JOINED.fullmatch(word)
        words += joined.groups() if joined else [word]
    return words


def part_of(name: str) -> str | None:
    """The name's first word for a part: "train", or one of `VAL_WORDS`."""
    word = next((word for word in words_of(name) if word in PART_WORDS), None)
    return "train" if word in TRAIN_WORDS else word


def is_test(name: str) -> bool:
    return part_of(name) in ("test", "testing")


def is_no_class(name: str) -> bool:
    """Whether a folder's name only says how pictures are filed: test, fold_2, images_part_1."""
    words = words_of(name)
    others = [w for w in words if not w.isdigit() and w not in {*_BATCH_WORDS, *PART_WORDS}]
    if not others:
        return part_of(name) is not None
    is_one_of_several = part_of(name) or (words[-1].isdigit() and _BATCH_WORDS.intersection(words))
    return _PICTURE_WORDS.issuperset(others[-1:] if is_one_of_several else others)


def is_batch(name: str) -> bool:
    """Whether a folder is named as one of several lots: fold_0, Batch 2."""
    words = words_of(name)
    return is_no_class(name) or not {*_BATCH_WORDS, "fold"}.isdisjoint(words[-2:-1])


def is_place(name: str) -> bool:
    """Whether a folder is named as one of several places: siteA or Hospital 2, not black_lab."""
    return _PLACE.fullmatch(name) is not None


def partner_of(name: str, others: Iterable[str], *, exactly: bool) -> str | None:
    """The name among `others` that has "val" or the like where `name` has "train".

    Unless `exactly`, words that say nothing may differ too, as in train_images and val.
    """
    by_lower_case = {other.lower(): other for other in others if other != name}
    for word in VAL_WORDS:
        if (wanted := _TRAIN_WORD.sub(word, name).lower()) in by_lower_case:
            return by_lower_case[wanted]
    if exactly or part_of(name) != "train":
        return None
    alike = [other for other in by_lower_case.values() if _gist(other) == _gist(name)]
    for word in VAL_WORDS:
        found = [other for other in alike if part_of(other) == word]
        if len(found) == 1:
            return found[0]
    return None


def _gist(name: str) -> set[str]:
    return set(words_of(name)) - {*PART_WORDS, *_PICTURE_WORDS, "set", "labels"}
