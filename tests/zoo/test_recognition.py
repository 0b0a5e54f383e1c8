"""Files that have no graph."""

import json
import shutil

import numpy as np
import pytest

from session import load_symbol
from session.errors import FormatError, WeightsError
from session.formats.container import write_file
from session.formats.safetensors import write_safetensors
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
    session_for,
    softmax,
    write_case,
)
from zoo.structure.identity import eps_values
from zoo.weights.opening import open_weights

TIMM_CONFIG = {
    "architecture": "resnet18",
    "label_names": ["a", "b", "c", "d", "e"],
    "pretrained_cfg": {
        "input_size": [3, 160, 160],
        "mean": [0.1, 0.2, 0.3],
        "std": [0.4, 0.5, 0.6],
        "crop_pct": 0.95,
        "interpolation": "bicubic",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "naming"), [(name, naming) for name, case in CASES.items() for naming in case["keys"]]
)
def test_weights_give_their_own_librarys_outputs(tmp_path, name, naming):
    assembly = assembled(write_case(tmp_path, name, naming))
    assert_close(outputs(assembly, formula.images()), CASES[name]["output"])
    known = {
        "torchvision_resnet18": "resnet18",
        "timm_resnext50_32x4d": "resnext50_32x4d",
        "gluon_cifar_resnet20_v1": "resnet20",
        "gluon_cifar_resnet20_v2": "resnet20_v2",
    }
    assert assembly.name == known.get(name)


@pytest.mark.parametrize("name", ["resnet_v2", "resnext"])
def test_checkpoints_give_mxnets_outputs_without_their_symbol(tmp_path, mxnet_fixtures, name):
    folder = mxnet_fixtures / "nets" / name
    expected = np.load(folder / "expected.npz")
    assembly = assembled(shutil.copy(folder / "net-0000.params", tmp_path))
    assert_close(softmax(outputs(assembly, expected["data"])), expected["output"])


@pytest.mark.slow
@pytest.mark.parametrize("symbol", ["resnet-18", "resnext-50", "resnet18_v1", "resnet50_v2"])
def test_published_checkpoints_compute_the_same_without_their_symbol(tmp_path, external, symbol):
    net = load_symbol(external("public") / f"symbols/{symbol}-symbol.json")
    net = net["fc1"] if "-" in symbol else net
    arrays = formula_weights(net, (3, 224, 224))
    write_file(tmp_path / "net.params", arrays)
    session = session_for(net, formula.images(), "data")
    session.set_params(arrays)
    assembly = assembled(tmp_path / "net.params")
    (expected,) = session.forward_only({"data": formula.images()})
    assert_close(outputs(assembly, formula.images()), expected)
    assert assembly.name == (None if "-" in symbol else symbol)
    assert eps_values(Graph.of(assembly.logits)) == eps_values(Graph.of(net))


@pytest.mark.parametrize("name", ["resnext164", "resnet56_v2", "lenet", "mlp", "fc_simple"])
def test_the_zoos_own_names_are_recognised(tmp_path, name):
    sample = (3, 32, 32) if name.startswith("res") else (1, 28, 28)
    write_file(tmp_path / "net.params", formula_weights(build(name), sample))
    weights = open_weights(tmp_path / "net.params")
    assert (weights.name, weights.input_shape, weights.class_count) == (name, sample, 10)


def test_the_mnist_examples_names_are_recognised(tmp_path):
    arrays = formula_weights(build("mlp"), (784,))
    keys = [f"arg:fc{layer}_{role}" for layer in (1, 2, 3) for role in ("weight", "bias")]
    write_file(tmp_path / "mlp-0001.params", dict(zip(keys, arrays.values(), strict=True)))
    assembly = assembled(tmp_path, "mlp")
    assert np.array_equal(assembly.arrays["features.2.weight"], arrays["features.2.weight"])


@pytest.mark.parametrize(
    ("change", "eps"),
    [
        ({}, 1e-5),
        ({"output.weight__grad": np.zeros((5, 128), np.float32)}, 2e-5),
        ({"features.0.running_mean": np.full(3, 120, np.float32)}, 2e-5),
    ],
)
def test_feis_files_get_feis_eps_and_gluons_get_gluons(tmp_path, change, eps):
    arrays = case_arrays("gluon_v2_bottleneck") | change
    weights = open_weights(write_case(tmp_path, "gluon_v2_bottleneck", arrays=arrays))
    assert eps_values(weights.graph) == {eps}
    assert f"Assumed that its batch norms have eps {eps:g}." in weights.notes


@pytest.mark.parametrize("name", ["timm_bottleneck", "transformers_basic", "gluon_v2_basic"])
@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.model."])
def test_a_prefix_is_taken_off_and_reported(tmp_path, name, prefix):
    arrays = {prefix + key: array for key, array in case_arrays(name).items()}
    assembly = assembled(write_case(tmp_path, name, arrays=arrays | {"epoch": np.ones(1)}))
    assert_close(outputs(assembly, formula.images()), CASES[name]["output"])
    assert f"The prefix {prefix!r} is taken off them." in assembly.notes
    assert "The network has no use for epoch." in assembly.notes


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_half_precision_is_widened(tmp_path, dtype):
    arrays = {k: a.astype("<f4") for k, a in case_arrays("timm_bottleneck").items() if a.ndim}
    header, body = {}, b""
    for key, array in arrays.items():
        halves = array.astype("<f2") if dtype == "F16" else array.view("<u2")[..., 1::2]
        offsets = [len(body), len(body) + halves.nbytes]
        header[key] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        body += halves.tobytes()
    text = json.dumps(header).encode()
    (tmp_path / "half.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + body)
    found = open_weights(tmp_path / "half.safetensors").arrays["output.weight"]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, arrays["fc.weight"], rtol=2**-7, atol=2**-24)


