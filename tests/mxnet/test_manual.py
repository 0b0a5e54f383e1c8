from pathlib import Path

from session import load_symbol
from tests.manual import examples_of

ROOT = Path(__file__).parents[2]


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    example = examples_of("mxnet.md")
    monkeypatch.chdir(tmp_path)
    exec(example.replace('"tests/', f'"{ROOT.as_posix()}/tests/'), {})
    assert "head.weight" in load_symbol("two-classes-symbol.json").names()
