from tests.manual import run_examples


def test_the_manuals_example_runs(device, capsys):
    run_examples("gpu.md")
    assert "in bfloat16 with float32 weights\n{'acc': " in capsys.readouterr().out
