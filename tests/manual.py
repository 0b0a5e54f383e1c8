"""The manual's examples, as code."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples_of(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


def run_examples(page):
    """Runs a page's examples one after another, and gives the names that they define."""
    names = {}
    exec(compile(examples_of(page), page, "exec"), names)
    return names
