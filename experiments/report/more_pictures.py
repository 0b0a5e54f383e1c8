"""The part of the report on whether more training pictures would help."""

import math
from collections.abc import Sequence

import numpy as np

from experiments.report.charts import Across, Line, chart, curves
from experiments.report.contents import Report
from experiments.report.estimates import Estimate
from experiments.report.markup import Markup, section
from experiments.terminal.text import SHARES

_TITLE = "Would more pictures help?"
_WORTHWHILE_GAIN = 0.01
_WIDE_GAP = 0.03
_NEARLY_PERFECT = 0.98
_MOST_MARKS = 6


def more_pictures(report: Report) -> Markup:
    """From the learning curve if there is one, and otherwise a hint from the epochs."""
    estimate = report.estimate
    if curve := [point for point in report.learning_curve if math.isfinite(point[1])]:
        caption = (
            f"{verdict(curve, estimate)} These scores are estimated within the training pictures, "
            "so they may differ from validation's."
        )
        return section(_TITLE, caption, _chart(curve, estimate))
    last = report.history[-1] if report.history else {}
    legends = {estimate.name.replace("val_", "train_"): "training", estimate.name: "validation"}
    training, validation = (last.get(name, math.nan) for name in legends)
    if math.isnan(training - validation):
        return Markup()
    return section(
        _TITLE,
        f"In the last epoch the score was {estimate.text(training)} in training and "
        f"{estimate.text(validation)} in validation. {_hint(training, validation)} That is only a "
        "hint. The automatic recipe, which is fei finetune with neither -p nor -m, measures it.",
        curves("Score", report.history, legends),
    )


def verdict(curve: Sequence[tuple[int, float]], estimate: Estimate) -> str:
    """One sentence, from what the last doubling of the training pictures gained."""
    (fewest, _), (most, last) = curve[0], curve[-1]
    fewer = max(round(most / 2), fewest)
    if fewer == most:
        return "There are too few pictures to tell."
    sizes, scores = zip(*curve, strict=True)
    earlier = float(np.interp(math.log(fewer), np.log(sizes), scores))
    step = (
        f"going from {fewer:,} to {most:,} pictures took the score from {estimate.text(earlier)} "
        f"to {estimate.text(last)}"
    )
    if (last - earlier) / math.log2(most / fewer) >= _WORTHWHILE_GAIN:
        return f"Probably: {step}."
    if last >= _NEARLY_PERFECT:
        return f"Hardly: {step}, and little is left to gain."
    return f"Probably not much: {step}, so look first at the labels, the image size and the model."


def _hint(training: float, validation: float) -> str:
    if training - validation >= _WIDE_GAP:
        return "More pictures tend to narrow such a gap."
    if validation >= _NEARLY_PERFECT:
        return "Little is left to gain."
    return (
        "The model does little or no better on pictures that it knows, so longer training, a "
        "stronger model or mended labels may gain more than new pictures."
    )


def _chart(curve: Sequence[tuple[int, float]], estimate: Estimate) -> Markup:
    """Each doubling is as wide as the next."""
    points = [(math.log2(size), score) for size, score in curve]
    tips = [f"{size:,} pictures: {estimate.text(score)}" for size, score in curve]
    low, high, most = points[0][0] - 0.2, points[-1][0] + 0.2, curve[-1][0]
    halvings = range(0, int(points[-1][0] - low) + 1, math.ceil((high - low) / _MOST_MARKS))
    marks = {math.log2(most) - n: f"{most / 2**n:,.0f}" for n in halvings}
    across = Across("training pictures", low, high, marks)
    line = Line("", "val", points, tips)
    return chart("Learning curve", across, [line], as_percent=estimate.name.endswith(SHARES))
