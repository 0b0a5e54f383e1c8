"""The parts of the report on what a user can trade: precision for recall, and work for accuracy."""

from collections.abc import Iterator, Sequence

import numpy as np

from experiments.report.charts import Across, Line, chart
from experiments.report.markup import Markup, section, table, tag
from experiments.training.recording import Validation
from session.base.arrays import Array
from session.data import Dataset
from session.metrics.columns import average_precision

_CHARTED_THRESHOLDS = np.arange(1, 50) / 50
_LISTED_THRESHOLDS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
_MOST_TAG_CHARTS = 24
_CHARTED_PERCENTS = range(51)
_LISTED_PERCENTS = (0, 5, 10, 20, 50)
_DIGITS = 4


def by_threshold(val: Dataset, best: Validation) -> Markup:
    """For tags, and for the rarer of two classes."""
    title = "Precision and recall by threshold"
    advice = "A higher threshold gives fewer false alarms, and misses more."
    if val.task == "tags":
        parts = _precision_and_recall("All tags together", best.guesses, val.labels > 0.5)
        caption = f"One threshold for all tags, where the model has one for each. {advice}"
        return section(title, caption, *parts)
    if len(val.classes) != 2:
        return Markup()
    first, second = np.bincount(val.labels, minlength=2)
    rarer = 0 if 0 < first < second or not second else 1
    chances = np.where(best.guesses == rarer, best.confidences, 1 - best.confidences)
    name = val.classes[rarer]
    caption = f"A picture counts as {name} if that probability is above the threshold. {advice}"
    return section(title, caption, *_precision_and_recall(name, chances, val.labels == rarer))


def _precision_and_recall(name: str, chances: Array, truth: Array) -> tuple[Markup, Markup]:
    true = int(truth.sum())
    rows = (
        [
            f"{at:g}",
            _share(hits, given),
            _share(hits, true),
            f"{given - hits:,}",
            f"{true - hits:,}",
        ]
        for at, hits, given in _counts_above(_LISTED_THRESHOLDS, chances, truth)
    )
    headings = ["threshold", "precision", "recall", "false alarms", "missed"]
    return _threshold_chart(name, chances, truth), table(headings, rows, class_="numbers")


def by_threshold_of_each_tag(val: Dataset, best: Validation) -> Markup:
    """Folded away, and weakest first."""
    chances, truth = best.guesses.T, val.labels.T > 0.5
    present = np.flatnonzero(truth.any(axis=1)).tolist()
    present.sort(key=lambda index: average_precision(chances[index], truth[index]))
    charts = [
        _threshold_chart(val.classes[index], chances[index], truth[index], best.thresholds[index])
        for index in present[:_MOST_TAG_CHARTS]
    ]
    which = f"the {len(charts)} weakest tags" if len(charts) < len(present) else "each tag"
    summary = tag("summary", f"Precision and recall of {which}, with a rule at its own threshold")
    return tag("details", summary, tag("div", *charts, class_="curves"))


def _threshold_chart(
    title: str, chances: Array, truth: Array, marked: float | None = None
) -> Markup:
    counts, true = list(_counts_above(_CHARTED_THRESHOLDS, chances, truth)), np.count_nonzero(truth)
    lines = [
        Line("precision", "val", [(at, hits / given) for at, hits, given in counts if given]),
        Line("recall", "other", [(at, hits / true) for at, hits, _ in counts if true]),
    ]
    across = Across("threshold", 0, 1, {step / 5: f"{step / 5:g}" for step in range(6)})
    return chart(title, across, lines, as_percent=True, including=(0, 1), marked=marked)


def _counts_above(
    thresholds: Array, chances: Array, truth: Array
) -> Iterator[tuple[float, int, int]]:
    """Each threshold, how many true ones are above it, and how many in all."""
    hits, given = (
        some.size - np.searchsorted(np.sort(some, axis=None), thresholds, side="right")
        for some in (chances[truth], chances)
    )
    return zip(thresholds.tolist(), hits.tolist(), given.tolist(), strict=True)


def leaving_to_a_person(val: Dataset, best: Validation) -> Markup:
    """How often the model is right, if it may pass on the pictures that it is least sure of."""
    if val.task == "classes":
        is_right, sureness = val.labels == best.guesses, best.confidences
        score, measure = "accuracy", "probability"
        caption = "A picture is left to a person if its guess's probability is under the limit."
    else:
        is_right = ((val.labels > 0.5) == (best.guesses > best.thresholds)).all(axis=1)
        sureness = np.abs(best.guesses - best.thresholds).min(axis=1)
        score, measure = "all tags right", "margin"
        caption = (
            "A picture is left to a person if the margin between any tag's probability and its "
            "threshold is under the limit."
        )
    # Cut to the digits shown, so that a limit from the table parts the pictures as the table says.
    sureness = np.floor(sureness.astype(np.float64) * 10**_DIGITS) / 10**_DIGITS
    order = np.argsort(sureness)
    sureness, count = sureness[order], len(val)
    wrong_from = np.cumsum(~is_right[order][::-1])[::-1]

    def left_at(percents: Sequence[int]) -> list[int]:
        """How many are left for each share. Pictures that are equally sure stay together."""
        limits = sureness[[count * percent // 100 for percent in percents]]
        return sorted(set(np.searchsorted(sureness, limits).tolist()))

    points = [(n / count, 1 - wrong_from[n] / (count - n)) for n in left_at(_CHARTED_PERCENTS)]
    rows = (
        [
            _share(left, count),
            f"{sureness[left]:.{_DIGITS}f}" if left else "-",
            _share(count - left - wrong_from[left], count - left),
            f"{wrong_from[left]:,}",
        ]
        for left in left_at(_LISTED_PERCENTS)
    )
    across = Across(
        "left to a person", 0, 0.5, {step / 10: f"{step / 10:.0%}" for step in range(6)}
    )
    return section(
        "Leaving the least sure to a person",
        caption,
        chart(
            f"{score.capitalize()}, of the rest", across, [Line("", "val", points)], as_percent=True
        ),
        table(["left", f"{measure} limit", score, "still wrong"], rows, class_="numbers"),
    )


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"
