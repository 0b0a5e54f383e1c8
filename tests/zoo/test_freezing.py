import math

import numpy as np
import pytest

import zoo
from session import Config, Session, layers, load_symbol, optim
from session.errors import ConfigError
from session.graph.symbol import Graph
from tests.zoo.support import build


def parameters(net):
    return list(Graph.of(net).parameters)


def under(net, *prefixes):
    return {name for name in parameters(net) if name.startswith(prefixes)}


@pytest.mark.parametrize("with_loss", [False, True])
def test_fei_fixes_what_feis_example_does(with_loss):
    net = build("resnet50_v2")
    if with_loss:
        net = layers.softmax_output(net, layers.variable("y"))
    fixed = zoo.freeze(net, "fei")
    shapes = Graph.of(net).infer_shapes({"x": (1, 3, 32, 32)})
    assert (len(fixed), sum(math.prod(shapes[name]) for name in fixed)) == (113, 267_974)
    assert set(fixed) == {
        name
        for name in parameters(net)
        if "running" not in name
        and (name.startswith(("features.1.", "features.5.")) or name.endswith(("gamma", "beta")))
    }


@pytest.mark.parametrize(
    ("name", "layers_of_stem"),
    [
        ("resnet50_v2", (0, 1, 2, 5)),
        ("resnet18_v2", (0, 1, 2, 5)),
        ("resnet18", (0, 1, 4)),
        ("resnet50", (0, 1, 4)),
        ("resnet50_v1", (0, 1, 4)),
        ("resnet20", (0, 1, 2)),
        ("resnext164", (0, 1, 2)),
        ("lenet", (0,)),
        ("convnet", (0, 2)),
        ("mlp", ()),
    ],
)
def test_stem_ends_with_the_first_stage(name, layers_of_stem):
    net = build(name)
    assert set(zoo.freeze(net, "stem")) == under(net, *(f"features.{n}." for n in layers_of_stem))
    assert set(zoo.freeze(net, "body")) == under(net, "features.")
    assert zoo.freeze(net, "none") == ()


def test_an_imported_network_is_read_by_its_structure(mxnet_fixtures):
    net = load_symbol(mxnet_fixtures / "nets/resnext/net-symbol.json")
    assert set(zoo.freeze(net, "stem")) == under(net, "bn_data", "conv0", "stage1")
    assert set(parameters(net)) - set(zoo.freeze(net, "body")) == {"fc1_weight", "fc1_bias"}


def test_squeezenets_head_is_a_convolution_and_its_stage_ends_at_a_pool(external):
    net = load_symbol(external("public") / "symbols/squeezenet_v1.0-symbol.json")
    assert set(zoo.freeze(net, "stem")) == under(net, "conv1_", "fire2", "fire3", "fire4")
    assert set(parameters(net)) - set(zoo.freeze(net, "body")) == under(net, "conv10")


def test_a_gate_does_not_end_the_stage():
    x = layers.conv2d(layers.variable("x"), 4, 3, padding=1, name="stem")
    for unit in ("a", "b"):
        gate = layers.conv2d(layers.global_avg_pool(x), 4, 1, name=f"{unit}.gate")
        x = x + layers.conv2d(x, 4, 1, name=f"{unit}.mix") * layers.sigmoid(gate)
    net = layers.dense(layers.conv2d(x, 4, 3, stride=2, name="later"), 3)
    assert set(zoo.freeze(net, "stem")) == under(net, "stem.", "a.", "b.")


def test_body_frees_the_head_of_every_output_and_none_of_an_embedding():
    features = build("resnet20")["flatten0"]
    heads = [layers.dense(features, 3, name=name) for name in ("colour", "shape")]
    assert set(zoo.freeze(heads, "body")) == set(parameters(features))
    assert set(zoo.freeze(features, "body")) == set(parameters(features))


@pytest.mark.parametrize(("policy", "adapts"), [("fei", True), ("stem", False), ("body", False)])
def test_only_fei_leaves_the_fixed_norms_statistics_adapting(policy, adapts):
    net = layers.softmax_output(build("resnet20"), layers.variable("y"))
    fixed = zoo.freeze(net, policy)
    batch = {"x": np.random.default_rng(0).normal(3, 1, (2, 3, 8, 8)), "y": np.array([1, 2])}
    config = Config(data={"x": (2, 3, 8, 8)}, labels=["y"], fixed_params=fixed, backend="reference")
    session = Session(net, config)
    before = session.get_params()
    session.fit_and_eval(optim.SGD(0.1, weight_decay=0.1), batch)
    moved = {name for name, array in session.get_params().items() if (array != before[name]).any()}
    assert moved == set(before) - set(fixed)
    assert ("features.1.running_mean" in moved) == adapts


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(ConfigError, match="'head' is not a preset.*fei, stem, body, none"):
        zoo.freeze(build("mlp"), "head")


def test_fei_goes_by_a_parameters_role_and_not_by_its_name():
    x = layers.dense(layers.variable("x"), 4, name="hidden")
    x = x * layers.parameter("scale", (1, 4), role="norm") + layers.parameter("last.beta", (1, 4))
    assert zoo.freeze(layers.dense(x, 2), "fei") == ("scale",)


@pytest.mark.parametrize(
    ("name", "count", "prefixes"),
    [
        ("resnet18", 0, ["0", "1"]),
        ("resnet18", 3, ["0", "1", "4", "5.0"]),
        ("resnet50", 0, ["0", "1"]),
        ("resnet20_v2", 9, ["0", "1", "2", "3", "4"]),
        ("vit_tiny", 0, ["0"]),
        ("dinov2_small", 2, ["0", "1.0", "1.1"]),
        ("convnext_atto", 0, ["0"]),
        ("convnext_atto", 3, ["0", "1", "2.downsample", "2.0"]),
        ("mobilenet_v2", 0, ["0"]),
        ("mobilenet_v3_large", 0, ["0"]),
        ("efficientnet_b0", 0, ["0"]),
        ("efficientnet_b0", 2, ["0", "1", "2.0"]),
    ],
)
def test_a_number_fixes_the_stem_and_as_many_blocks(name, count, prefixes):
    net = build(name)
    assert set(zoo.freeze(net, count)) == under(net, *(f"features.{p}." for p in prefixes))


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("resnet18", 9, "freeze 9: the network has 8 blocks"),
        ("resnet18", -1, "from 0, for the stem alone, to 8"),
        ("resnet18", True, "True is not a preset"),
        ("lenet", 1, "no family whose blocks the zoo knows"),
    ],
)
def test_a_number_of_blocks_that_the_network_lacks_is_refused(name, count, message):
    with pytest.raises(ConfigError, match=message):
        zoo.freeze(build(name), count)
