"""A family that the zoo has never heard of needs its record and a place in the catalog."""

import json

import numpy as np
import pytest

import zoo
from session import layers, save_symbol
from session.base.patterns import guess_prefix
from session.data import Preprocessing
from session.errors import WeightsError
from session.formats.container import write_file
from session.formats.safetensors import write_safetensors
from session.graph.ops.arithmetic import Add
from session.graph.symbol import Graph
from tests.zoo.support import assembled, assert_close, build, formula_weights, outputs, session_for
from zoo import catalog
from zoo.family import Family, Naming, Network, Reading
from zoo.weights.export import to_timm
from zoo.weights.opening import open_weights


def toy(x, eps=None):
    """Patches with a position table, then two blocks on a map of one size."""
    x = layers.conv2d(x, 4, 2, stride=2, bias=False, name="features.0")
    x = x + layers.parameter("features.position", (1, 4, 2, 2))
    for block in ("features.1", "features.2"):
        x = x + layers.tanh(layers.conv2d(x, 4, 1, bias=False, name=f"{block}.mix"))
    return layers.flatten(layers.global_avg_pool(x))


def joined(arrays):
    """Their library keeps each 1x1 convolution as two matrices."""
    whole = {key: array for key, array in arrays.items() if not key.endswith(("top", "bottom"))}
    for layer in (key.removesuffix("top") for key in arrays if key.endswith("top")):
        matrix = np.concatenate([arrays[f"{layer}top"], arrays[f"{layer}bottom"]])
        whole[f"{layer}weight"] = matrix[:, :, None, None]
    return whole


def split(arrays):
    parts = {key: array for key, array in arrays.items() if not key.startswith("blocks")}
    for layer in ("blocks.0.", "blocks.1."):
        matrix = arrays[f"{layer}weight"][:, :, 0, 0]
        parts[f"{layer}top"], parts[f"{layer}bottom"] = np.split(matrix, 2)
    return parts


def readings(clues):
    prefix, usual = guess_prefix(clues.arrays, ["where"]), Preprocessing((4, 4), mean=(0.5,))
    yield Reading(SMALL, THEIRS, prefix, follows_config=bool(clues.config), preprocessing=usual)


def blocks(graph):
    has_table = any(use.slot is None for use in graph.parameters.values())
    return [node for node in graph.nodes if isinstance(node.op, Add)][1:] if has_table else []


LAYERS = {
    "features.0": "patches",
    "features.position": "where",
    "features.1.mix": "blocks.0",
    "features.2.mix": "blocks.1",
}
SMALL = Network(toy, (3, 4, 4), block_count=2)
THEIRS = Naming("Toys", "torch", lambda graph: LAYERS, "top_layer", unpack=joined, pack=split)
TOY = Family(
    "toy",
    {"toy_small": SMALL},
    readings,
    default="toy_small",
    blocks=blocks,
    stem_blocks=1,
    timm={"toy_patch2": SMALL},
    timm_naming=THEIRS,
    model_types=["toy"],
    config_values={"hidden_act": ["tanh"]},
    processor=lambda settings: {"size": settings["crop_size"], "crop_pct": 1.0},
)

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(2, 3, 4, 4)).astype(np.float32)
SHAPES = {
    "patches.weight": (4, 3, 2, 2),
    "where": (1, 4, 2, 2),
    **{f"blocks.{block}.{half}": (2, 4) for block in (0, 1) for half in ("top", "bottom")},
    "top_layer.weight": (5, 4),
    "top_layer.bias": (5,),
}
STORED = {key: RNG.normal(size=shape).astype(np.float32) for key, shape in SHAPES.items()}


