"""The fast kernels against the float64 reference, on shapes drawn from a fixed seed."""

import math
import os
import random
from unittest.mock import Mock

import numpy as np
import pytest

from session import layers
from session.backends.cpu import backend as cpu
from session.backends.cpu.native import threads
from session.backends.cpu.plans import conv as conv_plans
from session.backends.cpu.plans import direct, pool
from session.errors import GraphError
from session.graph.formula import apply, variables
from session.graph.ops.activation import ACTIVATIONS, Activation
from session.graph.ops.elementwise import Map
from session.graph.ops.pool import Pool
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close

GUARD = 1024
MOST_SEEDS = int(os.environ.get("FEI_TEST_SEEDS", "1000"))  # fewer, for an emulator
WIDTHS = (1, 2, 3, 5, 8, 15, 16, 17, 20, 32, 33, 48, 70)
x = layers.variable("x")


class Draw(random.Random):
    def pair(self, low, high):
        return self.randint(low, high), self.randint(low, high)

    def coin(self):
        return self.random() < 0.5

    def machine(self):
        """Thread counts, band sizes and whether gradients are joined: how work is cut up."""
        workers = self.choice([1, 2, 3, 8])
        return {"workers": workers, "small_bands": self.coin(), "apart": self.coin()}


def seeded(cases):
    """Runs a test on `cases` seeds, each until it draws a window that fits its map."""

    def decorate(test):
        def run(check):
            for seed in range(min(cases, MOST_SEEDS)):
                draw = Draw(seed)
                while True:
                    try:
                        test(check, draw)
                        break
                    except GraphError as error:
                        assert "does not fit" in str(error)
                    except AssertionError as error:
                        error.add_note(f"seed {seed}")
                        raise

        return run

    return decorate


@pytest.fixture
def check(monkeypatch):
    """Compares a network on both backends, with NaN in and around the memory of the fast one."""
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

    def run(
        net,
        shape,
        *,
        workers=2,
        algorithm="auto",
        small_bands=False,
        apart=False,
        fixed=(),
        floor=1e-6,
    ):
        trial = Trial(net, {"x": shape}, fixed=fixed)
        buffers.clear()
        threads._pool._scratch = []
        with monkeypatch.context() as patch:
            if apart:
                patch.setattr(cpu.CpuBackend, "joins_gradients", lambda *_: False)
            if small_bands:
                patch.setattr(direct, "_BAND_FLOATS", 64)
                patch.setattr(direct, "_LEAST_PIXELS", 7)
                patch.setattr(pool, "_BAND_FLOATS", 256)
            try:
                backend = cpu.CpuBackend(workers, algorithm)
                found = trial.run(backend)
                plan = trial.replica(backend).describe({"x": shape}, training=True)
            finally:
                conv_plans._scheme.cache_clear()
                conv_plans._tasks.cache_clear()
        assert_close(found, trial.expected(), floor)
        for buffer in buffers:
            assert np.isnan(buffer[:GUARD]).all() and np.isnan(buffer[-GUARD:]).all()
        return plan

    yield run
    threads._pool._scratch = []


def algorithms(plan):
    return {kernel.kernel.split()[0] for kernel in plan.kernels}


@seeded(200)
def test_any_convolution_matches(check, draw):
    groups = draw.choice([1, 1, 1, 2, 3])
    net = layers.conv2d(
        x,
        groups * draw.choice(WIDTHS),
        draw.pair(1, 5),
        stride=draw.pair(1, 3),
        padding=draw.pair(0, 3),
        dilation=draw.pair(1, 2),
        groups=groups,
    )
    shape = (draw.randint(1, 7), groups * draw.choice(WIDTHS), *draw.pair(1, 19))
    plan = check(net, shape, algorithm="direct", floor=1e-5, **draw.machine())
    assert not any(kernel.reference for kernel in plan.kernels)


@seeded(40)
def test_any_pointwise_convolution_matches(check, draw):
    groups = draw.choice([1, 1, 2])
    net = layers.conv2d(x, groups * draw.choice(WIDTHS), 1, groups=groups)
    shape = (draw.randint(1, 7), groups * draw.choice(WIDTHS), *draw.pair(1, 19))
    check(net, shape, floor=1e-5, **draw.machine())


