"""The graph in our weights files."""

import copy
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from session import Config, Session, layers, optim, save_symbol
from session.errors import FormatError, GraphError
from session.formats.graph import decode_graph, encode_graph, stored_operators
from session.graph.symbol import Graph

PINNED = Path(__file__).parents[1] / "fixtures" / "version2" / "operators.json"
x, y = layers.variable("x"), layers.variable("y")


def net():
    scale = layers.parameter("scale", (3,), role="norm")
    table = layers.parameter("table", (1, 3), role="embedding")
    hidden = layers.dense(x, 3, name="fc") * scale + table + layers.constant([1, -2, 0.5])
    return layers.softmax_output(hidden, y, name="loss")


def test_no_stored_operator_or_attribute_is_renamed():
    """Files hold these names. An operator may gain a field, if that has a default."""
    for name, pinned in json.loads(PINNED.read_text()).items():
        assert [field.name for field in fields(stored_operators()[name])][: len(pinned)] == pinned


def test_parameters_start_by_their_role_and_constants_are_not_learnt():
    session = Session(net(), Config(data={"x": (4, 5)}, labels=["y"]))
    start = session.get_params()
    assert list(start) == ["fc.weight", "fc.bias", "scale", "table"]
    assert start["scale"].tolist() == [1, 1, 1] and 0 < abs(start["table"]).max() < 0.1
    assert [row.role for row in session.plan().parameters][2:] == ["norm", "embedding"]
    batch = {"x": np.arange(20).reshape(4, 5) / 20, "y": [0, 1, 2, 0]}
    logits = batch["x"] @ start["fc.weight"].T + start["table"] + [1, -2, 0.5]
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(session.forward_train(batch)[0], expected, rtol=1e-5)
    session.backward()
    errors = expected - np.eye(3)[batch["y"]]
    np.testing.assert_allclose(session.get_grads()["table"][0], errors.mean(0), rtol=1e-4)


def test_what_mxnet_cannot_say_is_saved_and_opens_again(tmp_path):
    session = Session(net(), Config(data={"x": (4, 5)}, labels=["y"]))
    batch = {"x": np.ones((4, 5)), "y": [0, 1, 2, 0]}
    session.fit_and_eval(optim.SGD(0.1), batch)
    session.save_state(tmp_path / "net.params")
    found = Session.load(tmp_path / "net.params").forward_only(batch)
    np.testing.assert_array_equal(found, session.forward_only(batch))
    with pytest.raises(GraphError, match="scale: MXNet's symbol JSON cannot hold this parameter"):
        save_symbol(net(), tmp_path / "net.json")


@pytest.mark.parametrize(
    ("node", "change", "message"),
    [
        ("fc", {"op": "Hologram"}, r"node 'fc' \(Hologram\).* no such operator"),
        ("fc", {"op": "Convolve"}, "no such operator"),
        ("fc", {"attributes": {"units": 3, "glow": 1}}, "no attribute 'glow'"),
        ("fc", {"attributes": {"units": "3"}}, "units: Input should be a valid integer"),
        ("fc", {"attributes": {"units": 0}}, "units takes whole numbers of 1 or more"),
        ("fc", {"attributes": {}}, "units: Field required"),
        ("fc", {"inputs": [0]}, "has 1 inputs, and takes 3"),
        ("fc", {"inputs": [0, 1, 9]}, "9 is not the number of an earlier node"),
        ("fc", {"name": "x"}, "Two nodes are named 'x'"),
        ("scale", {"attributes": {"role": "king"}}, "role: Input should be"),
        ("constant0", {"attributes": {"size": [4], "values": [1.0]}}, "do not fill"),
    ],
)
def test_a_damaged_graph_is_refused_by_name(node, change, message):
    document = copy.deepcopy(encode_graph(Graph.of(net())))
    next(each for each in document["nodes"] if each["name"] == node).update(change)
    with pytest.raises(FormatError, match=f"^net.params: .*{message}"):
        decode_graph(json.loads(json.dumps(document)), "net.params")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.parameter("p", (0, 2)), "axes of 1 or more"),
        (lambda: layers.parameter("p", (2,), role="king"), "role is one of weight, "),
        (lambda: layers.constant([np.nan]), "holds NaN"),
        (lambda: layers.constant(np.zeros(70_000)), "the limit is 65,536"),
        (lambda: Graph.of(layers.parameter("p", (2,)) + layers.parameter("p", (1,))), "Two nodes"),
    ],
)
def test_a_wrong_parameter_or_constant_is_refused(build, message):
    with pytest.raises(GraphError, match=message):
        build()
