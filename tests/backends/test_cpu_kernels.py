"""The fast kernels against the float64 reference, on shapes drawn from a fixed seed."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from session import layers
from session.backends.cpu import backend as cpu
from session.backends.cpu.native import threads
from session.backends.cpu.plans import conv as conv_plans
from session.backends.cpu.plans import direct, pool
from session.errors import GraphError
from session.graph.ops.pool import Pool
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close

GUARD = 1024
seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def check(monkeypatch):
    """Compares a network on both backends, with NaN in and around all the memory of the fast one."""
    buffers = []

    def poisoned(size):
        buffers.append(np.full(size + 2 * GUARD, np.nan, np.float32))
        return buffers[-1][GUARD : GUARD + size]

    monkeypatch.setattr(threads, "aligned_zeros", poisoned)

    def zeroed(size):
        buffer = poisoned(size)
        buffer[:] = 0
        return buffer

    def bind_on_nan(executable, memory, bind=cpu._Planned.bind):
        memory.spaces["arena"][:] = np.nan
        bind(executable, memory)

    monkeypatch.setattr(cpu, "aligned_zeros", zeroed)
    monkeypatch.setattr(cpu._Planned, "bind", bind_on_nan)

    def run(net, shape, *, workers=2, algorithm="auto", small_bands=False, fixed=(), floor=1e-6):
        try:
            trial = Trial(net, {"x": shape}, fixed=fixed)
        except GraphError:
            assume(False)
        buffers.clear()
        threads._pool._scratch = []
        with monkeypatch.context() as patch:
            if small_bands:
                patch.setattr(direct, "_BAND_FLOATS", 64)
                patch.setattr(direct, "_LEAST_PIXELS", 7)
                patch.setattr(pool, "_BAND_FLOATS", 256)
            try:
                found = trial.run(cpu.CpuBackend(workers, algorithm))
            finally:
                conv_plans._scheme.cache_clear()
                conv_plans._tasks.cache_clear()
        assert_close(found, trial.expected(), floor)
        for buffer in buffers:
            assert np.isnan(buffer[:GUARD]).all() and np.isnan(buffer[-GUARD:]).all()
        return trial.replica(cpu.CpuBackend(workers, algorithm)).describe({"x": shape}, training=True)

    yield run
    threads._pool._scratch = []


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


x = layers.variable("x")
batches, workers = st.integers(1, 7), st.sampled_from([1, 2, 3, 8])
widths = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 20, 32, 33, 48, 70])


def kernels(plan):
    return {kernel.kernel for kernel in plan.kernels}


@settings(seeded, max_examples=250)
@given(
    data=st.data(),
    size=pairs(1, 19),
    kernel=pairs(1, 5),
    stride=pairs(1, 3),
    padding=pairs(0, 3),
    dilation=pairs(1, 2),
    groups=st.sampled_from([1, 1, 1, 2, 3]),
)
def test_any_convolution_matches(check, data, size, kernel, stride, padding, dilation, groups):
    inputs, outputs = groups * data.draw(widths), groups * data.draw(widths)
    net = layers.conv2d(
        x, outputs, kernel, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    plan = check(
        net,
        (data.draw(batches), inputs, *size),
        workers=data.draw(workers),
        algorithm="direct",
        small_bands=data.draw(st.booleans()),
        floor=1e-5,
    )
    assert not any(kernel.reference for kernel in plan.kernels)


@settings(seeded, max_examples=80)
@given(batch=batches, size=pairs(1, 30), padding=pairs(0, 3), data=st.data())
def test_winograd_matches(check, batch, size, padding, data):
    groups = data.draw(st.sampled_from([1, 1, 2]))
    counts = widths if groups == 1 else st.sampled_from([32, 64])
    net = layers.conv2d(x, data.draw(counts), 3, padding=padding, groups=groups, bias=False)
    shape = (batch, data.draw(counts), *size)
    plan = check(net, shape, workers=data.draw(workers), algorithm="winograd")
    assert {name.split()[0] for name in kernels(plan)} == {"winograd"}


@settings(seeded, max_examples=80)
@given(
    batch=batches,
    size=pairs(1, 18),
    width=st.sampled_from([1, 2, 4, 8]),
    groups=st.sampled_from([2, 3, 5, 16, 32]),
    kernel=st.sampled_from([1, 3, 3, 5]),
    stride=pairs(1, 2),
    padding=pairs(0, 2),
    data=st.data(),
)
def test_narrow_groups_match(check, batch, size, width, groups, kernel, stride, padding, data):
    net = layers.conv2d(
        x, width * groups, kernel, stride=stride, padding=padding, groups=groups, bias=False
    )
    shape = (batch, width * groups, *size)
    plan = check(net, shape, workers=data.draw(workers), small_bands=data.draw(st.booleans()))
    assert {name.split()[0] for name in kernels(plan)} == {"lanewise"}


@settings(seeded, max_examples=40)
@given(st.integers(1, 130), st.integers(1, 700), st.integers(1, 130), workers)
def test_dense_layers_match(check, batch, inputs, units, count):
    check(layers.dense(x, units), (batch, inputs), workers=count, floor=1e-5)


@settings(seeded, max_examples=200)
@given(
    reduction=st.sampled_from(["max", "avg", "sum"]),
    size=pairs(1, 17),
    kernel=pairs(1, 4),
    stride=pairs(1, 4),
    padding=pairs(0, 2),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans(), st.booleans()),
    data=st.data(),
)
def test_any_pool_matches(check, reduction, size, kernel, stride, padding, flags, data):
    round_up, count_padding, has_ties, small_bands = flags
    op = Pool(reduction, kernel, stride, padding, round_up, count_padding)
    shape = (data.draw(batches), data.draw(widths), *size)
    net = layer(op, layers.relu(x) if has_ties else x)
    check(net, shape, workers=data.draw(workers), small_bands=small_bands)


@pytest.mark.parametrize("function", [layers.tanh, layers.sigmoid, layers.leaky_relu])
@pytest.mark.parametrize("scale", [1e-3, 1, 60])
def test_activations_match_from_tiny_to_saturated_inputs(check, function, scale):
    plan = check(function(x * scale), (3, 17, 21, 19))
    assert sum(not kernel.reference for kernel in plan.kernels) == 2


def unit(x, kind, width, groups, stride):
    def conv(x, kernel, **options):
        return layers.conv2d(x, width, kernel, padding=kernel // 2, bias=False, **options)

    norm, relu = layers.batch_norm, layers.relu
    if kind == "pre-activation":
        active = relu(norm(x))
        body = conv(relu(norm(conv(active, 1))), 3, stride=stride, groups=groups)
        return body + (x if stride == 1 else conv(active, 1, stride=stride))
    body = norm(conv(relu(norm(conv(x, 1))), 3, stride=stride, groups=groups))
    return relu(body + (x if stride == 1 else norm(conv(x, 1, stride=stride))))


@settings(seeded, max_examples=60)
@given(
    kind=st.sampled_from(["pre-activation", "post-activation"]),
    batch=st.integers(3, 6),
    size=pairs(9, 14),
    shape=st.sampled_from([(6, 1), (16, 1), (20, 5), (32, 2), (24, 24)]),
    algorithm=st.sampled_from(["direct", "winograd"]),
    frozen=st.sampled_from([(), ("gamma", "beta"), ("running_mean", "running_var")]),
    data=st.data(),
)
def test_fused_residual_units_match(check, kind, batch, size, shape, algorithm, frozen, data):
    width, groups = shape
    stem = layers.relu(layers.batch_norm(layers.conv2d(x, width, 3, bias=False)))
    net = layers.max_pool(stem, 3, stride=1, padding=1)
    net = unit(unit(net, kind, width, groups, 1), kind, width, groups, 2)
    check(
        layers.global_avg_pool(net),
        (batch, 3, *size),
        workers=data.draw(workers),
        algorithm=algorithm,
        small_bands=data.draw(st.booleans()),
        fixed=[name for name in net.names() if name.endswith(frozen)],
        floor=1e-5,
    )


def test_batch_norm_keeps_its_precision_under_a_large_mean():
    trial = Trial(layers.batch_norm(x, momentum=0, name="norm"), {"x": (64, 3, 32, 32)})
    trial.inputs["x"] += 10_000
    found = trial.run(cpu.CpuBackend())["norm.running_var"]
    np.testing.assert_allclose(found, trial.inputs["x"].var((0, 2, 3), np.float64), rtol=1e-5)


def test_weights_that_two_layers_share_are_left_to_the_reference(check):
    first = layers.conv2d(x, 4, 3, padding=1, bias=False, name="tied")
    plan = check(layer(first.op, layers.relu(first), first.inputs[1]), (2, 4, 6, 6))
    assert any(kernel.reference and kernel.flops for kernel in plan.kernels)


@pytest.mark.parametrize(
    "build", [layers.relu, layers.tanh, layers.sigmoid, lambda x: layers.max_pool(x, 2)]
)
@pytest.mark.parametrize("position", [(0, 0), (1, 1)])
def test_a_nan_is_never_swallowed(build, position):
    trial = Trial(build(x), {"x": (1, 1, 2, 2)})
    trial.inputs["x"][0, 0, *position] = np.nan
    (output,) = trial.replica(cpu.CpuBackend()).forward(trial.inputs, noise_key=())
    assert np.isnan(output).any()
