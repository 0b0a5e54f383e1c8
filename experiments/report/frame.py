"""What every page has around its content: one file that loads nothing and runs nothing."""

from importlib.resources import files
from pathlib import Path

from experiments.report.markup import Markup, tag
from session.formats.atomic import atomic_write, unless_in_use

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_page(path: Path, title: str, *content: str) -> None:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        tag("style", Markup(files("experiments.report").joinpath("style.css").read_text("utf-8"))),
    )
    body = tag("body", tag("h1", title), *content)
    with unless_in_use(), atomic_write(path) as stream:
        stream.write(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode())
