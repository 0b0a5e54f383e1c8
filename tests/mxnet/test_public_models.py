"""Files that other people wrote with MXNet, from 2016 on."""

import json

import numpy as np
import pytest

from session import Config, Session, layers, load_symbol
from session.formats.symbol_json import read_graph
from tests.mxnet.recorded import BACKENDS, assert_matches, with_prefix

TRAINED = [
    "cifar-resnet20-v1",
    "lenet-mnist-module",
    "mlp-mnist-gluon-0.11",
    "mobileface-v3",
    "mtcnn-pnet",
]
GRAPHS = [
    "symbols/resnet-18-symbol",
    "symbols/resnext-50-symbol",
    "symbols/squeezenet_v1.0-symbol",
    "symbols/resnet18_v1-symbol",
    "symbols/resnet50_v2-symbol",
    "legacy/save_000800",
]


def assert_gives_the_recorded_outputs(net, folder, backend, labels=()):
    recorded = np.load(folder / "expected.npz")
    shapes = {"data": recorded["data"].shape}
    session = Session(net, Config(data=shapes, labels=labels, context="cpu", backend=backend))
    (weights,) = folder.glob("*.params")
    assert not session.load_state(weights).fresh
    outputs = session.forward_only({"data": recorded["data"]})
    for output, (key, expected) in zip(
        outputs, sorted(with_prefix(recorded, "output").items()), strict=True
    ):
        assert_matches(output, expected, f"output{key}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", TRAINED)
def test_a_trained_model_gives_mxnets_outputs(model, backend, external):
    folder = external("public") / model
    (symbol,) = folder.glob("*.json")
    labels = read_graph(symbol).labels
    assert_gives_the_recorded_outputs(load_symbol(symbol), folder, backend, labels)


@pytest.mark.parametrize("backend", BACKENDS)
def test_weights_with_no_graph_load_into_layers_named_by_position(backend, external):
    x = layers.variable("data")
    x = layers.max_pool(layers.relu(layers.conv2d(x, 6, 5, name="0")), 2)
    x = layers.max_pool(layers.relu(layers.conv2d(x, 16, 3, name="2")), 2)
    x = layers.relu(layers.dense(layers.flatten(x), 120, name="5"))
    x = layers.dense(layers.relu(layers.dense(x, 84, name="6")), 10, name="7")
    assert_gives_the_recorded_outputs(x, external("public") / "lenet-fashion-gluon", backend)


@pytest.mark.parametrize("stem", GRAPHS)
def test_a_graph_has_mxnets_names_and_shapes(stem, external):
    public = external("public")
    graph = read_graph(public / f"{stem}.json")
    recorded = json.loads((public / f"{stem.removesuffix('-symbol')}.shapes.json").read_text())
    arguments, statistics = recorded["arguments"], recorded["auxiliary"]

    shapes = graph.infer_shapes({"data": arguments["data"]})

    assert [list(shapes[node.name]) for node in graph.outputs] == [*recorded["outputs"].values()]
    assert {n: list(shapes[n]) for n, p in graph.parameters.items() if p.is_statistic} == statistics
    variables = {*graph.inputs, *graph.labels, *graph.parameters} - statistics.keys()
    assert {name: list(shapes[name]) for name in variables} == arguments
