import re
from pathlib import Path

from session import load_symbol

ROOT = Path(__file__).parents[2]


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "mxnet.md").read_text(encoding="utf-8")
    example = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    exec(example.replace('"tests/', f'"{ROOT.as_posix()}/tests/'), {})
    assert "head.weight" in load_symbol("two-classes-symbol.json").names()
