import json
import pickle
from pathlib import Path

import pytest

from session.errors import FormatError, WeightsError
from tests.fixtures.zoo import formula
from tests.zoo.support import (
    TORCH,
    assembled,
    assert_close,
    outputs,
    write_shards,
    write_torch_case,
)
from zoo.weights.opening import open_weights
from zoo.weights.sources import MissingWeightsError, check_source


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "source",
    ["weights.params", "out/best.params", "runs/a/best.params", "runs/a", "./a/b", "resnet18"],
)
def test_a_missing_file_is_never_taken_for_a_hub_name(folder, source):
    (folder / "runs").mkdir()
    with pytest.raises(MissingWeightsError, match="there is no such file") as caught:
        check_source(source)
    assert caught.value.path == Path(source)


def test_hub_names_are_told_from_paths(folder):
    assert check_source("timm/resnet18.a1_in1k") == "timm/resnet18.a1_in1k"
    touch(folder, "timm/net.params")
    assert check_source("timm/net") == Path("timm/net.params")
    assert check_source("hf-hub:timm/resnet18.a1_in1k@main") == "timm/resnet18.a1_in1k@main"
    with pytest.raises(WeightsError, match="Download the weights"):
        check_source("https://example.invalid/net.params")


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (["best.params", "last.params", "checkpoint.params"], "best.params"),
        (["model.safetensors", "pytorch_model.bin"], "model.safetensors"),
        (["optimizer.pt", "pytorch_model.bin", "training_args.bin"], "pytorch_model.bin"),
        (["pytorch_model-1.bin", "pytorch_model.bin.index.json"], "pytorch_model.bin.index.json"),
        (["net.params", "pytorch_model.bin"], "net.params"),
        (["model_best.pth.tar", "args.yaml"], "model_best.pth.tar"),
        (["a-0009.params", "a-0010.params", "._a-0011.params", "a-symbol.json"], "a-0010.params"),
    ],
)
def test_a_folder_stands_for_its_weights(folder, files, chosen):
    touch(folder, *files)
    assert check_source(folder) == folder / chosen


def test_a_folder_with_no_weights_or_several_is_refused(folder):
    with pytest.raises(WeightsError, match="holds no .params, .pth or .safetensors file"):
        check_source(folder)
    touch(folder, "a.params", "b.params")
    with pytest.raises(WeightsError, match=r"several sets of weights \(a.params, b.params\)"):
        check_source(folder)


def test_a_file_of_torch_save_gives_pytorchs_logits(folder):
    expected = TORCH["cases"]["transformers_bottleneck"]["output"]
    for source in (write_torch_case(folder, "transformers_bottleneck"), folder):
        assert_close(outputs(assembled(source), formula.images()), expected)


def test_a_pickle_is_refused_with_the_way_to_convert_it(folder):
    (folder / "model.pth").write_bytes(pickle.dumps({"fc.weight": [1.0]}))
    for source in (folder, "model.pth"):
        with pytest.raises(FormatError, match="pickle.*safetensors.torch.save_file"):
            open_weights(source)


def test_a_folder_of_shards_gives_pytorchs_logits(folder):
    index = write_shards(folder, "transformers_bottleneck")
    expected = TORCH["cases"]["transformers_bottleneck"]["output"]
    for source in (index, folder):
        assert_close(outputs(assembled(source), formula.images()), expected)


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "absent.safetensors"}, "absent.safetensors"),
        ({"a": "model-1.safetensors"}, "model-1.safetensors: lacks a, which model.safetensors.ind"),
        ({"a": "../model-1.safetensors"}, "is not an index of shards"),
        (None, "is not an index of shards"),
    ],
)
def test_an_index_that_does_not_fit_its_shards_is_refused(folder, weight_map, message):
    index = write_shards(folder, "transformers_bottleneck")
    index.write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(FormatError, match=message):
        open_weights(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "network", "crop", "class_names"),
    [
        ("timm/resnet18.a1_in1k", "resnet18", 0.95, 0),
        ("timm/resnet50.a1_in1k", "resnet50", 0.95, 0),
        ("microsoft/resnet-50", "resnet50", 0.875, 1000),
    ],
)
def test_hub_models_give_their_own_librarys_logits(hub, name, network, crop, class_names):
    assembly = assembled(name, "resnet")
    assert_close(outputs(assembly, formula.images()), TORCH["hub"][name])
    assert assembly.name == network
    assert sum(not label.isdigit() for label in assembly.classes) == class_names
    found = assembly.preprocessing
    assert (found.size, found.crop_fraction, found.interpolation) == ((224, 224), crop, "bicubic")
    assert (found.mean, found.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
