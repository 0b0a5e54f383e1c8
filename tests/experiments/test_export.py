import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import zoo
from session import Config, ModelInfo, Session, layers
from session.data import Preprocessing
from tests.experiments.helpers import COLOURS, command, refusal, succeeds
from zoo.weights.opening import open_weights


def predicted(weights, picture, *flags):
    """Each class's probability."""
    succeeds("predict", weights, picture, "--top", 3, "--out", "p.csv", *flags)
    _, (_, *cells) = csv.reader(Path("p.csv").read_text().splitlines())
    return dict(zip(cells[::2], map(float, cells[1::2]), strict=True))


@pytest.mark.parametrize("flags", [[], ["--bgr", "--mean", 0.1, 0.2, 0.3]], ids=str)
def test_onnx_runtime_gives_our_probabilities_from_plain_pixels(trained, pictures, flags):
    onnxruntime = pytest.importorskip("onnxruntime")
    succeeds("export", trained, "--out", "m.onnx", *flags)
    model, picture = onnxruntime.InferenceSession("m.onnx"), pictures / "green" / "0.png"
    image = np.asarray(Image.open(picture), np.float32).transpose(2, 0, 1)
    (found,) = model.run(None, {"x": np.stack([image] * 5)})
    classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])
    assert classes == list(COLOURS)
    expected = predicted(trained, picture, *flags)
    assert dict(zip(classes, found[4], strict=True)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("out", "params"), [("m.params", "m-0000"), ("m-0012.params", "m-0012")])
def test_an_mxnet_checkpoint_has_the_usual_names_and_our_outputs(trained, pictures, out, params):
    succeeds("export", trained, "--out", out)
    nodes = json.loads(Path("m-symbol.json").read_text())["nodes"]
    assert (nodes[0]["name"], nodes[-1]["op"]) == ("data", "softmax")
    flags = "--image-size", 8, "--mean", 0.485, 0.456, 0.406, "--std", 0.229, 0.224, 0.225
    picture = pictures / "green" / "0.png"
    assert predicted(f"{params}.params", picture, *flags)["green"] == pytest.approx(
        predicted(trained, picture)["green"], abs=1e-5
    )


def test_an_export_spares_the_symbol_file_of_other_checkpoints(trained):
    for out in ("m-0001.params", "m-0002.params"):
        succeeds("export", trained, "--out", out)
    assert Path("m-synset.txt").read_text().split() == list(COLOURS)
    Path("m-symbol.json").write_text('{"nodes": []}')
    assert "which m-0001.params needs" in refusal("export", trained, "--out", "m.params")
    assert Path("m-symbol.json").read_text() == '{"nodes": []}'


def constant_network(loss):
    """Its logits are -1, 0 and 2 for every picture."""
    net = loss(layers.dense(layers.variable("x"), 3, name="output"), layers.variable("y"))
    session = Session(net, Config(data={"x": (1, 3, 8, 8)}, labels=["y"]))
    weight = np.zeros_like(session.get_params()["output.weight"])
    session.set_params({"output.weight": weight, "output.bias": np.float32([-1, 0, 2])})
    session.save_state("c.params")
    return "c.params"


SIGMOIDS = [0.268941, 0.5, 0.880797]


def test_a_network_that_ends_in_sigmoids_gets_no_softmax(pictures):
    weights, picture = constant_network(layers.sigmoid_output), pictures / "red" / "0.png"
    succeeds("export", weights, "--out", "m.params")
    for file in (weights, "m-0000.params"):
        assert predicted(file, picture) == dict(zip("012", SIGMOIDS, strict=True))


def test_the_values_of_a_regression_are_not_shown_as_probabilities(pictures):
    ran = command("predict", constant_network(layers.squared_error), pictures)
    assert (ran.status, ran.out) == (2, "")
    assert "gives no classes" in ran.err


@pytest.mark.parametrize(
    ("loss", "expected"), [(layers.sigmoid_output, SIGMOIDS), (layers.squared_error, [-1, 0, 2])]
)
def test_an_onnx_file_ends_as_its_network_does(loss, expected):
    onnxruntime = pytest.importorskip("onnxruntime")
    succeeds("export", constant_network(loss), "--out", "m.onnx")
    model = onnxruntime.InferenceSession("m.onnx")
    (found,) = model.run(None, {"x": np.zeros((1, 3, 8, 8), np.float32)})
    assert found[0] == pytest.approx(expected, abs=1e-6)


def test_safetensors_has_timms_names_and_a_config_that_reads_back(pictures):
    net = zoo.build("resnet18", layers.variable("x"), num_classes=3)
    preprocessing = Preprocessing(32, mean=(100.0,), std=(500.0,), raw_pixels=True)
    info = ModelInfo("resnet18", preprocessing=preprocessing, classes=tuple(COLOURS))
    Session(net, Config(data={"x": (1, 3, 32, 32)})).save_state("r.params", info)
    succeeds("export", "r.params", "--out", "hub/model.safetensors")
    state = load_file("hub/model.safetensors")
    assert len(state) == 122  # as in timm's own resnet18 file
    assert (state["fc.weight"].shape, state["layer2.0.downsample.1.bias"].shape) == (
        (3, 512),
        (128,),
    )
    picture = pictures / "green" / "0.png"
    assert predicted("hub", picture) == pytest.approx(predicted("r.params", picture), abs=1e-4)

    flags = "--fit", "pad", "--levels", 0, 1023
    succeeds("export", "r.params", "--out", "hub/model.safetensors", *flags)
    assert (
        json.loads(Path("hub/config.json").read_text())["pretrained_cfg"]["crop_mode"] == "border"
    )
    read_back = open_weights("hub").preprocessing
    assert (read_back.fit, read_back.levels) == ("pad", (0, 1023))

    assert "BGR" in succeeds("export", "r.params", "--out", "hub/model.safetensors", "--bgr").out
    assert not Path("hub/config.json").exists()  # it described the weights that were replaced

    Path("hub/config.json").write_text('{"port": 80}')
    assert "something else" in succeeds("export", "r.params", "--out", "hub/model.safetensors").out
    assert Path("hub/config.json").read_text() == '{"port": 80}'


def test_what_cannot_be_exported_is_refused(trained):
    assert "timm has no architecture" in refusal("export", trained, "--out", "m.safetensors")
    assert ".onnx, .safetensors" in refusal("export", trained, "--out", "m.pt")
    assert "--out" in refusal("export", trained)
    shutil.copy(trained / "best.params", "m-0000.params")
    assert "the weights themselves" in refusal("export", "m-0000.params", "--out", "m.params")
