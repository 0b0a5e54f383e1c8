import pytest

from tests.experiments.helpers import COLOURS, succeeds
from tests.manual import run_examples


def test_the_example_of_fine_tuning_runs(capsys):
    result = run_examples("fine-tuning.md")["result"]
    assert str(result.folder) in capsys.readouterr().out.splitlines()[-1]


def test_the_example_of_results_runs(trained, capsys):
    pytest.importorskip("onnxruntime")
    succeeds("export", trained, "--out", "model.onnx")
    run_examples("results.md")
    assert capsys.readouterr().out.strip() in COLOURS