@seeded(8)
def test_large_filters_match(check, draw):
    kernel, inputs = draw.choice([(1, draw.randint(260, 400)), (3, draw.randint(86, 120))])
    geometry = {"stride": draw.pair(1, 2), "padding": draw.pair(0, 1)}
    net = layers.conv2d(layers.relu(x), draw.randint(260, 300) // kernel, kernel, **geometry)
    shape = (draw.randint(1, 5), inputs, *draw.pair(3, 15))
    check(net, shape, algorithm="direct", floor=1e-5, workers=draw.choice([1, 2, 8]))


@seeded(120)
def test_winograd_matches(check, draw):
    groups = draw.choice([1, 1, 2])
    widths = WIDTHS if groups == 1 else (32, 64)
    size, padding = draw.choice([3, 5]), draw.pair(0, draw.choice([1, 5]))
    net = layers.conv2d(x, draw.choice(widths), size, padding=padding, groups=groups, bias=False)
    shape = (draw.randint(1, 5), draw.choice(widths), *draw.pair(1, draw.choice([14, 30])))
    assert algorithms(check(net, shape, algorithm="winograd", **draw.machine())) == {"winograd"}


@pytest.mark.parametrize("room", [0, 1 << 30], ids=["in the workspace", "in scratch"])
@pytest.mark.parametrize(("chunks", "size"), [(1, 3), (3, 3), (2, 5)])
def test_uneven_shares_each_transform_their_own_gradient(check, monkeypatch, chunks, size, room):
    monkeypatch.setattr(conv_plans, "_SCRATCH_PLANES", room)
    monkeypatch.setattr(conv_plans, "split_work", lambda bands, *_, **__: (min(bands, chunks), 2))
    net = layers.conv2d(x, 80, size, padding=1)
    check(net, (6, 40, 18, 17), algorithm="winograd", apart=True)


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 70, 7, 7), 3), ((5, 48, 14, 13), 3), ((2, 33, 6, 9), 5)]
)
def test_shares_of_a_few_bands_read_the_same_planes(check, monkeypatch, shape, size):
    sharing = Mock(wraps=conv_plans._sharing_planes)
    monkeypatch.setattr(conv_plans, "_sharing_planes", sharing)
    net = layers.conv2d(layers.relu(x), 150, size, padding=1)
    check(net, shape, algorithm="winograd", workers=16, apart=True)
    assert len({type(call.args[0].instruction.op) for call in sharing.call_args_list}) == 3


@pytest.mark.parametrize(("groups", "algorithm"), [(32, "direct"), (2, "winograd")])
def test_groups_take_winograd_only_where_they_are_wide(groups, algorithm):
    shapes = {"x": (8, 512, 14, 14)}  # ResNeXt-50's third stage
    net = layers.conv2d(x, 512, 3, padding=1, groups=groups, bias=False)
    replica = Trial(net, shapes).replica(cpu.CpuBackend(2))
    assert algorithms(replica.describe(shapes, training=True)) == {algorithm}


@seeded(60)
def test_narrow_groups_match(check, draw):
    groups = draw.choice([2, 3, 5, 16, 32])
    channels = groups * draw.choice([1, 2, 4, 8])
    geometry = {"stride": draw.pair(1, 2), "padding": draw.pair(0, 2), "groups": groups}
    net = layers.conv2d(x, channels, draw.choice([1, 3, 3, 5]), bias=False, **geometry)
    shape = (draw.randint(1, 5), channels, *draw.pair(1, 18))
    algorithm = "depthwise" if channels == groups else "lanewise"
    assert algorithms(check(net, shape, **draw.machine())) == {algorithm}


@seeded(30)
def test_dense_layers_match(check, draw):
    shape = (draw.randint(1, 130), draw.randint(1, 700))
    check(layers.dense(x, draw.randint(1, 130)), shape, floor=1e-5, **draw.machine())


@seeded(200)
def test_any_pool_matches(check, draw):
    reduction = draw.choice(["max", "avg", "sum"])
    op = Pool(
        reduction, draw.pair(1, 4), draw.pair(1, 4), draw.pair(0, 2), draw.coin(), draw.coin()
    )
    has_ties = draw.coin()
    shape = (draw.randint(1, 7), draw.choice(WIDTHS), *draw.pair(1, 17))
    check(layer(op, layers.relu(x) if has_ties else x), shape, **draw.machine())


@pytest.mark.parametrize("function", [layers.tanh, layers.sigmoid, layers.leaky_relu])
@pytest.mark.parametrize("scale", [1e-3, 1, 60])
def test_activations_match_from_tiny_to_saturated_inputs(check, function, scale):
    plan = check(function(x * scale), (3, 17, 21, 19))
    assert not any(kernel.reference for kernel in plan.kernels)


