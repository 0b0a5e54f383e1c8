"""Heads as people save them: none, one logit, or several layers."""

import numpy as np
import pytest

import zoo
from session import ModelInfo, layers, save_symbol
from session.errors import WeightsError
from session.formats.safetensors import write_safetensors
from session.graph.symbol import Graph
from tests.fixtures.zoo import formula
from tests.zoo.support import (
    CASES,
    assembled,
    assert_close,
    build,
    case_arrays,
    outputs,
    session_for,
    softmax,
    write_case,
    write_own,
)
from zoo.families.mobilenets.namings import TORCHVISION
from zoo.weights.opening import open_weights

RNG = np.random.default_rng(0)
IMAGES = formula.images()
FEATURES = np.array(CASES["timm_headless"]["output"])
WIDTH = FEATURES.shape[1]


def linear(name, inputs, units):
    shapes = {f"{name}.weight": (units, inputs), f"{name}.bias": (units,)}
    return {key: RNG.normal(0, 0.1, shape).astype(np.float32) for key, shape in shapes.items()}


def norm(name, width):
    slots = ("weight", "bias", "running_mean", "running_var")
    return {f"{name}.{slot}": RNG.uniform(0.5, 2, width).astype(np.float32) for slot in slots}


def through(head, name, x):
    return x @ head[f"{name}.weight"].T + head[f"{name}.bias"]


def with_head(folder, head, prefix=""):
    body = {prefix + key: array for key, array in case_arrays("timm_headless").items()}
    return write_case(folder, "timm_headless", arrays=body | head)


def both_chances(logit):
    chance = 1 / (1 + np.exp(-logit))
    return np.hstack([1 - chance, chance])


@pytest.mark.parametrize(
    "name", ["resnet18", "lenet", "convnext_atto", "mobilenet_v3_small", "vit_tiny"]
)
def test_no_classes_give_what_the_head_would_read(name):
    features, whole = Graph.of(build(name, 0)), Graph.of(build(name))
    assert features.outputs[0].name == whole["output"].inputs[0].name
    assert zoo.freeze(features, "body") == zoo.freeze(whole, "body") == tuple(features.parameters)


@pytest.mark.parametrize("name", ["fc", "fc.1"])
def test_one_logit_gives_two_classes_through_a_sigmoid(tmp_path, name):
    head = linear(name, WIDTH, 1)
    assembly = assembled(with_head(tmp_path, head), "resnet", classes=["no", "yes"], named=True)
    assert (assembly.head_kept, assembly.ending) == (True, "softmax")
    assert_close(softmax(outputs(assembly, IMAGES)), both_chances(through(head, name, FEATURES)))
    assert "its sigmoid is the probability of the second, 'yes'." in " ".join(assembly.notes)


@pytest.mark.parametrize(
    ("synset", "classes"), [("", ("0", "1")), ("a\nb", ("a", "b")), ("cat", ("not cat", "cat"))]
)
def test_the_classes_of_one_logit_have_one_name_or_two(tmp_path, synset, classes):
    (tmp_path / "synset.txt").write_text(synset)
    assert assembled(with_head(tmp_path, linear("fc", WIDTH, 1))).classes == classes


@pytest.mark.parametrize("top", ["plain", "map", "norm"])
def test_one_logit_in_a_graph_keeps_its_probability(tmp_path, top):
    x = layers.conv2d(layers.variable("x"), 4, 3)
    x = layers.global_avg_pool(layers.conv2d(x, 1, 1)) if top == "map" else layers.dense(x, 1)
    x = layers.flatten(layers.batch_norm(x) if top == "norm" else x)
    images = RNG.normal(size=(2, 3, 4, 4)).astype(np.float32)
    session = session_for(layers.sigmoid(x), images)
    session.set_params(write_own(tmp_path / "w.params", layers.sigmoid(x), (3, 4, 4)))
    found = softmax(outputs(assembled(tmp_path), images))
    assert_close(found[:, 1:], session.forward_only({"x": images})[0])


@pytest.mark.parametrize("loss", [layers.squared_error, layers.softmax_output])
def test_a_regression_and_a_run_on_one_class_keep_their_one_output(tmp_path, loss):
    net = loss(build("fc_simple", 1), layers.variable("y"))
    write_own(tmp_path / "w.params", net, (1, 4, 4), ModelInfo(classes=("a",)))
    assert assembled(tmp_path).classes == ("a",)


