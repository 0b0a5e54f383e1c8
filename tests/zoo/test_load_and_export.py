from dataclasses import replace

import numpy as np
import pytest

import zoo
from session import layers
from session.errors import WeightsError
from session.formats.safetensors import write_safetensors
from session.graph.symbol import Graph
from tests.fixtures.zoo import formula
from tests.zoo.support import (
    CASES,
    TORCH,
    assembled,
    assert_close,
    build,
    case_arrays,
    formula_weights,
    outputs,
    session_for,
    write_case,
    write_own,
)
from zoo.families.resnets import networks as resnets
from zoo.weights.export import to_timm

IMAGES = formula.images()
RESNET20 = "gluon_cifar_resnet20_v1"


@pytest.mark.parametrize(
    ("case", "naming", "name"),
    [("torchvision_resnet18", None, "resnet18"), (RESNET20, "export", "resnet20")],
)
def test_load_weights_takes_other_libraries_names(tmp_path, case, naming, name):
    session = session_for(build(name, len(CASES[case]["output"][0])), IMAGES)
    report = zoo.load_weights(session, write_case(tmp_path, case, naming))
    assert (len(report.loaded), report.fresh, report.unused) == (len(session.get_params()), (), ())
    assert_close(session.forward_only({"x": IMAGES})[0], CASES[case]["output"])


def test_a_head_for_other_classes_must_be_skipped(tmp_path):
    path = write_case(tmp_path, RESNET20, "export")
    session = session_for(layers.softmax_output(build("resnet20", 3), layers.variable("y")), IMAGES)
    with pytest.raises(WeightsError, match=r"output.weight has shape \(10, 64\) .* \(3, 64\)"):
        zoo.load_weights(session, path)
    report = zoo.load_weights(session, path, skip=["output.*"])
    assert report.skipped == report.fresh == ("output.weight", "output.bias")


def test_a_body_loads_inside_a_network_of_ones_own(tmp_path):
    with layers.scope("backbone"):
        body = zoo.build("resnet20", layers.variable("x") * 0.5, num_classes=10)
    hidden = layers.dense(layers.relu(body["backbone.flatten0"]), 4, name="mine")
    session = session_for(hidden, IMAGES)
    report = zoo.load_weights(session, write_case(tmp_path, RESNET20), skip="mine.*")
    assert report.unused == ("output.weight", "output.bias")
    name = "features.4.2.body.3.weight"
    assert np.array_equal(session.get_params()[f"backbone.{name}"], case_arrays(RESNET20)[name])


def test_the_same_names_and_shapes_with_another_stride_are_refused(tmp_path):
    resnet = resnets.bottleneck(resnets.TORCH, (1, 1), group_width=4, width=8, stem_width=4)
    other = replace(resnet, style=replace(resnet.style, stride_first=True))
    write_own(tmp_path / "w.params", other.features(layers.variable("x")), (3, 32, 32))
    session = session_for(resnet.features(layers.variable("x")), IMAGES)
    before = session.get_params()
    with pytest.raises(
        WeightsError, match="no layers wired like those of features.5.0.body.0\\.weight"
    ):
        zoo.load_weights(session, tmp_path)
    assert all(np.array_equal(before[name], array) for name, array in session.get_params().items())


def test_another_eps_is_warned_of(tmp_path, caplog):
    zoo.load_weights(
        session_for(build("resnet20", eps=0.1), IMAGES), write_case(tmp_path, RESNET20)
    )
    assert "its norms have eps 1e-05" in caplog.text


def test_a_gluon_sequential_loads_into_layers_of_the_same_names(external):
    folder = external("public") / "lenet-fashion-gluon"
    x = layers.variable("x")
    for name, filters, kernel in (("0", 6, 5), ("2", 16, 3)):
        x = layers.max_pool(layers.relu(layers.conv2d(x, filters, kernel, name=name)), 2)
    for name, units in (("5", 120), ("6", 84)):
        x = layers.relu(layers.dense(x, units, name=name))
    expected = np.load(folder / "expected.npz")
    session = session_for(layers.dense(x, 10, name="7"), expected["data"])
    zoo.load_weights(session, folder)
    assert_close(session.forward_only({"x": expected["data"]})[0], expected["output"])


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "resnext50_32x4d", "resnet101"])
def test_an_export_has_timms_names_and_shapes(name):
    graph = Graph.of(build(name, 1000))
    shapes = graph.infer_shapes({"x": (1, 3, 32, 32)})
    zeros = {key: np.zeros(shapes[key], np.float32) for key in graph.parameters}
    architecture, state, ends = to_timm(graph, zeros)
    assert (architecture, ends) == (name, {"first_conv": "conv1", "classifier": "fc"})
    assert formula.digest({k: a.shape for k, a in state.items()}) == TORCH["zoo"][name]["digest"]


def test_an_export_gives_back_what_was_imported(tmp_path):
    assembly = assembled(write_case(tmp_path, "torchvision_resnet18"))
    _, state, _ = to_timm(
        layers.softmax_output(assembly.logits, layers.variable("y")), assembly.arrays
    )
    original = case_arrays("torchvision_resnet18")
    assert all(np.array_equal(state[key], array) for key, array in original.items() if array.ndim)


def test_an_export_makes_up_for_another_eps(tmp_path):
    net = build("resnet18_v1", eps=0.1)
    session = session_for(net, IMAGES)
    session.set_params(arrays := formula_weights(net, IMAGES.shape[1:]))
    write_safetensors(tmp_path / "model.safetensors", to_timm(net, arrays)[1])
    assert_close(outputs(assembled(tmp_path), IMAGES), session.forward_only({"x": IMAGES})[0])


@pytest.mark.parametrize("name", ["resnet50_v1", "resnet50_v2", "resnext164", "lenet"])
def test_what_timm_would_compute_differently_is_not_exported(name):
    with pytest.raises(WeightsError, match=f"no architecture that computes what {name} does.*ONNX"):
        to_timm(build(name), {})