@pytest.mark.parametrize("where", ["beside", "inside"])
def test_timms_config_gives_the_preprocessing_and_the_classes(tmp_path, where):
    if where == "beside":
        write_case(tmp_path, "torchvision_resnet18", config=TIMM_CONFIG)
    else:
        header = {"config": json.dumps(TIMM_CONFIG)}
        write_safetensors(tmp_path / "a.safetensors", case_arrays("torchvision_resnet18"), header)
    weights = open_weights(tmp_path)
    assert weights.classes == ("a", "b", "c", "d", "e")
    assert weights.input_shape == (3, 160, 160)
    found = weights.preprocessing
    assert (found.mean, found.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert (found.crop_fraction, found.interpolation) == (0.95, "bicubic")
    assert not any("ssumed" in note for note in weights.notes)


@pytest.mark.parametrize("config", [None, TIMM_CONFIG])
def test_without_a_config_of_its_own_the_assumptions_are_stated(tmp_path, config):
    weights = open_weights(write_case(tmp_path, "timm_bottleneck", config=config))
    assert (weights.preprocessing.mean, weights.classes) == ((0.485, 0.456, 0.406), ())
    said = " ".join(weights.notes)
    assert all(part in said for part in ("as in torchvision", "3x224x224", "of ImageNet"))
    assert weights.notes[-2:] == (weights.size_note, weights.pixel_note)


def test_transformers_files_give_the_preprocessing_and_the_classes(tmp_path):
    settings = {"size": {"shortest_edge": 96}, "image_mean": [0.1, 0.2, 0.3], "do_rescale": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    weights = open_weights(write_case(tmp_path, "transformers_bottleneck"))
    assert (weights.classes, weights.input_shape) == (("ant", "bee", "cat"), (3, 96, 96))
    assert np.allclose(np.multiply(weights.preprocessing.mean, 255), (0.1, 0.2, 0.3))
    assert open_weights(write_case(tmp_path, "transformers_basic")).classes == ()  # LABEL_0, ...


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("timm_bottleneck", {"architecture": "resnetblur50"}, "architecture 'resnetblur50'"),
        (
            "timm_bottleneck",
            {"architecture": "resnet50", "global_pool": "max"},
            "global_pool 'max'",
        ),
        (
            "timm_bottleneck",
            {"architecture": "resnet50", "model_args": {"act_layer": "silu", "drop_rate": 0.1}},
            "act_layer 'silu'",
        ),
        ("transformers_basic", {"model_type": "resnet", "hidden_act": "gelu"}, "hidden_act 'gelu'"),
        (
            "transformers_basic",
            {"model_type": "resnet", "downsample_in_first_stage": True},
            "downsample_in_first_stage True",
        ),
    ],
)
def test_look_alikes_that_compute_something_else_are_refused(tmp_path, name, config, message):
    with pytest.raises(WeightsError, match=f"has {message}, which the zoo cannot reproduce"):
        assembled(write_case(tmp_path, name, config=config))


def test_a_damaged_config_is_named(tmp_path):
    path = write_case(tmp_path, "timm_bottleneck")
    (tmp_path / "config.json").write_text('{"architecture": ')
    with pytest.raises(FormatError, match="config.json: Invalid JSON"):
        assembled(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features.3.1.body.3.weight": None}, "features.3.1.body.3.weight is missing"),
        ({"features.2.0.body.1.running_var": None}, "body.1.running_var is missing"),
        (
            {"features.3.0.body.0.weight": np.ones((24, 16, 3, 3), np.float32)},
            r"features.3.0.body.0.weight has shape \(24, 16, 3, 3\) .* needs \(32, 16, 3, 3\)",
        ),
        ({"features.2.0.se.0.weight": np.ones((4, 16), np.float32)}, "se.0.weight has no place"),
    ],
)
def test_a_near_miss_says_what_is_wrong(tmp_path, change, message):
    name = "gluon_cifar_resnet20_v1"
    arrays = {k: a for k, a in (case_arrays(name) | change).items() if a is not None}
    with pytest.raises(WeightsError, match=f"looks like a resnet .*{message}"):
        assembled(write_case(tmp_path, name, arrays=arrays), "resnet20")


def test_torch_names_with_another_stem_are_not_guessed_at(tmp_path):
    arrays = case_arrays("timm_bottleneck") | {"conv1.weight": np.ones((64, 3, 3, 3), np.float32)}
    with pytest.raises(WeightsError, match="not those of a network that the zoo knows"):
        assembled(write_case(tmp_path, "timm_bottleneck", arrays=arrays))


def test_foreign_names_are_shown_and_nothing_loads(mxnet_fixtures):
    with pytest.raises(WeightsError, match=r"its names \(conv_weight, .*symbol JSON"):
        assembled(mxnet_fixtures / "params/module.params", "resnet20")
    with pytest.raises(WeightsError, match="holds no arrays"):
        open_weights(mxnet_fixtures / "params/empty.params")
