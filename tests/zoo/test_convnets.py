"""ConvNeXts, MobileNets and EfficientNets, against what their publishers' libraries recorded."""

import json
from functools import cache

import numpy as np
import pytest

import zoo
from session import Config, Session, init, layers
from session.errors import WeightsError
from session.formats.safetensors import write_safetensors
from session.graph.symbol import Graph
from tests.fixtures.zoo import formula
from tests.zoo.support import CONVNETS, assembled, assert_close, build, session_for
from zoo import catalog
from zoo.structure.identity import family_of
from zoo.weights.configs import HubConfig, read_config, read_preprocessing
from zoo.weights.export import to_timm
from zoo.weights.recognition import recognise

CASES = CONVNETS["cases"]
COMPUTED = [name for name, case in CASES.items() if "output" in case]
IMAGES = formula.odd_images()
ZEROS = init.Constant(0)  # Random values would take longer than the tests.


def filled(case):
    arrays = formula.weights(case["keys"], case["shapes"])
    return {key: array for key, array in arrays.items() if array.ndim}


def hollow(case):
    """Arrays of the right shapes that take no memory, each filled with its place in the file."""
    return {
        key: np.broadcast_to(np.float32(place), shape)
        for place, (key, shape) in enumerate(zip(case["keys"], case["shapes"], strict=True))
        if shape
    }


def fit_of(case, config=None):
    return recognise(hollow(case), HubConfig(**config or {}), "file", has_gradients=False)


def config_in(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    (weights := folder / "model.pth").touch()
    return read_config(weights, "file")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def written(name):
        folder = tmp_path_factory.mktemp("convnet")
        write_safetensors(folder / "model.safetensors", filled(CASES[name]))
        if config := CASES[name]["config"]:
            (folder / "config.json").write_text(json.dumps(config))
        return folder

    return written


@pytest.mark.parametrize("name", COMPUTED)
def test_outputs_and_gradients_are_the_publishers(folder_of, name):
    case, assembly = CASES[name], assembled(folder_of(name))
    assert assembly.name == name.partition("/")[0]
    config = Config(
        {"x": IMAGES.shape}, backend="reference", dtype="float64", default_initializer=ZEROS
    )
    session = Session(assembly.logits, config)
    session.set_params(assembly.arrays)
    assert_close(session.forward_only({"x": IMAGES})[0][:, :16], case["output"])
    (output,) = session.forward_train({"x": IMAGES})
    assert_close(output[:, :16], case["training_output"])
    session.backward([formula.probe(output.shape) / len(IMAGES)])
    digest = formula.gradient_digest(assembly.arrays, session.get_grads())
    np.testing.assert_allclose(digest, case["gradients"], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if name not in COMPUTED])
def test_every_array_of_every_member_finds_its_layer(name):
    fit = fit_of(CASES[name], CASES[name]["config"])
    assert (fit.unused, fit.reading.is_fallback) == ({}, False)
    # These libraries store their layers in the order in which they run.
    places = [fit.arrays[key].flat[0] for key, use in fit.graph.parameters.items() if use.slot]
    assert places == sorted(places)


@pytest.mark.parametrize("name", CONVNETS["refused"])
def test_other_variants_are_refused_with_their_config_and_without(tmp_path, name):
    case = CONVNETS["refused"][name]
    with pytest.raises(WeightsError, match=f"architecture '{name}', which the zoo cannot"):
        config_in(tmp_path, case["config"])
    with pytest.raises(WeightsError, match="looks like an? |not those of a network that the zoo"):
        fit_of(case)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("convnext_atto/transformers", {"model_type": "convnextv2"}),
        ("convnext_atto/transformers", {"hidden_act": "relu"}),
        ("mobilenet_v2/transformers", {"output_stride": 8}),
        ("mobilenet_v2/transformers", {"depth_multiplier": 1.4}),
        ("efficientnet_b0/transformers_tf", {"pooling_type": "max"}),
        ("efficientnet_b0/transformers_tf", {"batch_norm_eps": "small"}),
    ],
)
def test_a_setting_that_is_not_computed_is_named(tmp_path, name, setting):
    with pytest.raises(WeightsError, match=f"config.json has .*{next(iter(setting))}"):
        fit_of(CASES[name], dict(config_in(tmp_path, CASES[name]["config"] | setting)))


