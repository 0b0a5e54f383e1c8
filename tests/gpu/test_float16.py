"""Training in float16, whose loss scale the device keeps."""

import numpy as np
import pytest

from session import layers, optim
from session.backends.gpu import loss_scale
from session.errors import DivergenceError
from session.models.session import engine_of
from tests.gpu import nets

SGD = optim.SGD(0.01, momentum=0.9)


def scale_of(session):
    backend = engine_of(session).replicas.first._backend
    with backend.active():
        return backend.loss_scale.scale.get().item()


def gradients(session, batch, output_grads=None):
    session.forward_train(batch)
    return session.backward(output_grads) | session.get_grads()


def assert_near(found, expected):
    for name, values in expected.items():
        assert np.linalg.norm(found[name] - values) <= 0.02 * np.linalg.norm(values), name


def linear_net(**loss):
    maps = layers.conv2d(layers.variable("x") / 255, 8, 3, name="conv")
    return layers.softmax_output(layers.dense(maps, 5, name="fc"), layers.variable("y"), **loss)


def test_gradients_too_small_for_float16_survive(device):
    net, (batch,) = linear_net(weight=2.0**-19), nets.batches(8)
    session = nets.session_on("gpu", net, dtype="float16")
    expected = gradients(nets.reference(net), batch)
    assert np.abs(expected["conv.bias"]).max() < 1e-6  # float16 has steps of 6e-8 there
    assert_near(gradients(session, batch), expected)


def test_given_and_returned_gradients_are_not_scaled(device):
    net, (batch,) = layers.conv2d(layers.variable("x"), 8, 3), nets.batches(4)
    given = [np.random.default_rng(0).normal(size=(4, 8, 6, 6)) * 1e-4]
    settings = {"labels": [], "input_grads": ["x"]}
    session = nets.session_on("gpu", net, dtype="float16", **settings)
    assert_near(*(gradients(s, batch, given) for s in (session, nets.reference(net, **settings))))


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_an_overflow_skips_the_update_and_halves_the_scale(device, cuda_graph):
    net, (batch,) = linear_net(weight=2.0**13), nets.batches(8)
    session = nets.session_on("gpu", net, dtype="float16", cuda_graph=cuda_graph)
    start, steps = session.get_params(), 0
    while np.array_equal(session.get_params()["fc.weight"], start["fc.weight"]) and steps < 20:
        session.fit_and_eval(SGD, batch)
        steps += 1
    assert 3 < steps < 20 and scale_of(session) == loss_scale.FIRST_SCALE / 2 ** (steps - 1)
    reference = nets.reference(net)
    reference.fit_and_eval(SGD, batch)
    moves = ({n: x - start[n] for n, x in s.get_params().items()} for s in (session, reference))
    assert_near(*moves)


def test_the_scale_doubles_after_a_run_of_sound_passes_and_no_step_waits(standin, monkeypatch):
    monkeypatch.setattr(loss_scale, "_PATIENCE", 3)
    session, (batch,) = nets.session_on("gpu", linear_net(), dtype="float16"), nets.batches(2)
    session.fit_and_eval(SGD, batch)
    standin.syncs = 0
    for _ in range(6):
        session.fit_and_eval(SGD, batch)
    assert standin.syncs == 0 and scale_of(session) == 4 * loss_scale.FIRST_SCALE


def test_a_gradient_that_no_scale_mends_ends_in_divergence(device):
    weight = layers.parameter("w", (1, 1))
    net = layers.loss(layers.flatten(layers.variable("x")) * layers.sqrt(weight * 0))
    session, (batch,) = nets.session_on("gpu", net, labels=[], dtype="float16"), nets.batches(2)
    with pytest.raises(DivergenceError, match=f"after {loss_scale.MOST_SKIPPED + 1} updates"):
        for _ in range(loss_scale.MOST_SKIPPED + 2):
            session.fit_and_eval(SGD, batch)
        session.get_params()


def test_replicas_skip_together_when_one_overflows(standin):
    net, (batch,) = linear_net(class_weights=[1e6, 1, 1, 1, 1]), nets.batches(4)
    session = nets.session_on(["gpu:0", "gpu:1"], net, dtype="float16")
    start = session.get_params()
    session.fit_and_eval(SGD, batch | {"y": np.array([1, 2, 3, 0])})
    for replica in engine_of(session).replicas.local:
        np.testing.assert_equal(replica.read(), start)
    assert scale_of(session) == loss_scale.FIRST_SCALE
