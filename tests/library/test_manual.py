import pytest

from tests.manual import run_examples


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("library.md", "small.params: 5 loaded, 2 skipped, 2 fresh, 0 unused"),
        ("devices.md", "{'epoch': 2, 'train_acc': "),
    ],
    ids=["library", "devices"],
)
def test_the_examples_of_a_page_run(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    assert printed in capsys.readouterr().out


def test_the_example_of_weights_runs(hub, capsys):
    run_examples("weights.md")
    assert "100 loaded" in capsys.readouterr().out


def test_the_example_of_layers_runs():
    assert run_examples("layers.md")["scores"].shape == (8, 10)
