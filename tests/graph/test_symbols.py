import numpy as np
import pytest

from session import layers
from session.errors import GraphError
from session.graph.symbol import Graph

x, y = layers.variable("x"), layers.variable("y")


def small_net():
    features = layers.flatten(layers.relu(layers.conv2d(x, 4, 3, bias=False)))
    return layers.softmax_output(layers.dense(features, 3), y)


def test_automatic_names_depend_on_the_graph_alone():
    expected = ["x", "conv0.weight", "conv0", "relu0", "flatten0", "dense0.weight", "dense0.bias"]
    assert (
        small_net().names() == small_net().names() == [*expected, "dense0", "y", "softmax_output0"]
    )


def test_scopes_nest_and_leave_inputs_alone():
    with layers.scope("a"), layers.scope("b"):
        net = layers.batch_norm(layers.relu(layers.variable("x")), name="norm")
    parameters = [f"a.b.norm.{role}" for role in ("gamma", "beta", "running_mean", "running_var")]
    assert net.names() == ["x", "a.b.relu0", *parameters, "a.b.norm"]


def test_an_automatic_name_avoids_a_given_one():
    net = layers.relu(layers.relu(x), name="relu0")
    assert net.names() == ["x", "relu1", "relu0"]


def test_a_cut_keeps_its_names_and_shares_its_layers_with_the_whole():
    left, right = layers.dense(x, 2), layers.dense(x, 2)
    net = left + right
    graph = Graph.of([net, layers.dense(net["dense1"], 5)])
    assert net["dense1"].names() == ["x", "dense1.weight", "dense1.bias", "dense1"]
    assert [name for name in graph.parameters if name.endswith("weight")] == [
        "dense0.weight",
        "dense1.weight",
        "dense2.weight",
    ]
    assert graph.outputs[1].inputs[0] is graph["dense1"]


def test_a_graph_deeper_than_the_recursion_limit_works():
    net = x
    for _ in range(5000):
        net = layers.relu(net)
    assert Graph.of(net).infer_shapes({"x": (1, 2)})["relu4999"] == (1, 2)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ((0, -1), (2, 60)),
        ((-1, 20), (6, 20)),
        ((0, -2), (2, 3, 4, 5)),
        ((-3, -2), (6, 4, 5)),
        ((0, 0, -4, 2, -1, 0), (2, 3, 2, 2, 5)),
    ],
)
def test_reshape_follows_mxnets_codes(target, expected):
    net = layers.reshape(x, target, name="out")
    assert Graph.of(net).infer_shapes({"x": (2, 3, 4, 5)})["out"] == expected


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: layers.conv2d(x, 8, 3, groups=2, name="mix"),
            "mix: 3 input channels do not divide",
        ),
        (lambda: layers.conv2d(x, 8, 9), "conv0: a window of 9x9 does not fit a map of 8x8"),
        (
            lambda: layers.conv2d(layers.flatten(x), 8, 1),
            r"expected an input of shape \(N, C, H, W\)",
        ),
        (lambda: x + layers.conv2d(x, 4, 1), r"add0: shapes .* do not broadcast"),
        (lambda: layers.concat(x, layers.max_pool(x, 2)), "must agree on every axis but 1"),
        (lambda: layers.reshape(x, (7, -1)), r"cannot be reshaped to \(7, -1\)"),
        (lambda: layers.softmax_output(x, y, class_weights=[1, 2]), "2 class weights for 192"),
        (lambda: x * layers.variable("z"), "the shape of its input 'z' is not given"),
        (lambda: layers.relu(layers.relu(x, name="a"), name="a"), "Two nodes are named 'a'"),
        (lambda: small_net()["flaten0"], "no node 'flaten0'. Did you mean 'flatten0'"),
        (lambda: layers.conv2d(x, 0, 3), "filters takes whole numbers of 1 or more, not 0"),
        (lambda: layers.conv2d(x, 4, 2.5), "kernel must be a whole number, not 2.5"),
        (lambda: layers.conv2d(x, 4, (3, 3, 3)), r"one number or \(height, width\)"),
        (lambda: layers.max_pool(x, 2, padding=2), "must be smaller than the kernel"),
        (lambda: layers.dropout(x, 1), "rate must be at least 0 and below 1"),
        (lambda: layers.batch_norm(x, momentum=9), "momentum must be a finite number from 0 to 1"),
        (lambda: layers.relu(np.ones(3)), "expected a symbol.* but got ndarray"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(GraphError, match=message):
        Graph.of(build()).infer_shapes({"x": (2, 3, 8, 8)})
