import re
from pathlib import Path

from session.formats.container import write_file

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    names = {}
    text = (DOCS / page).read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    return names


def test_the_examples_of_the_data_page_run():
    names = run_examples("data.md")
    assert (names["image"].shape, len(names["held_out"])) == ((1, 28, 28), 20)


def test_the_formats_page_reads_a_trailer(tmp_path):
    write_file(tmp_path / "w.params", {}, {"step": 3})
    assert run_examples("formats.md")["read_trailer"](tmp_path / "w.params") == {"step": 3}
