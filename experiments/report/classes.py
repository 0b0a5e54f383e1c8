"""The parts of the report that look at single classes and pictures."""

from collections import Counter

import numpy as np

from experiments.report.markup import Markup, section, table, tag
from experiments.report.mistakes import Mistake, mistake_gallery, worst_of
from experiments.training.recording import Validation
from session.data import Dataset

MOST_IN_MATRIX = 30
MOST_IN_TABLE = 1000


def confusion_matrix(val: Dataset, best: Validation) -> Markup:
    """Counts by true class and guess. Of many classes, those most often mixed up."""
    labels, guesses, count = val.labels, best.guesses, len(val.classes)
    shown = np.union1d(labels, guesses)
    caption = "Rows are true classes, and columns guesses."
    if len(shown) > MOST_IN_MATRIX:
        wrong = labels != guesses
        mixups = np.bincount(np.concatenate([labels[wrong], guesses[wrong]]), minlength=count)
        shown = np.sort(shown[np.argsort(-mixups[shown], kind="stable")[:MOST_IN_MATRIX]])
        caption += f" These are the {MOST_IN_MATRIX} of {count:,} classes with the most mistakes."
    pairs = Counter(zip(labels.tolist(), guesses.tolist(), strict=True))
    sizes = np.bincount(labels, minlength=count)

    def heading(index: int, scope: str) -> Markup:
        return tag("th", tag("span", val.classes[index]), scope=scope, title=val.classes[index])

    def cell(truth: int, guess: int) -> Markup:
        if not (times := pairs[truth, guess]):
            return tag("td")
        strength = 0.6 * np.sqrt(times / sizes[truth])  # the root keeps rare mistakes visible
        hue = "right" if truth == guess else "wrong"
        tip = f"{val.classes[truth]} taken for {val.classes[guess]}: {times:,}"
        style = f"background:rgb(var(--{hue})/{strength:.2f})"
        return tag("td", str(times), style=style, title=tip)

    head = tag("tr", tag("td"), *(heading(guess, "col") for guess in shown))
    rows = (tag("tr", heading(row, "row"), *(cell(row, col) for col in shown)) for row in shown)
    matrix = tag("table", tag("thead", head), tag("tbody", *rows), class_="matrix")
    return section("Confusion matrix", caption, tag("div", matrix, class_="scroll"))


def scores_by_class(val: Dataset, best: Validation) -> Markup:
    labels, guesses = val.labels, best.guesses
    hits, sizes, guessed = (
        np.bincount(found, minlength=len(val.classes))
        for found in (labels[labels == guesses], labels, guesses)
    )
    occurring = np.flatnonzero(sizes + guessed)
    f1 = 2 * hits / np.maximum(sizes + guessed, 1)
    rows = (
        [
            val.classes[index],
            f"{sizes[index]:,}",
            f"{hits[index] / guessed[index]:.1%}" if guessed[index] else "-",
            f"{hits[index] / sizes[index]:.1%}" if sizes[index] else "-",
            f"{f1[index]:.1%}",
        ]
        for index in occurring[np.argsort(f1[occurring], kind="stable")][:MOST_IN_TABLE]
    )
    caption = "Weakest first."
    if len(occurring) > MOST_IN_TABLE:
        caption = f"The {MOST_IN_TABLE:,} weakest of {len(occurring):,}."
    scores = table(["class", "images", "precision", "recall", "F1"], rows, class_="numbers")
    return section("Scores by class", caption, scores)


def mistakes(val: Dataset, best: Validation) -> list[Mistake]:
    """The most confident of the wrong guesses."""
    wrong = np.flatnonzero(val.labels != best.guesses)
    found = []
    for index in worst_of(wrong, best.confidences):
        truth, guess = int(val.labels[index]), int(best.guesses[index])
        verdict = f"taken for {val.classes[guess]}, {best.confidences[index]:.0%}"
        found.append(Mistake(index, val.classes[truth], verdict, {guess: 1, truth: -1}, verdict))
    return found


def worst_mistakes(val: Dataset, best: Validation) -> Markup:
    worst, summary = mistakes(val, best), "Every guess was right."
    if worst:
        summary = (
            f"The {len(worst)} most confident of {np.count_nonzero(val.labels != best.guesses):,} "
            "wrong guesses. Look here for pictures that carry the wrong label."
        )
    return mistake_gallery("Worst mistakes", summary, val, worst)
