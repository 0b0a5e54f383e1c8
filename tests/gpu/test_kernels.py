"""Each kernel against the reference: on the stand-in from its real source, and on a real device."""

import operator
import re
from functools import reduce

import numpy as np
import pytest

from session import layers
from session.backends.base import REFERENCE, Segment, Update
from session.backends.gpu.backend import GpuBackend, GpuReferenceBackend
from session.backends.gpu.device import open_device
from session.backends.gpu.launch import Launch
from session.backends.gpu.numbers import BFLOAT16, FLOAT16
from session.backends.gpu.plans import blends
from session.backends.gpu.sources import FOLDER, Module
from session.backends.gpu.trial import findings
from session.backends.reference.backend import ReferenceBackend
from session.compiler.layout import CHANNELS_LAST
from session.graph.ops.activation import ACTIVATIONS, Activation
from session.graph.ops.dropout import Dropout
from session.graph.ops.linear import Conv
from session.graph.ops.loss import SoftmaxOutput
from session.graph.ops.pool import Pool
from session.graph.ops.update import AdamRule, SgdRule
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close
from tests.gpu.checking import check
from tests.gpu.nets import require_type

x, y = layers.variable("x"), layers.variable("y")


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16", "float16"])
def test_the_first_use_check_passes(device, precision):
    require_type(device, precision)
    backend = GpuBackend(device, precision, captures=True)
    with backend.active():
        assert [found for found in findings(backend) if found[1] > found[2]] == []


def test_the_first_use_check_runs_every_kernel(standin):
    backend = GpuBackend(open_device(0), "float16")
    with backend.active():
        list(findings(backend))
    kernels = {
        name
        for source in FOLDER.glob("*.cu")
        for name in re.findall(r"^KERNEL (\w+)", source.read_text(), re.M)
    }
    assert set(standin.launches) == kernels | {"cudnn", "cublas"}


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (Conv(8, (3, 3), padding=(1, 1)), (2, 3, 6, 5)),
        (Conv(6, (3, 2), (2, 1), (0, 2), (1, 2), groups=3), (3, 9, 8, 7)),
        (Conv(16, (1, 1), (2, 2), bias=False), (1, 8, 5, 5)),
        (Conv(5, (5, 5), padding=(2, 2), groups=5), (2, 5, 1, 3)),
    ],
)
def test_convolutions_match(device, op, shape):
    assert REFERENCE not in check(device, layer(op, x), shape)


def test_dense_layers_match(device):
    net = layers.dense(layers.relu(layers.dense(x, 12)), 3)
    assert REFERENCE not in check(device, net, (5, 3, 2, 4))


@pytest.mark.parametrize(
    "shape", [(3, 1, 5, 7), (2, 8, 33, 17), (4, 37, 3, 3), (3, 264, 2, 2), (9, 6)]
)
@pytest.mark.parametrize("fixed", [(), ("a.running_mean", "a.running_var")])
def test_batch_norm_with_a_sum_and_relu_matches(device, shape, fixed):
    first = layers.batch_norm(x, name="a")
    total = layers.batch_norm(layers.relu(first), fix_gamma=True) + layers.batch_norm(x) + x
    kernels = check(device, layers.relu(total), shape, fixed=fixed, floor=1e-4)
    assert REFERENCE not in kernels and "blend with centred_sums" in kernels


def test_a_large_mean_does_not_swamp_the_variance(device, monkeypatch):
    monkeypatch.setattr(blends, "_BLEND_BLOCKS", 2)  # so that each thread sums many values
    trial = Trial(layers.batch_norm(x, momentum=0, name="norm"), {"x": (8, 4, 32, 32)})
    trial.inputs["x"] += 3000
    found = trial.run(GpuBackend(device, "float32"))["norm.running_var"]
    np.testing.assert_allclose(found, trial.inputs["x"].var((0, 2, 3), np.float64), rtol=1e-5)


@pytest.mark.parametrize("reduction", ["max", "avg", "sum"])
@pytest.mark.parametrize(
    ("geometry", "shape"),
    [
        ({"kernel": (3, 3), "stride": (2, 2), "padding": (1, 1)}, (2, 8, 7, 6)),
        ({"kernel": (2, 3), "stride": (3, 1), "padding": (1, 2), "round_up": True}, (3, 3, 8, 5)),
        (
            {"kernel": (3, 2), "stride": (2, 2), "padding": (2, 1), "count_padding": False},
            (1, 5, 4, 9),
        ),
        ({"kernel": (4, 5), "stride": (1, 1)}, (2, 16, 4, 5)),
    ],
)
def test_pools_match(device, reduction, geometry, shape):
    # After a ReLU many maxima are ties.
    net = layer(Pool(reduction, **geometry), layers.relu(x) + 1)
    assert f"{reduction}_pool gradient" in check(device, net, shape)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 5, 4, 6), ()), ((3, 8, 4, 6), (2, 3)), ((7, 9), ())]
)
def test_dropout_draws_the_references_mask(device, shape, axes):
    assert "dropout_mask" in check(device, layer(Dropout(0.4, axes), x), shape)


@pytest.mark.parametrize("classes", [2, 150])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"smoothing": 0.2, "weight": 3.0, "ignore_label": 1},
        {"ignore_label": 0, "mean_over_valid": True},
    ],
)
def test_the_cross_entropy_matches(device, classes, options):
    weights = tuple(np.linspace(0.5, 2, classes).tolist()) if options else None
    loss = SoftmaxOutput(class_weights=weights, **options)
    assert REFERENCE not in check(device, layer(loss, x, y), (70 if classes == 2 else 3, classes))


