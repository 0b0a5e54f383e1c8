from types import SimpleNamespace

import numpy as np
import pytest

from session import Config, layers
from session.errors import GraphError
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import Graph, layer
from zoo import build
from zoo.evidence import Evidence
from zoo.structure.maps import last_maps

IMAGES = np.random.default_rng(0).normal(size=(2, 3, 4, 6)).astype(np.float32)
DIRECTIONS = np.array([[1, -1, 0], [0, 0, 1]], np.float32)


def maps_of(logits, images=IMAGES):
    """With random weights, which are given too."""
    graph, rng = Graph.of(logits), np.random.default_rng(1)
    shapes = graph.infer_shapes({"x": images.shape})
    arrays = {name: rng.normal(size=shapes[name]).astype(np.float32) for name in graph.parameters}
    network = SimpleNamespace(logits=graph.outputs[0], input_name="x", arrays=arrays, title="test")
    config = Config(data={"x": images.shape}, context="cpu", backend="reference")
    return Evidence(network, config).maps(images, DIRECTIONS), arrays


def doubled(maps, axis):
    size = maps.shape[axis]
    places = np.arange(2 * size) / 2 - 0.25
    return np.apply_along_axis(lambda row: np.interp(places, np.arange(size), row), axis, maps)


def test_the_class_activation_maps_of_two_trunks_add_up():
    x = layers.variable("x")
    fine = layers.relu(layers.conv2d(x, 4, 1, bias=False, name="fine"))
    coarse = layers.relu(layers.conv2d(x, 5, 1, stride=2, bias=False, name="coarse"))
    pooled = [layers.flatten(layers.global_avg_pool(trunk)) for trunk in (fine, coarse)]
    features = layers.dropout(layers.concat(*pooled), 0.5)
    maps, arrays = maps_of(layers.dense(features, 3, name="head"))

    def activation(name, images, columns):
        found = np.einsum("fc,nchw->nfhw", arrays[f"{name}.weight"][..., 0, 0], images).clip(0)
        return np.einsum("nf,nfhw->nhw", DIRECTIONS @ arrays["head.weight"][:, columns], found)

    of_coarse = activation("coarse", IMAGES[..., ::2, ::2], slice(4, None))
    expected = activation("fine", IMAGES, slice(4)) + doubled(doubled(of_coarse, 1), 2)
    assert maps == pytest.approx(expected, abs=1e-4)


def test_a_class_token_is_traced_to_the_patches_that_it_attends_to():
    images = IMAGES[..., :4]
    table = layers.parameter("positions", (1, 16, 3), role="embedding")
    first = layers.parameter("first", (1, 1, 3), role="embedding")
    tokens = layers.concat(first, layer(PositionedTokens(), layers.variable("x"), table))
    k, v = (layers.linear(tokens, 3, bias=False, name=name) for name in "kv")
    mixed = layers.attention(tokens[:, :1], k, v, 1)
    maps, arrays = maps_of(layers.dense(layers.flatten(mixed), 3, name="head"), images)

    for image, direction, found in zip(images, DIRECTIONS, maps, strict=True):
        rows = np.vstack([arrays["first"][0], image.reshape(3, 16).T + arrays["positions"][0]])
        odds = np.exp(rows @ arrays["k.weight"].T @ rows[0] / np.sqrt(3))
        shares = (
            odds / odds.sum() * (rows @ (direction @ arrays["head.weight"] @ arrays["v.weight"]))
        )
        assert found == pytest.approx(16 * shares[1:].reshape(4, 4), abs=1e-4)


def test_patches_that_are_pooled_as_one_column_keep_their_places():
    table = layers.parameter("positions", (1, 4, 3), role="embedding")
    tokens = layer(PositionedTokens(), layers.variable("x"), table)
    column = layers.transpose(layers.reshape(tokens, (0, 0, 1, -1)), (0, 3, 1, 2))
    pooled = layers.flatten(layers.global_avg_pool(column))
    images = IMAGES[..., :2, :2]
    maps, arrays = maps_of(layers.dense(pooled, 3, name="head"), images)
    values = images + arrays["positions"][0].T.reshape(3, 2, 2)
    expected = np.einsum("nc,nchw->nhw", DIRECTIONS @ arrays["head.weight"], values)
    assert maps == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "grid"),
    [
        ("resnet18", (224, 160), (7, 5)),
        ("resnet18", (32, 32), (2, 2)),
        ("dinov2_small", (56, 84), (4, 6)),
    ],
)
def test_the_zoos_networks_are_cut_at_their_last_grid(name, size, grid):
    logits = build(name, layers.variable("x"), num_classes=3)
    assert set(last_maps(logits, "x", (1, 3, *size)).values()) == {grid}


def test_a_network_without_places_is_refused():
    with pytest.raises(GraphError, match="a value for each part of a picture"):
        maps_of(layers.dense(layers.variable("x"), 3), IMAGES[..., :1, :1])
