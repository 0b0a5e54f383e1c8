"""Files with a graph, the choice of a model, and heads."""

import json
import shutil

import numpy as np
import pytest

from session import ModelInfo, layers, load_symbol, save_symbol
from session.data import Preprocessing
from session.errors import ConfigError, GraphError, SessionError, WeightsError
from session.formats.cifar import CIFAR10_CLASSES
from session.formats.container import read_file, write_file
from session.graph.symbol import Graph
from tests.fixtures.zoo import formula
from tests.zoo.support import (
    CASES,
    assembled,
    assert_close,
    build,
    case_arrays,
    formula_weights,
    outputs,
    softmax,
    write_case,
    write_own,
)
from zoo.assembly import assemble
from zoo.weights.opening import open_weights

NETS = ["convnet", "gluon_export", "lenet", "mlp", "resnet_v1", "resnet_v2", "resnext"]
TEN = [str(number) for number in range(10)]


@pytest.mark.parametrize("name", NETS)
def test_a_checkpoint_with_its_symbol_gives_mxnets_outputs(mxnet_fixtures, name):
    folder = mxnet_fixtures / "nets" / name
    expected = np.load(folder / "expected.npz")
    logits = outputs(assembled(folder), expected["data"])
    assert_close(logits if name == "gluon_export" else softmax(logits), expected["output"])


@pytest.mark.parametrize(
    ("folder", "model", "sample", "raw_pixels"),
    [
        ("cifar-resnet20-v1", None, (3, 32, 32), False),
        ("cifar-resnet20-v1", "resnet20", (3, 32, 32), False),
        ("cifar-resnet20-v1", "Resnet", (3, 32, 32), False),
        ("lenet-mnist-module", None, (1, 28, 28), False),
        ("mlp-mnist-gluon-0.11", None, (1, 28, 28), False),
        ("mlp-mnist-gluon-0.11", "mlp", (1, 28, 28), False),
        ("mobileface-v3", None, (3, 112, 112), True),
    ],
)
def test_public_models_give_mxnets_outputs(external, folder, model, sample, raw_pixels):
    expected = np.load(external("public") / folder / "expected.npz")
    assembly = assembled(external("public") / folder, model)
    found = outputs(assembly, expected["data"])
    assert_close(softmax(found) if "module" in folder else found, expected["output"])
    assert (assembly.input_shape, assembly.preprocessing.raw_pixels) == (sample, raw_pixels)
    assert ("output.weight" in assembly.arrays) == (model is not None)


def test_gluoncvs_cifar_models_get_the_statistics_they_were_trained_with(tmp_path):
    found = open_weights(write_case(tmp_path, "gluon_cifar_resnet20_v1", "export")).preprocessing
    assert found == Preprocessing(
        (32, 32), mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.2010)
    )


@pytest.mark.parametrize(
    ("mean", "variance", "raw_pixels", "expected_mean"),
    [
        (120, 4000, True, 0),
        (0.47, 0.06, False, 0),
        (0.01, 1.5, False, 0.4914),
        (1, 4000, True, 123.68),
    ],
)
def test_an_input_norm_shows_the_pixels_scale(tmp_path, mean, variance, raw_pixels, expected_mean):
    arrays = case_arrays("gluon_cifar_resnet20_v2")
    arrays["features.0.running_mean"][:], arrays["features.0.running_var"][:] = mean, variance
    found = open_weights(write_case(tmp_path, "gluon_cifar_resnet20_v2", arrays=arrays))
    assert (found.preprocessing.raw_pixels, found.preprocessing.mean[0]) == (
        raw_pixels,
        expected_mean,
    )


def test_our_own_file_needs_no_assumptions(tmp_path):
    preprocessing = Preprocessing((48, 48), mean=(0.5,), bgr=True)
    info = ModelInfo("resnet20", preprocessing=preprocessing, classes=CIFAR10_CLASSES)
    net = layers.softmax_output(build("resnet20"), layers.variable("y"))
    write_own(tmp_path / "best.params", net, (3, 48, 48), info)
    assembly = assembled(tmp_path, "resnet")
    assert (assembly.preprocessing, assembly.input_shape) == (preprocessing, (3, 48, 48))
    assert (assembly.name, assembly.classes) == ("resnet20", CIFAR10_CLASSES)
    assert assembly.notes == (f"{tmp_path / 'best.params'} holds resnet20.",)
    assert (assembly.embedding, assembly.any_size) == ("flatten0", True)