@seeded(25)
def test_any_formula_around_a_convolution_matches(check, draw):
    samples, channels, (height, width) = draw.randint(1, 4), draw.choice(WIDTHS), draw.pair(2, 9)
    names = iter(range(99))

    def blended(maps, size):
        for _ in range(draw.randint(1, 3)):
            sizes = [(samples, 1), (channels, 1), (size, (1, 1))]
            n, c, hw = (draw.choice(each) for each in sizes)
            other = layers.parameter(f"p{next(names)}", (n, c, *hw), role="bias")
            maps = maps * other if draw.coin() else maps + other
            maps = layer(
                Activation(draw.choice(sorted({*ACTIVATIONS} - {"exp", "log", "sqrt"})), 0.3), maps
            )
        return maps

    kernel, stride = draw.choice([1, 3]), draw.randint(1, 2)
    net = blended(x, (height, width))
    net = layers.conv2d(net, channels, kernel, padding=kernel // 2, stride=stride)
    net = blended(net, (-(-height // stride), -(-width // stride)))
    plan = check(net, (samples, channels, height, width), floor=1e-5, **draw.machine())
    left = {kernel.kernel for kernel in plan.kernels if kernel.reference}
    assert left <= {"sum_to"}  # along the samples and the channels, which lie apart


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        ("exp", np.exp),
        ("expm1", np.expm1),
        ("log", np.log),
        ("sqrt", np.sqrt),
        ("tanh", np.tanh),
        ("erf", np.vectorize(math.erf)),
        ("softplus", lambda x: np.logaddexp(x, 0)),
        ("sigmoid", lambda x: np.exp(-np.logaddexp(-x, 0))),
    ],
)
def test_functions_hold_over_the_whole_range(function, answer):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 999), np.linspace(0, 87, 999), [np.inf]])
    values = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    if function == "expm1":  # only ever taken of what is not positive
        values = -abs(values)
    op = Map(apply(function, *variables(1)), (values.shape,))
    replica = Trial(layer(op, x), {"x": values.shape}).replica(cpu.CpuBackend())
    with np.errstate(all="ignore"):
        expected = answer(values.astype(np.float64)).astype(np.float32)
    (found,) = replica.infer({"x": values}, ["map0"])
    np.testing.assert_allclose(found, expected, 1e-6, 1e-7 if function == "softplus" else 1e-37)


def is_all_fast(plan):
    return not any(kernel.reference for kernel in plan.kernels)


@seeded(30)
def test_any_transformer_block_matches(check, draw):
    heads, depth = draw.randint(1, 3), draw.choice([2, 5, 16, 24, 40])
    width, tokens = heads * depth, draw.choice([1, 2, 15, 16, 17, 65, 130])
    start = layers.concat(layers.parameter("token", (1, 1, width), role="bias"), x)
    normal = layers.layer_norm(start, eps=0.1)
    queries = normal[:, :1] if draw.coin() else normal
    q, k, v = (layers.linear(each, width, bias=False) for each in (queries, normal, normal))
    mixed = layers.linear(layers.attention(q, k, v, heads), width)
    net = queries + layers.drop_path(mixed * layers.parameter("scale", (width,)), 0.3)
    net = net + layers.linear(layers.gelu(layers.linear(net, draw.choice(WIDTHS))), width)
    shape = (draw.randint(1, 3), tokens, width)
    assert is_all_fast(check(layers.mean(net, 1), shape, floor=1e-5, **draw.machine()))


@seeded(30)
def test_any_matrix_product_matches(check, draw):
    rows, depth, columns = (draw.choice([1, 3, 16, 17, 130, 270]) for _ in range(3))
    batch = draw.choice([(), (1,), (2,)])

    def operand(source, flips):
        return layers.transpose(source, (0, 2, 1)) if flips else source

    flips_a, flips_b = draw.coin(), draw.coin() and bool(batch)
    b = layers.parameter("b", (*batch, *(depth, columns)[:: -1 if flips_b else 1]))
    shape = (2, *(rows, depth)[:: -1 if flips_a else 1])
    assert is_all_fast(check(operand(x, flips_a) @ operand(b, flips_b), shape, **draw.machine()))


@seeded(60)
def test_any_order_of_axes_sums_slices_and_joins_like_the_reference(check, draw):
    shape = tuple(draw.choice([1, 2, 3, 5, 18]) for _ in range(draw.randint(2, 5)))
    net = x
    for _ in range(4):
        axis = draw.randrange(len(shape))
        net = draw.choice(
            [
                layers.transpose(net, draw.sample(range(len(shape)), len(shape))),
                layers.tanh(net) + layers.mean(net, axis, keepdims=True),
                layers.softmax(net, axis),
                layers.layer_norm(net, axis=axis, eps=0.5),
                layers.concat(net, net * 2, axis=axis),
                layers.dropout(net, 0.3),
                net[(*[slice(None)] * axis, slice(None, None, draw.choice([-1, 2])))],
            ]
        )
    check(layers.flatten(net), shape, floor=1e-5, **draw.machine())


