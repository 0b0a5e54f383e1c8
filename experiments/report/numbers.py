"""The parts of the report that set a number's predictions beside the truth."""

import numpy as np

from experiments.report.charts import scatter
from experiments.report.classes import MOST_MISTAKES, gallery, picture_card
from experiments.report.markup import Markup, section, tag
from experiments.training.recording import Validation
from session.data import Dataset

_MOST_POINTS = 2000


def predicted_against_true(val: Dataset, best: Validation) -> Markup:
    shown = np.linspace(0, len(val) - 1, min(len(val), _MOST_POINTS), dtype=int)
    points = list(zip(val.labels[shown].tolist(), best.guesses[shown].tolist(), strict=True))
    caption = "A dot on the diagonal is exactly right."
    if len(shown) < len(val):
        caption += f" These are {len(shown):,} of the {len(val):,} images."
    chart = scatter(f"predicted {val.target}", f"true {val.target}", points)
    return section("Predicted against true", caption, tag("div", chart, class_="curves lone"))


def largest_errors(val: Dataset, best: Validation) -> Markup:
    worst = np.argsort(-np.abs(best.guesses - val.labels), kind="stable")[:MOST_MISTAKES]
    cards = [
        picture_card(val, index, f"{val.labels[index]:g}", f"taken for {best.guesses[index]:g}")
        for index in worst.tolist()
    ]
    return gallery("Largest errors", "Look here for pictures that carry the wrong number.", cards)
