import math
import subprocess
import sys

import pytest

import zoo
from session.errors import ConfigError
from session.graph.symbol import Graph
from tests.fixtures.zoo.formula import digest
from tests.zoo.support import CONVNETS, GLUON, TORCH, TRANSFORMERS, build, formula_weights
from zoo.catalog import native_shape
from zoo.structure.identity import eps_values

# From the same graphs in MXNet 1.9.1: input, parameters, their arrays, statistics, MACs.
FEI = {
    "resnet50_v2": ((3, 32, 32), 23_520_976, 157, 45_574, 83_431_424),
    "resnext164": ((3, 32, 32), 1_713_280, 500, 33_158, 250_726_912),
    "lenet": ((1, 28, 28), 431_080, 8, 0, 2_293_000),
    "convnet": ((1, 28, 28), 4_146_954, 12, 768, 113_300_480),
    "mlp": ((784,), 109_386, 6, 0, 109_184),
    "fc_simple": ((784,), 101_770, 4, 0, 101_632),
}


def measure(net, sample):
    graph = Graph.of(net)
    shapes = graph.infer_shapes({"x": (1, *sample)})
    sizes = {name: math.prod(shapes[name]) for name in graph.parameters}
    learnt = [sizes[name] for name, p in graph.parameters.items() if not p.is_statistic]
    return {
        "parameters": sum(learnt),
        "arrays": len(learnt),
        "statistics": sum(sizes.values()) - sum(learnt),
        "macs": sum(
            sizes[name] * math.prod(shapes[p.layer.name][2:])
            for name, p in graph.parameters.items()
            if p.role == "weight"
        ),
        "digest": digest({name: shapes[name] for name in graph.parameters}),
    }


@pytest.mark.parametrize("name", FEI)
def test_sizes_are_those_of_fei_and_the_mnist_examples(name):
    sample, *expected = FEI[name]
    assert list(measure(build(name), sample).values())[:4] == expected


@pytest.mark.parametrize("name", GLUON["zoo"])
def test_names_shapes_and_work_are_gluons(name):
    assert GLUON["zoo"][name].items() <= measure(build(name, 1000), native_shape(name)).items()


@pytest.mark.parametrize("name", TORCH["zoo"])
def test_parameters_and_work_are_timms(name):
    found, expected = measure(build(name, 1000), (3, 224, 224)), TORCH["zoo"][name]
    assert (found["parameters"], found["macs"]) == (expected["parameters"], expected["macs"])


def test_every_network_is_checked_against_an_outside_source():
    recorded = {name for source in (GLUON, TORCH, TRANSFORMERS) for name in source["zoo"]}
    recorded |= {case.partition("/")[0] for case in CONVNETS["cases"]}
    families = {"resnet", "resnext", "dinov2", "vit", "convnext", "mobilenet_v3", "efficientnet"}
    assert set(zoo.names()) == {*FEI, *recorded, *families}


def test_names_that_no_other_library_fixes_stay_as_they_are():
    resnext = formula_weights(build("resnext164"), (3, 32, 32))
    assert resnext["features.0.gamma"].shape == (3,)
    assert resnext["features.1.weight"].shape == (16, 3, 3, 3)
    assert resnext["features.2.0.downsample.0.weight"].shape == (64, 16, 1, 1)
    assert resnext["features.4.17.body.3.weight"].shape == (128, 4, 3, 3)
    assert build("resnet50").names().count("features.7.2.body.6.weight") == 1
    layers = {"lenet": [0, 3, 7], "mlp": [0, 2], "convnet": [0, 3, 6], "fc_simple": [0]}
    for name, numbers in layers.items():
        weights = [node for node in build(name).names() if node.endswith(".weight")]
        assert weights == [*(f"features.{number}.weight" for number in numbers), "output.weight"]


@pytest.mark.parametrize(("alias", "name"), [("Resnet", "resnet50_v2"), ("RESNEXT", "resnext164")])
def test_a_family_name_in_any_case_builds_feis_network(alias, name):
    assert build(alias).names() == build(name).names()


@pytest.mark.parametrize(
    ("name", "eps"),
    [("resnet50_v2", 2e-5), ("resnext164", 2e-5), ("resnet18_v2", 1e-5), ("convnet", 1e-3)],
)
def test_eps_is_the_publishers_unless_given(name, eps):
    assert eps_values(Graph.of(build(name))) == {eps}
    assert eps_values(Graph.of(build(name, eps=0.25))) == {0.25}


def test_an_unknown_name_offers_the_nearest():
    with pytest.raises(ConfigError, match="no network 'resnet81'. Did you mean .*'resnet18'"):
        build("resnet81")


def test_importing_the_zoo_loads_nothing_heavy():
    heavy = {"numba", "huggingface_hub", "safetensors", "PIL"}
    code = f"import sys, zoo.assembly, zoo.weights.export; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