@seeded(30)
def test_any_inverted_residual_with_a_gate_matches(check, draw):
    width, kernel = draw.choice([8, 16, 24, 40]), draw.choice([3, 5, 7])
    activation = draw.choice([layers.silu, layers.hard_swish, layers.relu6])
    wide = activation(layers.batch_norm(layers.conv2d(x, width, 1, bias=False)))
    geometry = {"stride": draw.randint(1, 2), "padding": kernel // 2, "groups": width}
    wide = activation(layers.batch_norm(layers.conv2d(wide, width, kernel, bias=False, **geometry)))
    gate = layers.sigmoid(layers.conv2d(layers.global_avg_pool(wide), width, 1))
    net = layers.layer_norm(layers.conv2d(wide * gate, 20, 1), axis=1)
    shape = (draw.randint(1, 4), 5, *draw.pair(5, 19))
    assert is_all_fast(check(net, shape, floor=1e-5, **draw.machine()))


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


@seeded(40)
def test_fused_residual_units_match(check, draw):
    kind = draw.choice(["pre-activation", "post-activation"])
    width, groups = draw.choice([(6, 1), (16, 1), (20, 5), (32, 2), (24, 24)])
    frozen = draw.choice([(), ("gamma", "beta"), ("running_mean", "running_var")])
    stem = layers.relu(layers.batch_norm(layers.conv2d(x, width, 3, bias=False)))
    net = layers.max_pool(stem, 3, stride=1, padding=1)
    net = unit(unit(net, kind, width, groups, 1), kind, width, groups, 2)
    check(
        layers.global_avg_pool(net),
        (draw.randint(3, 6), 3, *draw.pair(9, 14)),
        algorithm=draw.choice(["direct", "winograd"]),
        fixed=[name for name in net.names() if name.endswith(frozen)],
        floor=1e-5,
        **draw.machine(),
    )


def test_batch_norm_keeps_its_precision_under_a_large_mean():
    trial = Trial(layers.batch_norm(x, momentum=0, name="norm"), {"x": (64, 3, 32, 32)})
    trial.inputs["x"] += 10_000
    found = trial.run(cpu.CpuBackend())["norm.running_var"]
    np.testing.assert_allclose(found, trial.inputs["x"].var((0, 2, 3), np.float64), rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 1, 6, 5), (2, 5, 1, 1), (2, 3, 6, 5)])
def test_a_parameter_may_be_the_picture(check, shape):
    picture = layers.parameter("picture", shape)
    filtered = layers.conv2d(picture, 4, 3, stride=2, padding=1)
    pooled = layers.max_pool(picture, 3, stride=2, padding=1)
    check(layers.concat(filtered, pooled) * x, (2, 1, 1, 1))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: layers.conv2d(x, 4, 3, padding=1, bias=False), (2, 4, 6, 6)),
        (lambda: layers.conv2d(x, 40, 3, padding=1, bias=False), (2, 40, 16, 16)),
        (lambda: layers.conv2d(x, 20, 3, padding=1, groups=20, bias=False), (2, 20, 6, 6)),
        (lambda: layers.conv2d(x, 1, 1, bias=False), (2, 1, 6, 6)),
        (lambda: layers.linear(x, 20, bias=False), (2, 3, 20)),
    ],
)
def test_layers_that_share_their_weights_predict_on_fast_kernels(check, build, shape):
    first = build()
    plan = check(layer(first.op, layers.tanh(first), first.inputs[1]), shape)
    assert not any(kernel.reference for kernel in plan.kernels if kernel.phase == "forward")


def test_filters_that_are_also_read_as_an_array_are_left_to_the_reference(check):
    first = layers.conv2d(x, 4, 3, padding=1, bias=False)
    plan = check(first + layers.mean(first.inputs[1], 0, keepdims=True), (2, 4, 3, 3))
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


@pytest.mark.parametrize(("value", "largest"), [(-np.inf, 2), (np.inf, np.inf)])
@pytest.mark.parametrize("position", [(0, 0), (1, 1)])
def test_max_pooling_takes_an_infinity_as_a_number(value, largest, position):
    trial = Trial(layers.max_pool(x, 2), {"x": (1, 1, 2, 2)})
    trial.inputs["x"][0, 0] = [[0, 2], [1, 0]]
    trial.inputs["x"][0, 0, *position] = value
    (output,) = trial.replica(cpu.CpuBackend()).forward(trial.inputs, noise_key=())
    assert output.item() == largest