def test_a_symbol_is_found_by_its_names_when_the_files_are_named_otherwise(
    tmp_path, mxnet_fixtures
):
    shutil.copy(mxnet_fixtures / "nets/lenet/net-0000.params", tmp_path / "final.params")
    shutil.copy(mxnet_fixtures / "nets/lenet/net-symbol.json", tmp_path / "graph.json")
    shutil.copy(mxnet_fixtures / "nets/mlp/net-symbol.json", tmp_path / "another.json")
    (tmp_path / "final.json").write_text('{"accuracy": 0.9}')
    assert f"The network is read from {tmp_path / 'graph.json'}." in assembled(tmp_path).notes


@pytest.mark.parametrize(("drop", "add"), [("", ""), ("net0_", ""), ("", "module.")])
def test_a_symbol_can_be_given_as_the_model(tmp_path, mxnet_fixtures, drop, add):
    folder = mxnet_fixtures / "nets/gluon_export"
    stored = read_file(folder / "net-0000.params").arrays
    renamed = {add + key[4:].removeprefix(drop): array for key, array in stored.items()}
    write_file(tmp_path / "w.params", renamed)
    expected = np.load(folder / "expected.npz")
    assembly = assembled(tmp_path, str(folder / "net-symbol.json"))
    assert_close(outputs(assembly, expected["data"]), expected["output"])


def test_a_symbol_takes_the_same_layers_under_other_names(tmp_path):
    with layers.scope("mine"):
        save_symbol(build("resnet20"), symbol := tmp_path / "mine.json")
    assembly = assembled(write_case(tmp_path, "gluon_cifar_resnet20_v1", "export"), str(symbol))
    assert_close(outputs(assembly, formula.images()), CASES["gluon_cifar_resnet20_v1"]["output"])
    assert assembly.head == ("mine.output.weight", "mine.output.bias")


def test_a_symbol_of_other_weights_is_refused(mxnet_fixtures):
    nets = mxnet_fixtures / "nets"
    with pytest.raises(WeightsError, match="lacks 8 of the 8 parameters of .*convolution0_weight"):
        assembled(nets / "mlp", str(nets / "lenet/net-symbol.json"))


def test_a_misshapen_array_is_named_with_both_shapes(tmp_path, mxnet_fixtures):
    folder = shutil.copytree(mxnet_fixtures / "nets/resnet_v1", tmp_path / "net")
    arrays = read_file(folder / "net-0000.params").arrays
    (folder / "net-0000.params").unlink()
    write_file(folder / "net-0000.params", arrays | {"arg:bn0_beta": np.ones(99, np.float32)})
    with pytest.raises(WeightsError, match=r"beta of shape \(\d+,\), but 'bn0_beta' .* \(99,\)"):
        assembled(folder)


def test_an_operator_that_we_lack_is_named_with_its_node(tmp_path, mxnet_fixtures):
    shutil.copy(mxnet_fixtures / "nets/mlp/net-0000.params", tmp_path)
    document = json.loads((mxnet_fixtures / "nets/mlp/net-symbol.json").read_text())
    next(node for node in document["nodes"] if node["name"] == "activation1")["op"] = "RNN"
    (tmp_path / "net-symbol.json").write_text(json.dumps(document))
    with pytest.raises(SessionError, match="(?=.*RNN)(?=.*activation1)"):
        assembled(tmp_path)


@pytest.mark.parametrize(
    ("case", "model", "message"),
    [
        ("gluon_cifar_resnet20_v1", "resnet56", "it holds resnet20. Give the model resnet20"),
        ("gluon_cifar_resnet20_v1", "resnet20_v2", "it holds resnet20. "),
        ("gluon_cifar_resnet20_v1", "resnext", "it holds resnet20. "),
        ("timm_grouped", "resnet", "it holds a resnext that is not in the zoo"),
    ],
)
def test_a_model_that_the_file_does_not_fit_says_what_it_does(tmp_path, case, model, message):
    with pytest.raises(WeightsError, match=f"does not fit {model}; {message}"):
        assembled(write_case(tmp_path, case), model)


def test_a_family_takes_members_that_the_zoo_does_not_list(tmp_path, mxnet_fixtures):
    assert assembled(write_case(tmp_path, "timm_grouped"), "resnext").head_kept
    assert "fc1_weight" in assembled(mxnet_fixtures / "nets/resnext", "resnext").head


@pytest.mark.parametrize(
    ("stored", "classes", "named", "kept", "names"),
    [
        ("abc", "abc", True, True, "abc"),
        ("abc", "abd", True, False, "abd"),
        ("abc", "012", False, True, "abc"),
        ("abc", "01", False, False, "01"),
        ("012", "xyz", True, True, "xyz"),
        ("", "xyz", True, True, "xyz"),
        ("", "wxyz", True, False, "wxyz"),
        ("", None, False, True, "012"),
    ],
)
def test_the_head_is_kept_where_the_classes_agree(tmp_path, stored, classes, named, kept, names):
    info = ModelInfo(classes=tuple(stored))
    write_own(tmp_path / "w.params", build("fc_simple", 3), (1, 4, 4), info)
    assembly = assembled(tmp_path, classes=classes, named=named)
    assert (assembly.head_kept, assembly.classes) == (kept, tuple(names))
    assert assembly.head == ("output.weight", "output.bias")
    assert outputs(assembly, np.ones((2, 1, 4, 4))).shape == (2, len(names))


