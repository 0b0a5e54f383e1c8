"""One table of cases for every operator of a network. tests/mxnet holds their values to MXNet's."""

import importlib
import pkgutil
from dataclasses import dataclass

import numpy as np
import pytest

from session import layers
from session.backends.cpu.backend import CpuBackend
from session.backends.reference.backend import ReferenceBackend
from session.graph import ops
from session.graph.op import Op
from session.graph.ops.activation import Activation, Clip, Prelu, Relu, Softmax
from session.graph.ops.arithmetic import Add, Identity, Multiply, ScalarAffine, StopGradient
from session.graph.ops.dropout import Dropout
from session.graph.ops.linear import Conv, Dense
from session.graph.ops.loss import Loss, SigmoidOutput, SoftmaxOutput, SquaredError
from session.graph.ops.norm import BatchNorm, LocalResponseNorm
from session.graph.ops.pool import GlobalPool, Pool
from session.graph.ops.shape import Concat, Flatten, Pad, Reshape
from session.graph.symbol import layer
from tests.backends.harness import Trial, assert_close

IMAGES, ROWS = (3, 4, 5, 6), (6, 5)


@dataclass(frozen=True)
class Case:
    op: Op
    shapes: tuple = (IMAGES,)

    def __str__(self):
        return f"{self.op} on {self.shapes}"

    def trial(self):
        shapes = {f"x{index}": shape for index, shape in enumerate(self.shapes)}
        names = [*shapes, "label"] if isinstance(self.op, Loss) else shapes
        return Trial(layer(self.op, *map(layers.variable, names)), shapes)


CASES = [
    Case(Conv(5, (3, 2), stride=(2, 1), padding=(1, 2))),
    Case(Conv(6, (2, 2), dilation=(2, 2), groups=2, bias=False)),
    Case(Conv(4, (3, 3), padding=(1, 1), groups=4)),
    Case(Dense(3)),
    Case(Dense(3, flatten=False)),
    Case(Dense(3, bias=False), (ROWS,)),
    Case(BatchNorm()),
    Case(BatchNorm(fix_gamma=True), (ROWS,)),
    Case(BatchNorm(), ((4, 3, 5),)),
    Case(BatchNorm(use_global_stats=True)),
    Case(LocalResponseNorm(3, alpha=0.5)),
    Case(Pool("max", (3, 3), (2, 2), (1, 1))),
    Case(Pool("avg", (3, 2), (2, 2), (1, 1), round_up=True)),
    Case(Pool("avg", (3, 3), (1, 2), (1, 1), count_padding=False)),
    Case(Pool("sum", (2, 2), (1, 1))),
    Case(GlobalPool("avg")),
    Case(GlobalPool("max")),
    Case(Relu()),
    *(
        Case(Activation(name))
        for name in ("tanh", "sigmoid", "softrelu", "softsign", "selu", "gelu")
    ),
    *(Case(Activation(name, 0.3)) for name in ("leaky_relu", "elu")),
    Case(Prelu()),
    Case(Clip(-0.5, 0.7)),
    Case(Softmax()),
    Case(Softmax(1)),
    Case(Add(), (IMAGES, IMAGES)),
    Case(Add(), (IMAGES, (4, 1, 6))),
    Case(Multiply(), (IMAGES, (3, 4, 1, 1))),
    Case(ScalarAffine(-2.0, 0.5)),
    Case(Identity()),
    Case(Flatten()),
    Case(Reshape((0, -3, -4, 2, -1))),
    Case(Concat(), (IMAGES, (3, 2, 5, 6))),
    Case(Concat(-1), (ROWS, ROWS, (6, 1))),
    Case(Pad(((0, 0), (0, 0), (1, 2), (0, 3)), 0.5)),
    Case(Dropout(0.4)),
    Case(Dropout(0.4, axes=(2, 3))),
    Case(SoftmaxOutput(), (ROWS,)),
    Case(SoftmaxOutput(smoothing=0.2, class_weights=(1, 2, 0, 4, 0.5), weight=3), (ROWS,)),
    Case(SoftmaxOutput(ignore_label=2, mean_over_valid=True), ((12, 3, 1, 1),)),
    Case(SigmoidOutput(weight=2), (ROWS,)),
    Case(SquaredError(weight=2), (ROWS,)),
]


def summed_loss(op, output, label):
    """Each loss from its definition, which no kernel computes."""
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
            return summed_loss(case.op, output, inputs["label"])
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
    trial = Case(StopGradient()).trial()
    results = trial.expected()
    np.testing.assert_array_equal(results["trained stop_gradient0"], trial.inputs["x0"])
    assert not results["gradient x0"].any()


def test_every_operator_with_a_gradient_has_a_case():
    modules = [
        importlib.import_module(f"{ops.__name__}.{module.name}")
        for module in pkgutil.iter_modules(ops.__path__)
    ]
    differentiable = {
        value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Op) and not name.startswith("_")
        if value.gradient is not Op.gradient
    }
    assert differentiable == {type(case.op) for case in CASES} | {StopGradient}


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
