"""The parts of the report that look at single tags and pictures."""

import numpy as np

from experiments.report.classes import MOST_IN_TABLE
from experiments.report.markup import Markup, section, table
from experiments.report.mistakes import Mistake, mistake_gallery, worst_of
from experiments.training.recording import Validation
from session.base.arrays import Array
from session.data import Dataset
from session.metrics.columns import average_precision


def scores_by_tag(val: Dataset, best: Validation) -> Markup:
    truth, given = val.labels > 0.5, best.guesses > best.thresholds
    hits, sizes, guessed = (found.sum(axis=0) for found in (truth & given, truth, given))
    precisions = list(map(average_precision, best.guesses.T, truth.T))
    rows = (
        [
            val.classes[index],
            f"{sizes[index]:,}",
            f"{precisions[index]:.1%}" if sizes[index] else "-",
            f"{best.thresholds[index]:g}",
            f"{hits[index] / guessed[index]:.1%}" if guessed[index] else "-",
            f"{hits[index] / sizes[index]:.1%}" if sizes[index] else "-",
            f"{2 * hits[index] / (sizes[index] + guessed[index]):.1%}" if sizes[index] else "-",
        ]
        for index in np.argsort(np.where(sizes, precisions, 2), kind="stable")[:MOST_IN_TABLE]
    )
    caption = "Weakest first."
    if len(sizes) > MOST_IN_TABLE:
        caption = f"The {MOST_IN_TABLE:,} weakest of {len(sizes):,}."
    caption += " A tag is given above its threshold, which no validation image had a part in."
    if absent := np.count_nonzero(sizes == 0):
        caption += f" The means leave out the {absent:,} that no validation image has."
    headings = ["tag", "images", "average precision", "threshold", "precision", "recall", "F1"]
    return section("Scores by tag", caption, table(headings, rows, class_="numbers"))


def mistakes(val: Dataset, best: Validation) -> list[Mistake]:
    """The pictures with the most confident wrong or missing tag."""
    truth, given = val.labels > 0.5, best.guesses > best.thresholds
    errors = np.where(truth != given, np.abs(best.guesses - val.labels), -1)

    def names(picked: Array) -> str:
        return ", ".join(val.classes[index] for index in np.flatnonzero(picked))

    found = []
    for index in worst_of(np.flatnonzero((truth != given).any(axis=1)), errors.max(axis=1)):
        faults = {"missed": truth[index] & ~given[index], "added": given[index] & ~truth[index]}
        verdict = "; ".join(f"{how} {names(tags)}" for how, tags in faults.items() if tags.any())
        worst = int(errors[index].argmax())
        sought = f"{'missed' if truth[index, worst] else 'added'} {val.classes[worst]}"
        found.append(Mistake(index, names(truth[index]) or "no tag", verdict, {worst: 1}, sought))
    return found


def worst_mistakes(val: Dataset, best: Validation) -> Markup:
    worst, summary = mistakes(val, best), "Every image got just its own tags."
    if worst:
        wrong = ((val.labels > 0.5) != (best.guesses > best.thresholds)).any(axis=1).sum()
        summary = (
            f"The {len(worst)} most confident of {wrong:,} images with a wrong or missing "
            "tag. Look here for faulty labels."
        )
    return mistake_gallery("Worst mistakes", summary, val, worst)
