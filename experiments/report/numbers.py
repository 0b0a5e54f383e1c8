"""The parts of the report that set a number's predictions beside the truth."""

import numpy as np

from experiments.report.charts import scatter
from experiments.report.markup import Markup, section
from experiments.report.mistakes import Mistake, mistake_gallery, worst_of
from experiments.training.recording import Validation
from session.data import Dataset

_MOST_POINTS = 2000


def predicted_against_true(val: Dataset, best: Validation) -> Markup:
    shown = np.linspace(0, len(val) - 1, min(len(val), _MOST_POINTS), dtype=int)
    points = list(zip(val.labels[shown].tolist(), best.guesses[shown].tolist(), strict=True))
    half, most = np.quantile(np.abs(best.guesses - val.labels), [0.5, 0.9], method="inverted_cdf")
    caption = (
        f"Half of the predictions are within {half:.3g} of the truth, and nine in ten within "
        f"{most:.3g}. A dot on the diagonal is exactly right."
    )
    if len(shown) < len(val):
        caption += f" These are {len(shown):,} of the {len(val):,} images."
    chart = scatter(f"predicted {val.target}", f"true {val.target}", points)
    return section("Predicted against true", caption, chart)


def mistakes(val: Dataset, best: Validation) -> list[Mistake]:
    errors = best.guesses - val.labels
    found = []
    for index in worst_of(np.arange(len(val)), np.abs(errors)):
        verdict, side = f"taken for {best.guesses[index]:g}", 1 if errors[index] > 0 else -1
        found.append(Mistake(index, f"{val.labels[index]:g}", verdict, {0: side}, verdict))
    return found


def largest_errors(val: Dataset, best: Validation) -> Markup:
    caption = "Look here for pictures that carry the wrong number."
    return mistake_gallery("Largest errors", caption, val, mistakes(val, best))