def test_the_same_classes_in_another_order_keep_their_scores(tmp_path):
    path = write_case(tmp_path, "transformers_bottleneck")
    assembly = assembled(path, classes=["bee", "cat", "ant"], named=True)
    expected = np.array(CASES["transformers_bottleneck"]["output"])[:, [1, 2, 0]]
    assert_close(outputs(assembly, formula.images()), expected)


def test_a_convolutional_head_is_replaced(tmp_path, external):
    symbol = shutil.copy(external("public") / "symbols/squeezenet_v1.0-symbol.json", tmp_path)
    arrays = formula_weights(load_symbol(symbol), (3, 224, 224))
    write_file(tmp_path / "squeezenet_v1.0-0000.params", arrays)
    assembly = assembled(tmp_path, classes="abc")
    assert (assembly.head, assembly.input_shape) == (
        ("conv10_weight", "conv10_bias"),
        (3, 224, 224),
    )
    assert assembly.preprocessing.raw_pixels
    assert outputs(assembly, np.ones((2, 3, 64, 64))).shape == (2, 3)


@pytest.mark.parametrize("top", ["map", "reshape", "norm"])
def test_all_that_depends_on_the_classes_is_replaced(tmp_path, top):
    pooled = layers.global_avg_pool(layers.conv2d(layers.variable("data"), 4, 3, name="body"))
    net = layers.conv2d(pooled, 7, 1, name="scores")
    if top == "reshape":
        net = layers.reshape(net, (-1, 7))
    if top == "norm":
        net = layers.softmax_output(layers.batch_norm(net, name="tail"), layers.variable("y"))
    write_own(tmp_path / "w.params", net, (3, 8, 8))
    assembly = assembled(tmp_path, classes="ab")
    assert set(assembly.arrays) - set(assembly.head) == {"body.weight", "body.bias"}
    assert outputs(assembly, np.ones((2, 3, 8, 8))).shape == (2, 2)


@pytest.mark.parametrize("top", ["map", "norm"])
def test_an_embedding_network_gets_a_head(tmp_path, top):
    net = layers.relu(layers.conv2d(layers.variable("data"), 4, 3, name="output"))
    if top == "norm":
        net = layers.batch_norm(layers.dense(layers.global_avg_pool(net), 2))
    arrays = write_own(tmp_path / "w.params", net, (3, 8, 8))
    assert (assembled(tmp_path).head, assembled(tmp_path).classes) == ((), ())
    assembly = assembled(tmp_path, classes="ab")
    assert (assembly.head, assembly.head_kept) == (("output1.weight", "output1.bias"), False)
    assert set(Graph.of(assembly.logits).parameters) == {*arrays, *assembly.head}
    assert outputs(assembly, np.ones((2, 3, 12, 12))).shape == (2, 2)


def test_outputs_that_could_each_be_the_classes_are_listed(tmp_path):
    x = layers.variable("x")
    write_own(tmp_path / "w.params", [layers.dense(x, 2, name=name) for name in "ab"], (4,))
    with pytest.raises(GraphError, match="has the outputs a, b"):
        assembled(tmp_path)


def test_a_synset_file_names_the_classes(tmp_path, mxnet_fixtures):
    for name in ("net-0000.params", "net-symbol.json"):
        shutil.copy(mxnet_fixtures / "nets/lenet" / name, tmp_path)
    (tmp_path / "synset.txt").write_text("\n".join(CIFAR10_CLASSES) + "\n")
    assert assembled(tmp_path).classes == CIFAR10_CLASSES


def test_a_model_without_weights(mxnet_fixtures):
    fresh = assemble("ResNeXt", None, classes=TEN)
    assert (fresh.name, fresh.input_shape, fresh.input_name) == ("resnext164", (3, 32, 32), "x")
    assert (fresh.arrays, fresh.head_kept, fresh.preprocessing) == ({}, False, None)
    imported = assemble(str(mxnet_fixtures / "nets/resnet_v1/net-symbol.json"), None, classes="ab")
    shapes = Graph.of(imported.logits).infer_shapes({"data": (1, 3, 32, 32)})
    assert shapes[imported.logits.name] == (1, 2)
    with pytest.raises(ConfigError, match="Name a model, or give weights"):
        assemble(None, None, classes=TEN)
