"""Networks and losses that users spell themselves."""

from pathlib import Path

import numpy as np
import pytest

from session import Config, Session, fit, layers, metrics, optim
from session.errors import ConfigError, GraphError

RECORDED = dict(np.load(Path(__file__).parents[1] / "fixtures" / "own_layers.npz"))
x, y = layers.variable("x"), layers.variable("y")
BATCH = {"x": RECORDED["x"], "y": np.eye(4)[RECORDED["labels"]]}
SHAPES = {name: array.shape for name, array in BATCH.items()}


def by_layer(q, k, v):
    return layers.attention(q, k, v, heads=2)


def spelled_out(q, k, v):
    q, k, v = (
        layers.transpose(layers.reshape(each, (0, 0, 2, 4)), (0, 2, 1, 3)) for each in (q, k, v)
    )
    mixed = layers.softmax(q @ layers.transpose(k, (0, 1, 3, 2)) / 2) @ v
    return layers.reshape(layers.transpose(mixed, (0, 2, 1, 3)), (0, 0, -1))


def focal_losses(attend=by_layer):
    tokens = layers.concat(layers.parameter("token", (1, 1, 8)), x)
    joined = layers.linear(layers.layer_norm(tokens, name="norm"), 24, name="qkv")
    tokens += layers.gelu(attend(joined[..., :8], joined[..., 8:16], joined[..., -8:]))
    logits = layers.linear(tokens[:, 0], 4, name="out")
    right = layers.sum(layers.softmax(logits) * y, axis=1)
    weights = layers.sum(y * layers.constant([1, 0.25, 2, 0.5]), axis=-1)
    return -weights * (1 - right) ** 1.5 * layers.log(right)


def session_for(net, **settings):
    session = Session(net, Config(data=SHAPES, input_grads=["x"], **settings))
    session.set_params({name: RECORDED[name] for name in session.get_params()})
    return session


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("attend", [by_layer, spelled_out])
@pytest.mark.parametrize("reduce", [lambda losses: losses, layers.mean])
def test_a_focal_loss_gives_pytorchs_gradients(backend, attend, reduce):
    session = session_for(layers.loss(reduce(focal_losses(attend))), backend=backend)
    (losses,) = session.forward_train(BATCH)
    assert losses.mean() == pytest.approx(RECORDED["loss"], rel=1e-5)
    for name, gradient in (session.backward() | session.get_grads()).items():
        expected = RECORDED[f"gradient {name}"]
        np.testing.assert_allclose(
            gradient, expected, atol=1e-5 * abs(expected).max(), err_msg=name
        )
    assert backend == "reference" or not any(each.reference for each in session.plan().kernels)


def test_devices_share_a_loss_by_sample_and_refuse_one_over_the_batch():
    session = session_for(layers.loss(focal_losses()), context=["cpu:0", "cpu:1"])
    session.forward_train(BATCH)
    session.backward()
    np.testing.assert_allclose(session.get_grads()["token"], RECORDED["gradient token"], atol=1e-6)
    with pytest.raises(GraphError, match="mean0: mixes the samples"):
        session_for(layers.loss(layers.mean(focal_losses())), context=["cpu:0", "cpu:1"])


def test_fit_lowers_a_loss_of_ones_own_and_the_file_keeps_it(tmp_path):
    session = session_for(layers.loss(focal_losses(), weight=2))
    history = fit(session, [BATCH], optimizer=optim.Adam(0.02), epochs=60, metric=metrics.Loss())
    assert history[0]["train_loss"] == pytest.approx(2 * RECORDED["loss"], rel=1e-5)
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 5
    session.save_state(tmp_path / "own.params")
    again = Session.load(tmp_path / "own.params")
    np.testing.assert_array_equal(again.forward_only(BATCH), session.forward_only(BATCH))


def test_the_target_of_such_a_loss_is_no_label():
    with pytest.raises(ConfigError, match="is an input, so give its shape in data"):
        Session(layers.loss(focal_losses()), Config(data={"x": SHAPES["x"]}, labels=["y"]))


@pytest.mark.parametrize(
    "expression",
    [
        lambda a: -a,
        lambda a: 3 - a - a[:, :1] - 1,
        lambda a: a / 4 + 2 / a + a / a[..., ::-1],
        lambda a: a / np.float16(3),
        lambda a: a**3 + a**-0.5,
        lambda a: a[:, np.int64(-1), None] @ a[0, :, :, None],
    ],
)
def test_arithmetic_on_symbols_is_numpys(expression):
    values = np.random.default_rng(0).uniform(1, 2, (1, 3, 4))
    (found,) = Session(expression(x), Config(data={"x": values.shape})).forward_only({"x": values})
    assert found.shape == expression(values).shape
    np.testing.assert_allclose(found, expression(values), rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: x[:, 6], "slice0: selects nothing along axis 1"),
        (lambda: x[:, ::0], "selects nothing"),
        (lambda: x[0, 0, 0, 0], "too many indices"),
        (lambda: x[:, [0, 1]], "indexed by a node's name, or by whole numbers"),
        (lambda: x[True], "indexed by a node's name"),
        (lambda: x / 0, "divide a symbol by 0"),
        (lambda: x**x, "takes a number as its exponent"),
        (lambda: np.ones((5, 5)) @ x, "expected a symbol"),
        (lambda: x * layers.parameter("p", [8], initial=np.nan), "initial must be a finite"),
        (lambda: [x * 2, layers.parameter("p", [8])], "p: a parameter by itself cannot be an"),
        (lambda: [x * 2, layers.constant(1)], "a constant by itself cannot be an output"),
        (lambda: x @ x, r"takes shapes \(..., M, K\) and"),
        (lambda: layers.transpose(x, (0, 1)), "must name each axis"),
        (lambda: layers.sum(x, (1, -2)), "name one twice"),
        (lambda: layers.mean(x, 3), "has no axis 3"),
        (lambda: layers.attention(x, x, x, 3), "a width of 8 does not divide into 3 heads"),
        (lambda: layers.attention(x, x[:, 1:], x, 2), "as many keys as values"),
        (lambda: layers.clip(x, 1, 0), "not in order"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(GraphError, match=message):
        Session(build(), Config(data={"x": SHAPES["x"]}))
