"""The automatic recipe's frozen networks, with no reference kernel."""

import numpy as np
import pytest

import zoo
from experiments.probing.features import Extractor
from session import Config, Session, data, layers
from session.data import Preprocessing
from session.graph.symbol import Graph
from session.models.session import load_arrays
from tests.automatic.making import write_backbone, write_parts
from tests.experiments.helpers import succeeds
from tests.gpu import nets
from tests.zoo.test_transformers import write
from zoo.backbones import Backbone, backbone_of, side_by_side
from zoo.family import INPUT
from zoo.weights.opening import open_weights


@pytest.fixture
def no_reference(monkeypatch):
    monkeypatch.setattr("session.backends.gpu.executable.interpret", None)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "allowed"), [("float32", 1e-4), ("float16", 1e-2)])
def test_backbones_side_by_side_give_the_references_features(
    device, no_reference, tmp_path, dtype, allowed
):
    sources = [write_backbone(tmp_path / "resnet.params")]
    for name in ("timm_dinov2", "timm_vit"):
        (tmp_path / name).mkdir()
        sources.append(write(tmp_path / name, name))
    preprocessing = Preprocessing((12, 16), mean=(0.5,), std=(0.25,))
    net, arrays = side_by_side([backbone_of(open_weights(each), preprocessing) for each in sources])
    batch, features = {"x": np.random.default_rng(0).normal(size=(2, 3, 12, 16))}, []
    for settings in (
        {"context": "gpu", "dtype": dtype, "tf32": False},
        {"context": "cpu", "backend": "reference"},
    ):
        session = Session(net, Config(data={"x": batch["x"].shape}, **settings))
        load_arrays(session, arrays, source="test")
        features += session.forward_only(batch)
    assert np.linalg.norm(features[0] - features[1]) < allowed * np.linalg.norm(features[1])


def test_a_short_batch_is_normalised_on_the_device_like_the_rest(standin, monkeypatch, tmp_path):
    """The host rounds otherwise, so a picture's features would depend on its place in the set."""
    monkeypatch.setattr("experiments.probing.cache.use_cache", lambda kind: tmp_path)
    graph = Graph.of(layers.flatten(layers.variable(INPUT)) * layers.parameter("one", (1, 1)))
    arrays, images = {"one": np.ones((1, 1), np.float32)}, nets.samples(6)[0]
    preprocessing = Preprocessing((8, 8), mean=(0.5,), std=(0.25,))
    backbone = Backbone("pixels", graph, arrays, preprocessing, (images[0].size,), (), (), 1)
    extractor = Extractor(backbone, context="gpu", batch_size=4)  # which checks the device
    standin.launches.clear()
    features = extractor.features(data.from_arrays(images, np.arange(6) % 2))
    np.testing.assert_allclose(features, (images.reshape(6, -1) / 255 - 0.5) / 0.25, atol=1e-6)
    assert standin.launches["widen_pixels"] == 2


@pytest.mark.slow
def test_the_recipe_makes_a_model_that_predicts(device, no_reference, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.probing.cache.use_cache", lambda kind: tmp_path / kind)
    folder, run = write_parts(tmp_path / "colours", (8, 8), (3, 3)), tmp_path / "run"
    flags = ["--backbones", write_backbone(tmp_path / "resnet.params"), "--image-size", 16]
    succeeds("finetune", "--data", folder, *flags, "--context", "gpu", "--out", run)
    pictures = [folder / "val" / colour / "1-0.png" for colour in ("green", "red")]
    probabilities = zoo.Predictor(run / "best.params", context="gpu").predict(pictures)
    assert probabilities.argmax(axis=1).tolist() == [0, 1]