STACKS = {
    "hidden": ("", linear("fc.0", WIDTH, 8) | linear("fc.3", 8, 3)),
    "norm": ("", linear("fc.0", WIDTH, 8) | norm("fc.1", 8) | linear("fc.10", 8, 1)),
    "norm first": ("module.", norm("module.fc.0", WIDTH) | linear("module.fc.2", WIDTH, 3)),
    "numbered": ("", linear("fc", WIDTH, 8) | linear("fc2", 8, 3)),
    "other pooling": ("", linear("fc.1", 2 * WIDTH, 3)),
    "renamed": ("", norm("classifier.0", WIDTH) | linear("classifier.1", WIDTH, 3)),
    "wrapped": ("backbone.", linear("head.0", WIDTH, 8) | linear("head.2", 8, 3)),
}


@pytest.mark.parametrize(("prefix", "head"), STACKS.values(), ids=STACKS)
def test_a_head_of_several_layers_is_not_guessed_at(tmp_path, prefix, head):
    path = with_head(tmp_path, head, prefix)
    assert open_weights(path).unwired == tuple(head)
    assembly = assembled(path, classes="abc")
    assert (assembly.head_kept, assembly.head) == (False, ("output.weight", "output.bias"))
    assert "between the layers. It is replaced by one for 3 classes." in assembly.notes[-1]


def test_transformers_usual_head_may_be_the_first_of_two_layers(tmp_path):
    arrays = case_arrays("transformers_bottleneck") | linear("classifier.4", 3, 2)
    assembly = assembled(write_case(tmp_path, "transformers_bottleneck", arrays=arrays))
    assert assembly.classes == ()
    assert "classifier.1.weight, classifier.1.bias, classifier.4.weight" in assembly.unknown_head


def test_the_head_of_another_task_is_no_second_layer(tmp_path):
    head = linear("fc", WIDTH, 3) | linear("fc2", WIDTH, 4)
    assembly = assembled(with_head(tmp_path, head))
    assert_close(outputs(assembly, IMAGES), through(head, "fc", FEATURES))


@pytest.mark.parametrize(
    ("keeps_hidden", "width", "head", "classes"),
    [
        (False, 576, {"classifier": 3}, 3),
        (False, 576, {"classifier.0": 8, "classifier.3": 3}, 0),
        (True, 1024, {"classifier.3.1": 1}, 2),
        (True, 1024, {"classifier.2": 3}, 0),
    ],
)
def test_a_mobilenet_v3_shares_its_classifier_with_the_head(
    tmp_path, keeps_hidden, width, head, classes
):
    body = Graph.of(build("mobilenet_v3_small", 0))
    shapes, keys = body.infer_shapes({"x": (1, 3, 32, 32)}), TORCHVISION["mobilenet_v3"].table(body)
    arrays = {
        keys[n]: np.ones(shapes[n], np.float32) for n in keys if keeps_hidden or "hidden" not in n
    }
    for layer, units in head.items():
        arrays, width = arrays | linear(layer, width, units), units
    write_safetensors(tmp_path / "model.safetensors", arrays)
    assembly = assembled(tmp_path)
    assert (len(assembly.classes), bool(assembly.unknown_head)) == (classes, not classes)


def test_a_graph_of_the_users_tells_what_stood_between_the_layers(tmp_path):
    head = STACKS["hidden"][1]
    expected = through(head, "fc.3", np.tanh(through(head, "fc.0", FEATURES)))
    path = with_head(tmp_path, head)
    features = assembled(path).logits
    net = layers.dense(layers.tanh(layers.dense(features, 8)), 3)
    session = session_for(net, IMAGES)
    assert zoo.load_weights(session, path).unused == ()
    assert_close(session.forward_only({"x": IMAGES})[0], expected)
    save_symbol(net, symbol := tmp_path / "mine.json")
    assert_close(outputs(assembled(path, str(symbol)), IMAGES), expected)
    with pytest.raises(WeightsError, match="has no layers wired like those of dense0.weight"):
        zoo.load_weights(session_for(layers.dense(features, 3), IMAGES), path)


@pytest.mark.parametrize("name", ["resnet20", "convnext_atto", "mobilenet_v3_small", "vit_tiny"])
@pytest.mark.parametrize("policy", ["body", "fei", "stem"])
def test_no_preset_fixes_a_heads_hidden_layers(name, policy):
    features = build(name, 0)
    x = layers.relu(layers.batch_norm(layers.dense(features, 8)))
    net = layers.dense(layers.dropout(layers.gelu(layers.dense(x, 8)), 0.5), 3)
    assert zoo.freeze(net, policy) == zoo.freeze(features, policy)


def test_a_projection_to_an_embedding_is_the_bodys():
    embedding = layers.batch_norm(layers.dense(build("resnet20", 0), 8))
    assert zoo.freeze(layers.dense(embedding, 3), "body") == tuple(Graph.of(embedding).parameters)
