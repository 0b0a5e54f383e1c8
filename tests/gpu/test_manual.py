import re
from pathlib import Path


def test_the_manuals_example_runs(card, capsys):
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert "in bfloat16 with float32 weights\n{'acc': " in capsys.readouterr().out
