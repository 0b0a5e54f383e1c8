import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import zoo
from experiments import examples
from session import Config, Session, layers
from tests.data.making import idx_files, noise, save_files


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return save_files(tmp_path_factory.mktemp("digits"), idx_files(train=200))


@pytest.fixture
def example(digits, capsys):
    def run(name, flags, source=digits):
        program = importlib.import_module(f"experiments.examples.{name}")
        program.main(["--data", str(source), *flags.split()])
        return capsys.readouterr().out

    return run


def figures(name, output):
    return [float(x) for x in re.findall(rf"\b{name}'?:? ([\d.e-]+)", output)]


def test_arrays_on_devices_draws_its_network_and_learns(example):
    output = example("arrays_on_devices", "--epochs 20 --contexts cpu:0 cpu:1 cpu:2")
    assert "384x128" in output
    assert figures("val_acc", output)[-1] > 0.9


def test_arrays_on_devices_trains_the_convolutional_network(example, tmp_path):
    few = save_files(tmp_path / "few", idx_files(train=10, test=10))
    output = example("arrays_on_devices", "--network convnet --epochs 1", few)
    assert "512 filters" in output
    assert len(figures("val_acc", output)) == 1


def test_mxnet_checkpoints_goes_on_at_the_rate_where_it_stopped(example):
    example("mxnet_checkpoints", "--epochs 1")
    output = example("mxnet_checkpoints", "--epochs 2 --load-epoch 1")
    assert (figures("epoch", output), figures("lr", output)) == ([2], [0.0729])
    assert Session.load("lenet-0002.params").config.data == {"data": (128, 1, 28, 28)}


def test_stages_on_devices_learns(example):
    assert figures("val_acc", example("stages_on_devices", "--epochs 25"))[-1] > 0.9


def test_stage_optimizers_saves_each_stage_and_goes_on(example, caplog):
    caplog.set_level("INFO")
    first = example("stage_optimizers", "--epochs 1")
    second = example("stage_optimizers", "--epochs 2 --load-epoch 1")
    assert figures("epoch", second) == [2]
    assert figures("val_ce", second) < figures("val_ce", first)
    assert sorted(path.name for path in Path().iterdir()) == [
        f"chain-{stage}-000{epoch}.params" for stage in ("body", "head") for epoch in (1, 2)
    ]
    assert "conv.weight" in caplog.text


def test_frozen_fine_tuning_replaces_the_head_of_its_weights(example):
    net = zoo.build("resnet20_v2", layers.variable("x"), num_classes=100)
    Session(net, Config(data={"x": (1, 3, 32, 32)})).save_state("weights.params")
    images, labels = noise(10, 3, 32, 32), np.arange(10)
    np.savez("set.npz", x_train=images, y_train=labels, x_val=images, y_val=labels)
    output = example("frozen_fine_tuning", "-m resnet20_v2 -p weights.params --epochs 2", "set.npz")
    assert "2 skipped" in output
    first, second = figures("train_ce", output)
    assert second < first
    assert (figures("lr", output), len(figures("val_acc", output))) == ([0.0128] * 2, 2)


def test_every_example_is_tested_and_in_the_manual():
    folder = Path(examples.__file__).parent
    tests, manual = (
        Path(__file__).read_text(),
        (folder.parents[1] / "docs/mxnet.md").read_text("utf-8"),
    )
    for name in {path.stem for path in folder.glob("*.py")} - {"__init__", "common"}:
        assert f'example("{name}"' in tests
        assert f"`{name}`" in manual