@pytest.mark.parametrize(
    ("name", "config", "assumed"),
    [
        (
            "mobilenet_v3_small/timm_tf",
            None,
            "pad evenly, unlike timm's tf_ variants, and have eps",
        ),
        ("mobilenet_v3_small/timm", {"architecture": "tf_mobilenetv3_large_100"}, "pad evenly"),
        ("mobilenet_v2/transformers_tf", None, "pad as TensorFlow does and have eps 0.001"),
    ],
)
def test_without_its_own_config_a_file_says_what_is_assumed(name, config, assumed):
    reading = fit_of(CASES[name], config).reading
    assert assumed in reading.notes[0]
    assert not reading.follows_config


@pytest.mark.parametrize(("family", "case"), CONVNETS["processors"])
def test_pixels_are_those_of_transformers_processors(tmp_path, family, case):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(case["settings"]))
    (record,) = (record for record in catalog.FAMILIES if record.name == family)
    found = read_preprocessing(HubConfig(), record, tmp_path, 3)
    assert list(found.size) == case["size"]
    assert_close((np.array([30, 120, 210]) / 255 - found.mean) / found.std, case["colour"])


@pytest.mark.parametrize("name", ["convnext_atto/timm", "mobilenet_v3_small/timm_tf"])
def test_the_export_has_timms_names_and_shapes(name):
    case = CASES[name]
    fit = fit_of(case, case["config"])
    architecture, state, _ = to_timm(fit.graph, fit.arrays)
    assert architecture == case["config"]["architecture"]
    shapes = {key: list(array.shape) for key, array in state.items()}
    assert shapes == dict(zip(case["keys"], case["shapes"], strict=True))


def test_a_layer_norm_is_not_exported_with_another_eps():
    case = CASES["convnext_atto/transformers"]
    fit = fit_of(case, case["config"])
    with pytest.raises(WeightsError, match="features.5 has eps 0.1, and timm's convnext_atto has"):
        to_timm(fit.graph, fit.arrays)
    usual = fit_of(case)
    assert to_timm(usual.graph, usual.arrays)[0] == "convnext_atto"


def test_uneven_padding_is_never_dropped(folder_of):
    fit = fit_of(CASES["mobilenet_v2/transformers_tf"])
    with pytest.raises(WeightsError, match="computes what mobilenet_v2 with this padding does"):
        to_timm(fit.graph, fit.arrays)
    session = session_for(build("mobilenet_v3_small", 5), IMAGES)
    with pytest.raises(WeightsError, match="mobilenet_v3_small with TensorFlow's uneven padding"):
        zoo.load_weights(session, folder_of("mobilenet_v3_small/timm_tf"))


@pytest.mark.parametrize(
    ("name", "count", "first_stage"),
    [
        ("convnext_atto", 12, "features.1.1.scale"),
        ("mobilenet_v2", 17, "features.2.1.project.norm.running_var"),
        ("mobilenet_v3_small", 11, "features.2.1.project.norm.running_var"),
        ("efficientnet_b0", 16, "features.2.1.project.norm.running_var"),
    ],
)
def test_blocks_follow_each_other_and_the_stem_is_frozen(name, count, first_stage):
    graph = Graph.of(build(name))
    ends = family_of(graph).blocks(graph)
    assert len(ends) == count
    # All that comes later reads a block through its end alone.
    for end in ends:
        inside = set(graph.needed_for([end.name]))
        read = {source for node in graph.nodes if node not in inside for source in node.inputs}
        assert read & inside == {end}
    assert zoo.freeze(graph, "stem")[-1] == first_stage


@pytest.mark.parametrize(
    "name",
    [
        "convnext_atto/timm",
        "mobilenet_v2/timm",
        "mobilenet_v3_small/timm_tf",
        "efficientnet_b0/timm",
    ],
)
@pytest.mark.parametrize("is_training", [True, False])
def test_no_kernel_is_left_to_the_reference_on_the_cpu(name, is_training):
    (net,) = fit_of(CASES[name], CASES[name]["config"]).graph.outputs
    if is_training:
        net = layers.softmax_output(net, layers.variable("y"))
    config = Config(
        {"x": IMAGES.shape}, labels=["y"] * is_training, context="cpu", default_initializer=ZEROS
    )
    kernels = Session(net, config).plan().kernels
    assert kernels
    assert [kernel.name for kernel in kernels if kernel.reference] == []
