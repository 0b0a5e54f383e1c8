"""Networks that would run, and compute something other than what their author meant."""

import numpy as np
import pytest

from session import Config, Session, layers, optim
from session.errors import GraphError
from tests.library import nets

X, Y = layers.variable("x"), layers.variable("y")
SHAPES = {"x": (4, 5)}
DEVICES = ["cpu:0", "cpu:1"]


def losses():
    return [layers.softmax_output(layers.dense(X, nets.CLASSES), Y, name=name) for name in "ab"]


def test_arithmetic_on_losses_predicts_but_does_not_train():
    a, b = losses()
    session = Session(a + 0.3 * b, Config(data=SHAPES, labels=["y"]))
    np.testing.assert_allclose(session.forward_only(nets.flat_batch())[0].sum(1), 1.3, rtol=1e-6)
    with pytest.raises(GraphError, match=r"list of the losses, and scale one by weight="):
        session.fit_and_eval(optim.SGD(0.1), nets.flat_batch())


def test_losses_train_beside_the_mean_of_their_predictions():
    a, b = losses()
    session = Session([a, b, (a + b) * 0.5], Config(data=SHAPES, labels=["y"]))
    session.fit_and_eval(optim.SGD(0.1), nets.flat_batch())
    assert session.step == 1


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (layers.concat(X, 2 * X, axis=0, name="both"), "both: mixes the samples"),
        (layers.reshape(X, (4, -1), name="rows"), "rows: mixes the samples"),
        (layers.reshape(X, (4, 5)), "fits one batch size"),
    ],
)
def test_a_network_that_mixes_samples_needs_one_device(net, message):
    session = Session(net, Config(data=SHAPES))
    with pytest.raises(GraphError, match=message):
        session.reconfigure(context=DEVICES)


def test_several_rows_a_sample_can_be_shared_between_devices():
    session = Session(layers.reshape(X, (-1, 1)), Config(data=SHAPES, context=DEVICES))
    batch = nets.flat_batch(3)
    np.testing.assert_array_equal(session.forward_only(batch)[0], batch["x"].reshape(-1, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.softmax_output(X, Y, class_weights={0: 5, 1: 1}), "must be a list"),
        (lambda: layers.softmax_output(X, Y, class_weights=np.array(2)), "must be a list"),
        (lambda: layers.conv2d(X, 4, {3, 1}), "kernel must be a list"),
        (lambda: X + np.ones(5), "layers.constant"),
        (lambda: np.ones(5) * X, "layers.constant"),
        (lambda: X * np.nan, "finite number, not nan"),
    ],
)
def test_numbers_in_the_wrong_form_are_refused(build, message):
    with pytest.raises(GraphError, match=message):
        build()
