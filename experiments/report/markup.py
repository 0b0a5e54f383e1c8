"""Building HTML and SVG so that no string can turn into markup by being forgotten."""

from collections.abc import Iterable, Sequence
from html import escape

from experiments.terminal.text import printable


class Markup(str):
    """What `tag` made, or we wrote. Any other string is text, and is escaped."""


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element. In attributes `_` stands for `-`, and `class_` for `class`."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
    )
    if name in ("img", "meta"):
        return Markup(f"<{name}{settings}>")
    return Markup(f"<{name}{settings}>{''.join(map(_escaped, children))}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], **attributes: object) -> Markup:
    """A table that scrolls, whose first column names the rows."""
    head = tag("tr", *(tag("th", heading, scope="col") for heading in headings))
    body = (
        tag("tr", tag("th", first, scope="row"), *(tag("td", cell) for cell in rest))
        for first, *rest in rows
    )
    whole = tag("table", tag("thead", head), tag("tbody", *body), **attributes)
    return tag("div", whole, class_="scroll tall")


def section(title: str, caption: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", caption) if caption else "", *content)


def tiles(figures: Iterable[Sequence[str]]) -> Markup:
    """Large figures in a row. Each is a name and a value, and then any remarks."""
    cells = (
        tag("div", tag("dt", name), tag("dd", value, *(tag("small", text) for text in remarks)))
        for name, value, *remarks in figures
    )
    return tag("dl", *cells)


def _escaped(content: str) -> str:
    return content if isinstance(content, Markup) else escape(printable(content))
