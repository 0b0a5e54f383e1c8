"""Line charts and scatter plots, as inline SVG."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from experiments.report.markup import Markup, tag
from experiments.terminal.text import SHARES, result_text
from session.base.records import record

_WIDTH, _HEIGHT = 360, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 342, 10, 182
_MOST_DOTS = 40


@record
class _Axis:
    """Maps values onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


@record
class Line:
    """`colour` is a class of the style sheet. With `tips`, each point has a dot that tells one."""

    legend: str
    colour: str
    points: Sequence[tuple[float, float]]
    tips: Sequence[str] = ()


@record
class Across:
    """The horizontal axis: its name, its ends, and the text at some of its values."""

    name: str
    low: float
    high: float
    marks: Mapping[float, str]


def chart(
    title: str,
    across: Across,
    lines: Sequence[Line],
    *,
    as_percent: bool,
    including: Sequence[float] = (),
    marked: float | None = None,
) -> Markup:
    """Lines on one scale, which also spans `including`. An upright rule stands at `marked`."""
    values = [*including, *(value for line in lines for _, value in line.points)]
    marks = ticks(min(values, default=0), max(values, default=0))
    x = _Axis(across.low, across.high, _LEFT, _RIGHT)
    y = _Axis(marks[0], marks[-1], _BOTTOM, _TOP)
    shapes = [*_levels(y, marks, as_percent=as_percent), *_footing(x, across.name, across.marks)]
    if marked is not None:
        shapes.append(tag("line", x1=x(marked), x2=x(marked), y1=_TOP, y2=_BOTTOM, class_="marked"))
    for line in lines:
        path = " ".join(f"{x(first)},{y(second)}" for first, second in line.points)
        dots = (
            tag("circle", tag("title", tip), cx=x(first), cy=y(second), r=3)
            for (first, second), tip in zip(line.points, line.tips, strict=False)
        )
        shapes.append(tag("g", tag("polyline", points=path), *dots, class_=line.colour))
    keys = (tag("span", line.legend, class_=f"key {line.colour}") for line in lines if line.legend)
    return _figure(title, keys, shapes)


def curves(title: str, rows: Sequence[Mapping[str, float]], names: Mapping[str, str]) -> Markup:
    """One line for each of the results in `names`, which gives their legends. NaN has no point."""
    lines = []
    for name, legend in names.items():
        points = [(r["epoch"], r[name]) for r in rows if math.isfinite(r.get(name, math.nan))]
        tips = [f"epoch {epoch}: {result_text(name, value)}" for epoch, value in points]
        colour = "val" if name.startswith("val_") else "train"
        lines.append(Line(legend, colour, points, tips if len(tips) <= _MOST_DOTS else ()))
    epochs = [row["epoch"] for row in rows]
    low, high = min(epochs) - 0.3, max(epochs) + 0.3
    marks = {
        epoch: f"{epoch:g}" for epoch in ticks(low, max(high, low + 5)) if low <= epoch <= high
    }
    across = Across("epoch", low, high, marks)
    return chart(title, across, lines, as_percent=next(iter(names)).endswith(SHARES))


def scatter(title: str, across: str, points: Sequence[tuple[float, float]]) -> Markup:
    """Both axes have one scale, and a line shows where the two values are equal."""
    marks = ticks(min(map(min, points)), max(map(max, points)))
    x, y = _Axis(marks[0], marks[-1], _LEFT, _RIGHT), _Axis(marks[0], marks[-1], _BOTTOM, _TOP)
    dots = (tag("circle", cx=x(first), cy=y(second), r=2, opacity=0.5) for first, second in points)
    shapes = [
        *_levels(y, marks, as_percent=False),
        *_footing(x, across, {mark: f"{mark:g}" for mark in marks}),
        tag("line", x1=x.start, x2=x.end, y1=y.start, y2=y.end),
        tag("g", *dots, class_="val"),
    ]
    return _figure(title, (), shapes)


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


def _footing(x: _Axis, name: str, marks: Mapping[float, str]) -> Iterator[Markup]:
    for mark, text in marks.items():
        yield tag("text", text, x=x(mark), y=_BOTTOM + 16, text_anchor="middle")
    yield tag("text", name, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")


def _figure(title: str, keys: Iterable[Markup], shapes: Iterable[Markup]) -> Markup:
    picture = tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("b", title), *keys), picture, class_="chart")
