import shutil

import pytest

from tests.experiments.helpers import COLOURS, succeeds
from tests.manual import run_examples


def test_the_example_of_fine_tuning_runs(capsys):
    result = run_examples("fine-tuning.md")["result"]
    assert f"\n{result.folder} {result.experiment.lr} " in capsys.readouterr().out


def test_the_example_of_results_runs(trained, pictures, capsys):
    pytest.importorskip("onnxruntime")
    succeeds("export", trained, "--out", "model.onnx")
    shutil.copytree(trained, "runs/flowers")
    shutil.copy(pictures / "red" / "0.png", "extra.jpg")
    run_examples("results.md")
    red, black, grey = capsys.readouterr().out.split()
    assert red == "red"
    assert {black, grey} <= set(COLOURS)
