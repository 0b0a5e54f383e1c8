"""The kernels that transformers add, and every operator, against the reference."""

import numpy as np
import pytest

from session import layers
from session.backends.base import REFERENCE
from session.backends.gpu.backend import GpuBackend, GpuReferenceBackend
from session.backends.gpu.plans import matrix
from session.graph.ops.norm import BatchNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close
from tests.gpu.checking import check
from tests.graph.test_operators import CASES

x, y, z = map(layers.variable, "xyz")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_operator_runs_on_cupy(device, case):
    trial = case.trial()
    assert_close(trial.run(GpuReferenceBackend(device, "float32")), trial.expected())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_operator_matches_on_its_kernels(device, case):
    trial, backend = case.trial(), GpuBackend(device, "float32")
    assert_close(trial.run(backend), trial.expected(), floor=1e-5)
    shapes = {name: array.shape for name, array in trial.inputs.items()}
    kernels = trial.replica(backend).describe(shapes, training=True).kernels
    has_none = isinstance(case.op, LocalResponseNorm) or (
        isinstance(case.op, BatchNorm) and len(case.shapes[0]) not in (2, 4)
    )
    assert any(kernel.reference for kernel in kernels) == has_none


@pytest.mark.parametrize(
    ("queries", "keys", "width", "heads", "half"),
    [
        (5, 5, 16, 2, "float16"),
        (1, 11, 24, 3, "bfloat16"),
        (3, 1, 3, 3, "bfloat16"),
        (3, 9, 6, 1, "float16"),
    ],
)
def test_attention_matches(device, queries, keys, width, heads, half):
    shapes = {"x": (3, queries, width), "y": (3, keys, width), "z": (3, keys, width)}
    kernels = check(device, layers.attention(x, y, z, heads), shapes, half=half)
    assert REFERENCE not in kernels and "cublas attention gradient" in kernels


def test_heads_take_turns_where_their_scores_are_too_many(device, monkeypatch):
    monkeypatch.setattr(matrix, "_MOST_SCORES", 4 * 5 * 8)  # four of the six heads
    check(device, layers.attention(x, x, x, 2), (3, 5, 16))


@pytest.mark.parametrize(
    ("a", "b"), [((5, 3), (2, 3, 4)), ((2, 1, 4, 3), (3, 3, 1)), ((2, 4, 1), (1, 6))]
)
def test_products_of_matrices_broadcast(device, a, b):
    assert REFERENCE not in check(device, layers.matmul(x, y), {"x": a, "y": b})


@pytest.mark.parametrize(("shape", "axis"), [((3, 7, 300), -1), ((2, 8, 3, 5), 1), ((300, 2), 1)])
def test_layer_norm_and_softmax_match(device, shape, axis):
    net = [layers.layer_norm(x + 5, axis=axis), layers.softmax(x, axis=axis)]
    assert REFERENCE not in check(device, net, shape, floor=1e-4)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 70, 40), 1),
        ((2, 3, 2100), 2),
        ((3, 4, 5, 6), (0, 3)),
        ((3, 8, 5, 6), (2, 3)),
        ((4, 5, 6), None),
    ],
)
def test_means_match(device, shape, axes):
    assert REFERENCE not in check(device, layers.mean(x, axes), shape)


@pytest.mark.parametrize("shape", [(3, 8, 4, 6), (2, 5, 16)])
def test_slices_transposes_and_joins_match(device, shape):
    turned = layers.transpose(x, [0, *range(len(shape) - 1, 0, -1)])
    joined = layers.concat(x[:, 1:], x[:, ::-2], layers.parameter("token", (1, 1, *shape[2:])))
    assert REFERENCE not in check(device, [layers.flatten(turned), joined], shape)


def test_a_transformer_runs_on_its_kernels(device):
    maps = layers.layer_norm(layers.conv2d(x, 8, 2, stride=2), axis=1)
    tokens = layer(PositionedTokens(), maps, layers.parameter("table", (1, 4, 8)))
    tokens = layers.concat(layers.parameter("token", (1, 1, 8)), tokens)
    tokens += layers.drop_path(layers.attention(layers.linear(tokens, 8), tokens, tokens, 2), 0.3)
    net = layers.loss(layers.mean(tokens[:, 0] ** 2))
    assert REFERENCE not in check(device, net, (2, 3, 6, 4))


def pooled(features, axes):
    """The mean and the deviation."""
    mean = layers.mean(features, axes, keepdims=True)
    deviation = layers.sqrt(layers.mean((features - mean) ** 2, axes, keepdims=True) + 1e-6)
    return [layers.flatten(mean), layers.flatten(deviation)]


def test_pooled_features_have_kernels_and_do_not_overflow_float16(device):
    maps = layers.conv2d(x, 8, 1)
    tokens = layers.linear(layers.transpose(layers.reshape(maps, (0, 0, -1)), (0, 2, 1)), 8)
    as_map = layers.reshape(layers.transpose(tokens, (0, 2, 1)), (0, 0, -1, 1))
    maxima = [layers.flatten(layer(GlobalPool("max"), each)) for each in (maps, as_map)]
    parts = [tokens[:, 0], *pooled(maps, (2, 3)), *pooled(tokens[:, 1:], 1), *maxima]
    net = layers.dense(layers.concat(*parts, name="features"), 3)
    assert REFERENCE not in check(device, net, (2, 3, 4, 5), half="float16")
    trial = Trial(net, {"x": (2, 3, 4, 5)})
    trial.inputs["x"] *= 2000  # whose squares are far above 65,504
    found, expected = (
        trial.replica(GpuBackend(device, precision)).infer(trial.inputs, ["features"])[0]
        for precision in ("float16", "float32")
    )
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())
