import re

from tests.manual import run_examples


def test_the_manuals_example_runs(device, capsys):
    run_examples("gpu.md")
    assert re.search(r"float16 with float32 weights.*\n{'acc': ", capsys.readouterr().out)
