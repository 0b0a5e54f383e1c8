"""One table of cases for every operator of a network. tests/mxnet holds them to MXNet too."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from session import layers
from session.backends.cpu.backend import CpuBackend
from session.backends.reference.backend import ReferenceBackend
from session.formats.graph import decode_graph, encode_graph, stored_operators
from session.graph.op import Constant, Op, Parameter, Variable
from session.graph.ops.activation import ACTIVATIONS, Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import (
    Add,
    Divide,
    Identity,
    Multiply,
    Power,
    ScalarAffine,
    StopGradient,
)
from session.graph.ops.dropout import Dropout
from session.graph.ops.indexing import Concat, Pad, SamePad, Slice
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import Loss, MeanLoss, SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.matrix import Attention, MatMul
from session.graph.ops.norm import BatchNorm, LayerNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.reduce import Reduce
from session.graph.ops.shape import Flatten, Reshape, Transpose
from session.graph.ops.tokens import PositionedTokens
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close
from tests.graph import answers

IMAGES, ROWS, TOKENS = (3, 4, 5, 6), (6, 5), (3, 7, 20)


@dataclass(frozen=True)
class Case:
    """`answer` takes the inputs and parameters, and gives the result in training."""

    op: Op
    answer: Callable
    shapes: tuple = (IMAGES,)
    is_positive: bool = False

    def __str__(self):
        return f"{self.op} on {self.shapes}"

    def trial(self):
        shapes = {f"x{index}": shape for index, shape in enumerate(self.shapes)}
        names = [*shapes, "label"] if "label" in self.op.slots else shapes
        trial = Trial(layer(self.op, *map(layers.variable, names)), shapes)
        if self.is_positive:
            trial.inputs = {name: 0.25 + abs(x) for name, x in trial.inputs.items()}
        return trial


CASES = [
    Case(Conv(5, (3, 2), stride=(2, 1), padding=(1, 2)), answers.convolution((2, 1), (1, 2))),
    Case(
        Conv(6, (2, 2), dilation=(2, 2), groups=2, bias=False),
        answers.convolution(dilation=(2, 2), groups=2),
    ),
    Case(Conv(4, (3, 3), padding=(1, 1), groups=4), answers.convolution(padding=(1, 1), groups=4)),
    Case(Dense(3), lambda x, weight, bias: x.reshape(3, -1) @ weight.T + bias),
    Case(Dense(3, flatten=False), lambda x, weight, bias: x @ weight.T + bias),
    Case(Dense(3, bias=False), lambda x, weight: x @ weight.T, (ROWS,)),
    Case(BatchNorm(), answers.batch_norm),
    Case(
        BatchNorm(fix_gamma=True),
        lambda x, gamma, beta, *_: answers.batch_norm(x, np.ones(5), beta),
        (ROWS,),
    ),
    Case(BatchNorm(), answers.batch_norm, ((4, 3, 5),)),
    Case(BatchNorm(use_global_stats=True), answers.normalised),
    Case(
        LocalResponseNorm(3, alpha=0.5), lambda x: answers.local_response_norm(x, 3, 0.5, 0.75, 2)
    ),
    Case(
        Pool("max", (3, 3), (2, 2), (1, 1)),
        answers.pooling(np.nanmax, (3, 3), (2, 2), (1, 1), (3, 3)),
    ),
    Case(
        Pool("avg", (3, 2), (2, 2), (1, 1), round_up=True),
        answers.pooling(np.mean, (3, 2), (2, 2), (1, 1), (3, 4), fill=0),
    ),
    Case(
        Pool("avg", (3, 3), (1, 2), (1, 1), count_padding=False),
        answers.pooling(np.nanmean, (3, 3), (1, 2), (1, 1), (5, 3)),
    ),
    Case(Pool("sum", (2, 2), (1, 1)), answers.pooling(np.sum, (2, 2), (1, 1), (0, 0), (4, 5))),
    Case(GlobalPool("avg"), lambda x: x.mean((2, 3), keepdims=True)),
    Case(GlobalPool("max"), lambda x: x.max((2, 3), keepdims=True)),
    Case(Relu(), lambda x: x * (x > 0)),
    Case(Activation("tanh"), lambda x: 1 - 2 / (np.exp(2 * x) + 1)),
    Case(Activation("sigmoid"), lambda x: (1 + np.tanh(x / 2)) / 2),
    Case(Activation("softrelu"), lambda x: np.log(1 + np.exp(x))),
    Case(Activation("softsign"), lambda x: x / (1 + abs(x))),
    Case(
        Activation("selu"),
        lambda x: np.where(x > 0, 1.0507009874 * x, 1.7580993408 * (np.exp(x) - 1)),
    ),
    Case(Activation("gelu"), lambda x: x * (1 + answers.erf(x / 2**0.5)) / 2),
    Case(Activation("silu"), lambda x: x / (1 + np.exp(-x))),
    Case(Activation("leaky_relu", 0.3), lambda x: np.maximum(x, 0.3 * x)),
    Case(Activation("elu", 0.3), lambda x: np.where(x > 0, x, 0.3 * (np.exp(x) - 1))),
    Case(Activation("relu6"), lambda x: x.clip(0, 6)),
    Case(Activation("hard_sigmoid"), lambda x: (x / 6 + 0.5).clip(0, 1)),
    Case(Activation("hard_swish"), lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    Case(Activation("exp"), lambda x: np.e**x),
    Case(Activation("log"), lambda x: np.log2(x) / np.log2(np.e), is_positive=True),
    Case(Activation("sqrt"), lambda x: x**0.5, is_positive=True),
    Case(Activation("abs"), lambda x: x * np.sign(x)),
    *(Case(Power(n), lambda x, n=n: x**n) for n in (0, 1, 2, 5)),
    *(Case(Power(n), lambda x, n=n: x**n, is_positive=True) for n in (-2, 0.5, 1.5, -0.3)),
    Case(Divide(), np.divide, (TOKENS, (3, 7, 1)), is_positive=True),
    Case(LayerNorm(), answers.layer_norm, (TOKENS,)),
    Case(LayerNorm(), answers.layer_norm, (ROWS,)),
    Case(LayerNorm(), answers.layer_norm),
    Case(LayerNorm(1), partial(answers.layer_norm, axis=1)),
    Case(LayerNorm(-2), partial(answers.layer_norm, axis=1), (TOKENS,)),
    Case(Dense(18, flatten=False), lambda x, weight, bias: x @ weight.T + bias, (TOKENS,)),
    Case(Reduce("sum"), lambda x: x.sum().reshape(1)),
    Case(Reduce("sum", (-1,)), lambda x: x.sum(-1), (TOKENS,)),
    Case(Reduce("sum", (1, 3), keepdims=True), lambda x: x.sum((1, 3), keepdims=True)),
    Case(Reduce("mean", (1,)), lambda x: x.mean(1), (TOKENS,)),
    Case(Reduce("mean", (0,), keepdims=True), lambda x: x.mean(0, keepdims=True), (TOKENS,)),
    Case(Reduce("mean", (2, 3)), lambda x: x.mean((2, 3))),
    Case(Reduce("mean", (2,)), lambda x: x.mean(2)),
    Case(MatMul(), partial(np.einsum, "nij,njk->nik"), (TOKENS, (3, 20, 33))),
    Case(MatMul(), partial(np.einsum, "nij,jk->nik"), (TOKENS, (20, 5))),
    Case(MatMul(), lambda a, b: np.einsum("nhij,njk->nhik", a, b[:, 0]), (IMAGES, (3, 1, 6, 2))),
    Case(Attention(2), partial(answers.attention, heads=2), (TOKENS,) * 3),
    Case(Attention(1), partial(answers.attention, heads=1), ((3, 1, 20), TOKENS, TOKENS)),
    *(
        Case(
            PositionedTokens(**{flag: value}),
            partial(answers.positioned_tokens, setting=f"{flag}={value}"),
            ((2, 4, *grid), (1, 25, 4)),
        )
        for flag, value, grid in (
            ("antialias", False, (5, 5)),
            ("antialias", False, (3, 8)),
            ("antialias", True, (8, 3)),
            ("align_corners", True, (3, 8)),
        )
    ),
    Case(Transpose((0, 2, 3, 1)), lambda x: np.moveaxis(x, 1, 3)),
    Case(Transpose((0, -1, 1)), lambda x: x.swapaxes(1, 2), (TOKENS,)),
    Case(Slice(((None, None, None), 0)), lambda x: x[:, 0], (TOKENS,)),
    Case(Slice(("...", (None, 0, -2), "new", (1, -1, None))), lambda x: x[..., :0:-2, None, 1:-1]),
    Case(Slice((-1, 2)), lambda x: x[-1, 2].reshape(1), (ROWS,)),
    Case(Concat(), lambda a, b: np.hstack([a.repeat(3, 0), b]), ((1, 1, 20), TOKENS)),
    Case(SamePad(3, 2), lambda x: np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 1)))),
    Case(Dropout(0.5, per_sample=True), lambda x: x * 2, ((12, 3, 4),)),
    Case(MeanLoss(weight=2), lambda x: x, (ROWS,)),
    Case(Prelu(), lambda x, slope: np.maximum(x, 0) + slope[:, None, None] * np.minimum(x, 0)),
    Case(Clip(-0.5, 0.7), lambda x: x.clip(-0.5, 0.7)),
    Case(Softmax(), answers.softmax),
    Case(Softmax(1), lambda x: answers.softmax(x, 1)),
    Case(Add(), np.add, (IMAGES, IMAGES)),
    Case(Add(), np.add, (IMAGES, (4, 1, 6))),
    Case(Add(), np.add, (IMAGES, (4, 5, 6))),
    Case(Add(), np.add, ((3, 1, 5), (1, 7, 1))),
    Case(Multiply(), np.multiply, (IMAGES, (3, 4, 1, 1))),
    Case(Multiply(), np.multiply, (IMAGES, (3, 1, 5, 6))),
    Case(Multiply(), np.multiply, ((3, 1, 1), (3, 7, 20))),
    Case(ScalarAffine(-2.0, 0.5), lambda x: 0.5 - 2 * x),
    Case(Identity(), lambda x: x),
    Case(Flatten(), lambda x: x.reshape(3, 120)),
    Case(Reshape((0, -3, -4, 2, -1)), lambda x: x.reshape(3, 20, 2, 3)),
    Case(Concat(), lambda *xs: np.hstack(xs), (IMAGES, (3, 2, 5, 6))),
    Case(Concat(-1), lambda *xs: np.hstack(xs), (ROWS, ROWS, (6, 1))),
    Case(
        Pad(((0, 0), (0, 0), (1, 2), (0, 3)), 0.5),
        lambda x: np.pad(x, ((0, 0), (0, 0), (1, 2), (0, 3)), constant_values=0.5),
    ),
    # Each element is either dropped or this.
    Case(Dropout(0.4), lambda x: x / 0.6),
    Case(Dropout(0.4, axes=(2, 3)), lambda x: x / 0.6),
    Case(SoftmaxOutput(), lambda x, _: answers.softmax(x), (ROWS,)),
    Case(
        SoftmaxOutput(smoothing=0.2, class_weights=(1, 2, 0, 4, 0.5), weight=3),
        lambda x, _: answers.softmax(x),
        (ROWS,),
    ),
    Case(
        SoftmaxOutput(ignore_label=2, mean_over_valid=True),
        lambda x, _: answers.softmax(x[:, :, 0, 0]),
        ((12, 3, 1, 1),),
    ),
    Case(SigmoidOutput(weight=2), lambda x, _: 1 / (1 + np.exp(-x)), (ROWS,)),
    Case(SquaredError(weight=2), lambda x, _: x, (ROWS,)),
]
STOP = Case(StopGradient(), lambda x: x)


@pytest.mark.parametrize("case", [*CASES, STOP], ids=str)
def test_value_matches_the_independent_answer(case):
    trial = case.trial()
    (node,), given = trial.graph.outputs, trial.inputs | trial.parameters
    expected = case.answer(*(given[x.name].astype(np.float64) for x in node.inputs))
    found = trial.expected()[f"trained {node.name}"]
    if isinstance(case.op, Dropout):
        is_kept = found != 0
        assert 0 < is_kept.mean() < 1
        assert (
            is_kept == is_kept.all((1, 2) if case.op.per_sample else case.op.axes, keepdims=True)
        ).all()
        expected *= is_kept
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("case", [*CASES, STOP], ids=str)
def test_it_is_stored_and_read_back_equal(case):
    graph = case.trial().graph
    again = decode_graph(json.loads(json.dumps(encode_graph(graph))), "weights.params")
    assert [(n.name, n.op) for n in again.nodes] == [(n.name, n.op) for n in graph.nodes]


def summed_loss(op, output, label):
    """Each loss from its definition, which no kernel computes."""
    if isinstance(op, MeanLoss):
        return op.weight * output.mean() * len(output)
    if isinstance(op, SquaredError):
        return op.weight * ((output - label) ** 2 / 2).mean(1).sum()
    if isinstance(op, SigmoidOutput):
        entropy = -label * np.log(output) - (1 - np.float64(label)) * np.log1p(-output)
        return op.weight * entropy.mean(1).sum()
    classes = output.shape[1]
    target = np.full(output.shape, op.smoothing / (classes - 1))
    target[np.arange(len(label)), label] = 1 - op.smoothing
    losses = -(target * np.log(output)).sum(1) * np.array(op.class_weights or [1] * classes)[label]
    counted = losses[label != op.ignore_label]
    return op.weight * (counted.mean() * len(label) if op.mean_over_valid else counted.sum())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradient_matches_finite_differences(case):
    trial, rng, step = case.trial(), np.random.default_rng(1), 1e-6
    replica = trial.replica(ReferenceBackend("float64"))

    def objective(name, change):
        inputs, parameters = dict(trial.inputs), dict(trial.parameters)
        values = inputs if name in inputs else parameters
        values[name] = values[name] + change
        replica.write(parameters)
        (output,) = replica.forward(inputs, noise_key=(1, 2))
        if isinstance(case.op, Loss):
            return summed_loss(case.op, output, inputs.get("label"))
        return (output * next(iter(trial.output_grads.values()))).sum()

    results = trial.expected()
    for name in (*trial.graph.inputs, *replica.trainable):
        for direction in rng.standard_normal((3, *trial.shapes[name])):
            rise = objective(name, step * direction) - objective(name, -step * direction)
            slope = (results[f"gradient {name}"] * direction).sum()
            assert slope == pytest.approx(rise / (2 * step), rel=1e-6, abs=1e-7), name


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("backend", [ReferenceBackend, CpuBackend])
def test_float32_backends_match_float64(case, backend):
    trial = case.trial()
    assert_close(trial.run(backend()), trial.expected())


def test_no_gradient_passes_a_stop():
    trial = STOP.trial()
    results = trial.expected()
    np.testing.assert_array_equal(results["trained stop_gradient0"], trial.inputs["x0"])
    assert not results["gradient x0"].any()


def test_every_operator_and_activation_has_a_case():
    kinds = {type(case.op) for case in [*CASES, STOP]}
    assert set(stored_operators().values()) == kinds | {Variable, Parameter, Constant}
    assert set(ACTIVATIONS) == {case.op.function for case in CASES if type(case.op) is Activation}


def test_dropout_masks_are_fair_and_differ_by_step_and_layer():
    x = layers.variable("x")
    trial = Trial([layers.dropout(x, 0.25), layers.dropout(x, 0.25)], {"x": (200, 500)})
    replica, ones = trial.replica(ReferenceBackend()), {"x": np.ones((200, 500))}
    first, other_layer = replica.forward(ones, noise_key=(0, 1))
    next_step, _ = replica.forward(ones, noise_key=(0, 2))
    assert set(np.unique(first)) == {0, np.float32(4 / 3)}
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.005)
    for independent in (other_layer, next_step, np.roll(first, 1)):
        assert ((first == 0) & (independent == 0)).mean() == pytest.approx(0.25**2, abs=0.004)
    np.testing.assert_array_equal(replica.forward(ones, noise_key=(0, 1))[0], first)
