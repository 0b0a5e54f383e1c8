"""Curves over the epochs and scatter plots, as inline SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from experiments.report.markup import Markup, tag
from experiments.terminal.text import SHARES, result_text

_WIDTH, _HEIGHT = 360, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 350, 10, 182
_MOST_DOTS = 40


@dataclass(frozen=True)
class _Axis:
    """Maps values onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def curves(title: str, rows: Sequence[Mapping[str, float]], names: Mapping[str, str]) -> Markup:
    """One line for each of the results in `names`, which gives their legends. NaN has no point."""
    lines = {
        name: [(row["epoch"], row[name]) for row in rows if math.isfinite(row.get(name, math.nan))]
        for name in names
    }
    values = [value for points in lines.values() for _, value in points]
    marks = ticks(min(values, default=0), max(values, default=0))
    epochs = [row["epoch"] for row in rows]
    x = _Axis(min(epochs) - 0.3, max(epochs) + 0.3, _LEFT, _RIGHT)
    y = _Axis(marks[0], marks[-1], _BOTTOM, _TOP)
    shapes = list(_grid(x, y, marks, as_percent=next(iter(names)).endswith(SHARES)))
    for name, points in lines.items():
        path = " ".join(f"{x(epoch)},{y(value)}" for epoch, value in points)
        dots = []
        for epoch, value in points if len(points) <= _MOST_DOTS else ():
            tip = tag("title", f"epoch {epoch}: {result_text(name, value)}")
            dots.append(tag("circle", tip, cx=x(epoch), cy=y(value), r=3))
        shapes.append(tag("g", tag("polyline", points=path), *dots, class_=_colour(name)))
    legend = (tag("span", text, class_=f"key {_colour(n)}") for n, text in names.items() if text)
    picture = tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("b", title), *legend), picture)


def scatter(title: str, across: str, points: Sequence[tuple[float, float]]) -> Markup:
    """Both axes have one scale, and a line shows where the two values are equal."""
    marks = ticks(min(map(min, points)), max(map(max, points)))
    x, y = _Axis(marks[0], marks[-1], _LEFT, _RIGHT - 10), _Axis(marks[0], marks[-1], _BOTTOM, _TOP)
    dots = (tag("circle", cx=x(first), cy=y(second), r=2, opacity=0.5) for first, second in points)
    picture = tag(
        "svg",
        *_levels(y, marks, as_percent=False),
        *(tag("text", f"{m:g}", x=x(m), y=_BOTTOM + 16, text_anchor="middle") for m in marks),
        tag("text", across, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle"),
        tag("line", x1=x.start, x2=x.end, y1=y.start, y2=y.end),
        tag("g", *dots, class_="val"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=title,
    )
    return tag("figure", tag("figcaption", tag("b", title)), picture)


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span from `low` to `high`."""
    if math.isclose(low, high):
        low, high = sorted((0, high or 1))
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [index * step for index in range(first, last + 1)]


def _levels(y: _Axis, marks: Sequence[float], *, as_percent: bool) -> Iterator[Markup]:
    for mark in marks:
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y(mark), y2=y(mark))
        text = f"{100 * mark:g}%" if as_percent else f"{mark:g}"
        yield tag("text", text, x=_LEFT - 6, y=y(mark) + 4, text_anchor="end")


def _grid(x: _Axis, y: _Axis, marks: Sequence[float], *, as_percent: bool) -> Iterator[Markup]:
    yield from _levels(y, marks, as_percent=as_percent)
    for epoch in ticks(x.low, max(x.high, x.low + 5)):
        if x.low <= epoch <= x.high:
            yield tag("text", f"{epoch:g}", x=x(epoch), y=_BOTTOM + 16, text_anchor="middle")
    yield tag("text", "epoch", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")


def _colour(name: str) -> str:
    return "val" if name.startswith("val_") else "train"
