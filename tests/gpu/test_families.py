"""Each family of the zoo trains and predicts on a device, with no reference kernel."""

from dataclasses import replace

import numpy as np
import pytest

import zoo
from session import Config, Session, init, layers, metrics, optim
from session.graph.symbol import Graph
from session.models.session import engine_of
from tests.gpu.nets import require_type
from zoo.catalog import FAMILIES, native_shape
from zoo.families.transformers.networks import MEMBERS as TRANSFORMERS
from zoo.family import HEAD

#: Each family's smallest member, and a side at which the stand-in is quick.
SMALLEST = {
    "resnet": ("resnet20", 8),
    "resnext": ("resnext29_32x4d", 8),
    "convnext": ("convnext_atto", 32),
    "mobilenet_v2": ("mobilenet_v2", 32),
    "mobilenet_v3": ("mobilenet_v3_small", 32),
    "efficientnet": ("efficientnet_b0", 32),
    "dinov2": ("dinov2_small", 28),
    "vit": ("vit_tiny", 32),
    "lenet": ("lenet", 16),
    "mlp": ("mlp", 8),
    "convnet": ("convnet", 17),
    "fc_simple": ("fc_simple", 8),
}


def classifier(name, *, is_shallow=False):
    x = layers.variable("x")
    if is_shallow and name in TRANSFORMERS:
        shallow = replace(TRANSFORMERS[name], depth=2, with_mean=name.startswith("dinov2"))
        logits = layers.dense(shallow.features(x), 10, name=HEAD)
    else:
        logits = zoo.build(name, x, num_classes=10)
    return layers.softmax_output(logits, layers.variable("y"))


def session_for(net, shape, **settings):
    """Betas of 0 magnify rounding in an untrained network, and scales of 0 hide whole blocks."""
    uses = Graph.of(net).parameters.items()
    starts = {name: init.Constant(1) for name, use in uses if use.slot == "beta"}
    starts |= {
        name: init.Constant(0.1) for name, use in uses if use.role == "norm" and not use.slot
    }
    return Session(net, Config(data={"x": shape}, labels=["y"], initializers=starts, **settings))


def random_batch(shape):
    rng = np.random.default_rng(0)
    return {"x": rng.standard_normal(shape, np.float32), "y": rng.integers(10, size=shape[0])}


def step_of(session, batch):
    """The logits before an update, and the update, as one vector each."""
    before, (logits,) = session.get_params(), session.forward_only(batch, [HEAD])
    session.fit_and_eval(optim.SGD(0.1), batch)
    moves = [(after - before[name]).ravel() for name, after in session.get_params().items()]
    return logits, np.concatenate(moves)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def reference_kernels(session):
    engine = engine_of(session)
    shapes = {name: engine.binding.shapes[name] for name in "xy"}
    steps = (engine.replicas.first.describe(shapes, training=each) for each in (True, False))
    return [kernel for step in steps for kernel in step.kernels if kernel.reference]


def test_every_family_is_listed():
    assert SMALLEST.keys() == {family.name for family in FAMILIES}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), SMALLEST.values())
def test_a_family_takes_the_references_step(device, name, side):
    """With fewer samples, batch norm on maps of one pixel magnifies float32's rounding."""
    net, shape = classifier(name, is_shallow=True), (4, native_shape(name)[0], side, side)
    session = session_for(net, shape, context="gpu", tf32=False)
    reference = session_for(net, shape, context="cpu", backend="reference")
    found, expected = (step_of(each, random_batch(shape)) for each in (session, reference))
    assert distance(found[0], expected[0]) < 1e-4 and distance(found[1], expected[1]) < 2e-2
    assert reference_kernels(session) == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*(name for name, _ in SMALLEST.values()), "resnet50"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"dtype": "bfloat16"}, {"dtype": "float16"}, {"dtype": "auto", "cuda_graph": True}],
    ids=str,
)
def test_a_family_learns_a_batch_on_fast_kernels_in_steady_memory(hardware, name, settings):
    require_type(hardware, settings.get("dtype"))
    shape = (16, *native_shape(name))
    session = session_for(classifier(name), shape, context="gpu", **settings)
    batch, losses, used = random_batch(shape), [], []
    for _ in range(4):
        meter = metrics.Meter(metrics.CrossEntropy())
        for _ in range(15):
            session.fit_and_eval(optim.Adam(3e-4), batch, meter)
        losses.append(meter.results()["ce"])
        used.append(hardware.xp.get_default_memory_pool().used_bytes())
    assert losses[-1] < losses[0] / 2
    assert used[-1] <= used[1]
    session.forward_only(batch)
    assert reference_kernels(session) == []
