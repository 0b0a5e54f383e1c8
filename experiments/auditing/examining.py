"""From the features of both parts to an audit."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial

import numpy as np

from experiments.auditing.copies import Copies
from experiments.auditing.findings import NOUNS, Audit, Finding, Pictures
from experiments.auditing.labels import doubts
from experiments.auditing.neighbours import NEIGHBOURS, nearest
from experiments.auditing.pixels import blanks, miniature_of, survey
from experiments.probing.heads import Head, fit_head
from experiments.probing.ridge import Ridge, standardiser
from session.base.arrays import Array
from session.data import Dataset
from session.data.survey import size_at
from zoo.backbones import Backbone

_SKETCH_VALUES, _NARROWEST_SKETCH, _WIDEST_SKETCH = 1 << 24, 256, 768
_ROWS_AT_ONCE = 2048
_MINIATURES_KEPT = 1 << 14  # 200 MB
_FENCE = 1.5  # Tukey's, in interquartile ranges over the upper quartile
_LEAST_ISOLATION = 1.1  # times the usual distance


class Examiner:
    """Takes the features of the training part and then of the validation part, a lot at a time.

    Of many pictures it keeps only sketches: random projections, which keep distances nearly as they
    are. `count` is about how many pictures will come.
    """

    def __init__(self, backbone: Backbone, count: int) -> None:
        self._levels = backbone.preprocessing.levels
        # The later blocks say what a picture shows. The earlier ones also see blur and grain.
        self._widths = backbone.averages[len(backbone.averages) // 2 :]
        self._columns = slice(sum(backbone.averages) - sum(self._widths), sum(backbone.averages))
        self._projection = _projection(sum(self._widths), count)
        self._standard: tuple[Array, Array] | None = None
        self._judge: tuple[Head, Dataset]
        self._sketches: list[Array] = []
        self._doubts: list[Finding] = []

    def see_training(self, features: Array, lot: Dataset, ridges: tuple[Ridge, ...]) -> None:
        """`ridges` are fitted to this lot. Those of the first also judge the validation part."""
        head = fit_head([ridges], lot)
        if self._standard is None:
            self._standard = standardiser(features[:, self._columns], self._widths)
            self._judge = head, lot
        self._see(features, lot, head.held_out(), lot)

    def see_validation(self, features: Array, lot: Dataset) -> None:
        head, train = self._judge
        predicted = head.predict([ridge.outputs(features) for ridge in head.members])
        self._see(features, lot, predicted, train)

    def audit(self, pictures: Pictures, has_time: Callable[[], bool] = lambda: True) -> Audit:
        """`pictures` are those that it has seen, in that order. Only looking at pixels can stop."""
        neighbours = nearest(np.concatenate(self._sketches))
        self._sketches.clear()
        miniature = lru_cache(_MINIATURES_KEPT)(partial(miniature_of, pictures, self._levels))
        # Features find a copy that is cropped, and outlines one that is blurred.
        copies = Copies(miniature)
        is_whole = copies.seek(neighbours, has_time)
        seen = survey(len(pictures), miniature, has_time) if is_whole else None
        is_whole = seen is not None and copies.seek(nearest(seen.outlines), has_time)

        empty = {f.index: f for f in blanks(pictures, seen.contrasts)} if seen else {}
        findings = [*self._doubts, *_outliers(neighbours.reach)]
        findings += _spare_copies(pictures, copies, {doubt.index for doubt in self._doubts})
        # A nearly flat picture may be a sound one, of the sea say, in the wrong class or set.
        findings = [
            f
            for f in findings
            if f.index not in empty or (f.original is None and empty[f.index].score < 1)
        ]
        findings += empty.values()
        findings.sort(key=lambda f: (list(NOUNS).index(f.problem), -f.score, f.index))
        is_copied = np.zeros(len(pictures), np.bool_)
        for group in copies.groups():
            is_copied[group] = min(group) < len(pictures.train)
        return Audit(pictures, findings, is_copied[len(pictures.train) :], is_whole)

    def _see(self, features: Array, lot: Dataset, predicted: Array, train: Dataset) -> None:
        assert self._standard is not None
        (mean, scale), first = self._standard, sum(map(len, self._sketches))
        for index, score, detail in doubts(lot, predicted, train):
            self._doubts.append(Finding(first + index, "label", score, detail))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = (features[start : start + _ROWS_AT_ONCE, self._columns] - mean) * scale
            self._sketches.append(rows if self._projection is None else rows @ self._projection)


def _projection(features: int, count: int) -> Array | None:
    """None where whole rows fit, as a sketch's small errors can hide a stranger near the fence."""
    if features * count <= _SKETCH_VALUES:
        return None
    width = min(max(_SKETCH_VALUES // count, _NARROWEST_SKETCH), _WIDEST_SKETCH)
    draws = np.random.default_rng(0).standard_normal((features, width), np.float32)
    return draws / math.sqrt(width)


def _outliers(reach: Array) -> Iterator[Finding]:
    """On a scale of logarithms, as distances have a long upper tail even among sound pictures."""
    if np.count_nonzero(reach) <= 2 * NEIGHBOURS:
        return
    lower, usual, upper = np.quantile(reach[reach > 0], [0.25, 0.5, 0.75]).tolist()
    fence = max(upper * (upper / lower) ** _FENCE, _LEAST_ISOLATION * usual)
    for index in np.flatnonzero(reach > fence).tolist():
        distance = float(reach[index])
        detail = f"{distance / usual:.1f} times as far from its neighbours as most pictures are"
        yield Finding(index, "outlier", 1 - fence / (2 * distance), detail)


def _spare_copies(
    pictures: Pictures, copies: Copies, doubted: Collection[int]
) -> Iterator[Finding]:
    """All of each group but one, so that leaving them out loses no picture."""
    names = pictures.names()

    def is_validation(index: int) -> bool:
        return index >= len(pictures.train) and not pictures.is_held_out

    def preference(index: int) -> tuple[bool, bool, int, int, str]:
        """A copy's name is often its original's with something added."""
        area, name = math.prod(size_at(*pictures.locate(index))), names[index]
        return is_validation(index), index in doubted, -area, len(name), name

    for group in copies.groups():
        original, *others = sorted(group, key=preference)
        for index in others:
            detail = f"a copy of {names[original]}"
            if (label := pictures.label_text(original)) != pictures.label_text(index):
                detail += f", which is labelled {label}"
            is_leak = is_validation(index) and not is_validation(original)
            score = copies.likeness[index]
            yield Finding(index, "leak" if is_leak else "duplicate", score, detail, original)
