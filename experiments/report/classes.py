"""The parts of the report that look at single classes and pictures."""

import base64
import io
from collections import Counter
from pathlib import PurePath

import numpy as np
from PIL import Image

from experiments.report.markup import Markup, section, table, tag
from experiments.training.recording import Validation
from session.data import Dataset
from session.data.survey import preview

MOST_IN_MATRIX = 30
MOST_IN_TABLE = 1000
MOST_MISTAKES = 21
_THUMBNAIL_SIDE = 160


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


def worst_mistakes(val: Dataset, best: Validation) -> Markup:
    wrong = np.flatnonzero(val.labels != best.guesses)
    worst = wrong[np.argsort(-best.confidences[wrong], kind="stable")][:MOST_MISTAKES]
    cards = []
    for index in worst.tolist():
        truth, guess = val.classes[val.labels[index]], val.classes[best.guesses[index]]
        verdict = f"taken for {guess}, {best.confidences[index]:.0%}"
        cards.append(picture_card(val, index, truth, verdict))
    summary = "Every guess was right."
    if cards:
        summary = (
            f"The {len(cards)} most confident of {len(wrong):,} wrong guesses. Look here for "
            "pictures that carry the wrong label."
        )
    return gallery("Worst mistakes", summary, cards)


def gallery(title: str, caption: str, cards: list[Markup]) -> Markup:
    return section(title, caption, tag("div", *cards, class_="mistakes"))


def picture_card(val: Dataset, index: int, truth: str, verdict: str) -> Markup:
    name = PurePath(val.name_of(index)).name
    caption = tag("figcaption", tag("b", truth), tag("span", verdict), tag("small", name))
    image = preview(val, index, 2 * _THUMBNAIL_SIDE)
    return tag("figure", tag("img", src=_thumbnail(image), alt=truth), caption)


def _thumbnail(image: np.ndarray) -> str:
    channels = image[:3] if len(image) >= 3 else image[[0, 0, 0]]
    picture = Image.fromarray(channels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0))
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    kind = "png" if max(picture.size) <= 64 else "jpeg"  # enlarged, JPEG's blocks would show
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
