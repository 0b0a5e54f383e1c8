import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("library.md", "small.params: 5 loaded, 2 skipped, 2 fresh, 0 unused"),
        ("devices.md", "{'epoch': 2, 'train_acc': "),
    ],
    ids=["library", "devices"],
)
def test_the_examples_of_a_page_run(page, printed, tmp_path, monkeypatch, capsys):
    text = (DOCS / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples), page, "exec"), {})
    assert printed in capsys.readouterr().out