def test_shared_weights_and_weights_as_images_match(device):
    first = layers.conv2d(x, 4, 3, padding=1, bias=False, name="first")
    weight = first.inputs[1]
    again = layer(Conv(4, (3, 3), padding=(1, 1), bias=False), layers.relu(first), weight)
    assert REFERENCE not in check(device, [again, layers.relu(weight)], (2, 4, 5, 5))


def test_a_nan_survives_relu_pooling_and_rounding(device):
    trial = Trial(layers.max_pool(layers.relu(x), 2), {"x": (1, 8, 2, 2)})
    trial.inputs["x"][0, 3, 0, 1] = np.uint32(0x7FFFFFFF).view(np.float32)
    for precision in ("float32", "bfloat16", "float16"):
        (found,) = trial.replica(GpuBackend(device, precision)).forward(trial.inputs, noise_key=())
        assert np.isnan(found).ravel().nonzero()[0].tolist() == [3]


@pytest.mark.parametrize(
    ("precision", "half", "step", "too_large"),
    [("bfloat16", BFLOAT16, 2.0**-7, 3.4e38), ("float16", FLOAT16, 2.0**-10, 65520)],
)
def test_halves_round_to_the_nearest_even(device, precision, half, step, too_large):
    """`step` lies between the type's numbers from 1 to 2."""
    given = [1 + step / 2, 1 + 3 * step / 2, 1 + 0.51 * step, -255, too_large, -np.inf, np.nan]
    expected = [1, 1 + 2 * step, 1 + step, -255, np.inf, -np.inf, np.nan]
    images = np.array(given, np.float32).reshape(1, -1, 1, 1)
    net = layers.relu(x, name="y")
    replica = Trial(net, {"x": images.shape}).replica(GpuBackend(device, precision))
    np.testing.assert_array_equal(replica.infer({"x": images}, ["x", "y"])[0].ravel(), expected)
    flat = np.zeros(4, np.float32)
    with np.errstate(over="ignore"):
        half.write(flat, CHANNELS_LAST, images.shape, images)
    np.testing.assert_array_equal(half.read(flat, CHANNELS_LAST, images.shape).ravel(), expected)


@pytest.mark.parametrize(
    "rule",
    [
        SgdRule(),
        SgdRule(nesterov=True),
        SgdRule(0.9, clip=0.2),
        SgdRule(0.8, nesterov=True),
        AdamRule(clip=0.3),
        AdamRule(decoupled=True),
    ],
    ids=str,
)
@pytest.mark.parametrize("clip_norm", [None, 3.0])
def test_optimizers_match(device, rule, clip_norm):
    segments = [Segment(16 * n, 16 * n + 16, 0.01 * n, 0.1 * (n % 3)) for n in range(70) if n != 5]
    start, *gradients = np.random.default_rng(0).standard_normal((4, 1120), np.float32)

    def moved(backend):
        with backend.active():
            weights = backend.to_device(start.astype(backend.dtype))
            state = [backend.zeros(1120) for _ in rule.slots]
            for gradient in gradients:
                flat = backend.to_device(gradient.astype(backend.dtype))
                backend.update(Update(rule, weights, flat, state, segments, 0.5, clip_norm))
            return {"moved": backend.to_host(weights) - start}

    expected = moved(ReferenceBackend("float64"))
    assert_close(moved(GpuBackend(device, "float32")), expected)
    assert_close(moved(GpuReferenceBackend(device, "float32")), expected)


def test_a_launch_refuses_what_cupy_would_misread(device):
    with device.active():
        good = device.xp.zeros(64, np.float32)
        wrong = [np.zeros(64, np.float32), device.xp.zeros(64, np.float64), good[::2], good[1:]]
        for array in wrong:
            launch = Launch.each(4, Module("pool", width=4), "pool", y=good, x=array, size=4)
            with pytest.raises(TypeError, match="pool: x must be a contiguous array of float32"):
                launch.bind(device)
        with pytest.raises(TypeError, match=r"pool takes no \['c'\]"):
            Launch.each(4, Module("pool"), "pool", c=good, size=4).bind(device)


def test_every_activation_and_its_gradient_is_a_blend(device):
    """Side by side, so that few modules are compiled."""
    ops = [Activation(name, 0.3) for name in ACTIVATIONS if name not in ("log", "sqrt")]
    net = reduce(operator.add, (layer(op, x) for op in ops))
    net += layers.log(x * x + 1) + layers.sqrt(x * x + 2) + (x * x + 3) ** 0.7
    assert REFERENCE not in check(device, net, (3, 8, 4, 5))


@pytest.mark.parametrize(
    "other", [(3, 8, 1, 1), (3, 1, 1, 1), (1, 8, 4, 5), (3, 1, 4, 5), (1, 8, 1, 5)]
)
def test_a_blend_broadcasts(device, other):
    trial = Trial(layers.relu(x * y), {"x": (3, 8, 4, 5), "y": other})
    backend = GpuBackend(device, "float32")
    assert_close(trial.run(backend), trial.expected())
    shapes = {name: trial.shapes[name] for name in "xy"}
    kernels = trial.replica(backend).describe(shapes, training=False).kernels
    assert [each.kernel for each in kernels] == ["blend"] * (1 + (other == (1, 8, 1, 5)))