def expected_logits():
    patches = IMAGES.reshape(2, 3, 2, 2, 2, 2)
    x = np.einsum("nchiwj,fcij->nfhw", patches, STORED["patches.weight"]) + STORED["where"]
    for block in ("blocks.0", "blocks.1"):
        matrix = np.vstack([STORED[f"{block}.top"], STORED[f"{block}.bottom"]])
        x = x + np.tanh(np.einsum("fc,nchw->nfhw", matrix, x))
    return x.mean((2, 3)) @ STORED["top_layer.weight"].T + STORED["top_layer.bias"]


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "FAMILIES", [*catalog.FAMILIES, TOY])
    path = tmp_path / "model.safetensors"
    write_safetensors(path, {f"module.{key}": array for key, array in STORED.items()})
    return path


@pytest.mark.parametrize("model", [None, "Toy", "toy_small"])
def test_it_is_recognised_from_bare_weights(weights, model):
    assembly = assembled(weights, model)
    assert (assembly.name, assembly.input_shape) == ("toy_small", (3, 4, 4))
    assert assembly.preprocessing.mean == (0.5,)
    assert_close(outputs(assembly, IMAGES), expected_logits())


def test_it_is_built_loaded_and_exported(weights):
    assert {"toy", "toy_small"} <= set(zoo.names())
    with layers.scope("mine"):
        net = build("toy", 5)
    session = session_for(net, IMAGES)
    assert zoo.load_weights(session, weights).fresh == ()
    assert_close(session.forward_only({"x": IMAGES})[0], expected_logits())
    architecture, state, ends = to_timm(net, session.get_params())
    assert (architecture, *ends.values()) == ("toy_patch2", "patches", "top_layer")
    np.testing.assert_equal(state, STORED)


def test_it_is_frozen_by_its_blocks(weights):
    stem = {"features.0.weight", "features.position", "features.1.mix.weight"}
    assert set(zoo.freeze(build("toy"), "stem")) == stem
    assert set(zoo.freeze(build("toy"), "body")) == {*stem, "features.2.mix.weight"}


def test_its_config_is_read_and_its_look_alikes_are_refused(weights):
    config = {"model_type": "toy", "hidden_act": "tanh", "id2label": dict(enumerate("abcde"))}
    weights.with_name("config.json").write_text(json.dumps(config))
    weights.with_name("preprocessor_config.json").write_text('{"size": 9, "crop_size": 4}')
    opened = open_weights(weights)
    assert opened.classes == tuple("abcde")
    assert (opened.preprocessing.size, opened.preprocessing.std) == ((4, 4), (0.5,))
    weights.with_name("config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    with pytest.raises(WeightsError, match="has hidden_act 'relu', which the zoo cannot"):
        assembled(weights)


def test_its_near_misses_are_explained(weights):
    write_safetensors(weights, STORED | {"blocks.1.gate": np.ones(4, np.float32)})
    with pytest.raises(WeightsError, match="like a toy in the names of Toys, but blocks.1.gate"):
        assembled(weights)


@pytest.mark.parametrize("widths", [(8, 12, 16), (8, 8, 8)])
def test_a_mobilenet_v2_is_of_no_known_family(tmp_path, widths):
    def convolved(x, filters, kernel, **settings):
        return layers.batch_norm(layers.conv2d(x, filters, kernel, padding=kernel // 2, **settings))

    x = convolved(layers.variable("data"), 8, 3)
    for width in widths:
        for stride in (2, 1):
            y = layers.relu(convolved(x, 6 * width, 1))
            y = layers.relu(convolved(y, 6 * width, 3, stride=stride, groups=6 * width))
            y = convolved(y, width, 1)
            x = x + y if stride == 1 else y
    net = layers.dense(layers.global_avg_pool(x), 10)
    save_symbol(Graph.of(net), tmp_path / "net-symbol.json")
    write_file(tmp_path / "net-0000.params", formula_weights(net, (3, 32, 32)))
    assert assembled(tmp_path).title == "a network that is not in the zoo"
    with pytest.raises(WeightsError, match="does not fit resnext; it holds a network that"):
        assembled(tmp_path, "resnext")
