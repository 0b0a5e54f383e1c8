import json

import numpy as np
import pytest

from session import Config, Session, layers, load_symbol, metrics, optim
from session.errors import ConfigError, DataError, DivergenceError
from tests.library import nets

PLAIN = optim.SGD(0.1)


def gradients_of(session, *batches):
    for batch in batches:
        session.forward_train(batch)
        input_grads = session.backward(accumulate=True)
    return session.get_grads() | input_grads


def test_gradients_are_those_of_the_mean_loss():
    session, batch = nets.linear_session(input_grads=["x"]), nets.flat_batch(6)
    expected = nets.linear_gradients(session.get_params(), batch)
    nets.assert_close(gradients_of(session, batch), expected)


def test_repeating_a_batch_does_not_change_the_update():
    once, twice, batch = nets.conv_session(), nets.conv_session(), nets.batch(4)
    once.fit_and_eval(PLAIN, batch)
    twice.fit_and_eval(PLAIN, {name: np.concatenate([x, x]) for name, x in batch.items()})
    nets.assert_close(twice.get_params(), once.get_params())


def test_accumulated_gradients_are_the_mean_over_all_samples_since_the_update():
    whole, parts = nets.linear_session(), nets.linear_session()
    for seed in range(2):
        batch = nets.flat_batch(10, seed)
        whole.fit_and_eval(PLAIN, batch)
        pieces = [{name: x[rows] for name, x in batch.items()} for rows in np.s_[:7, 7:9, 9:]]
        nets.assert_close(gradients_of(parts, *pieces), whole.get_grads())
        parts.update(PLAIN)
    nets.assert_close(parts.get_params(), whole.get_params())
    assert (parts.step, parts.last_lr) == (2, 0.1)


def test_two_sessions_joined_by_gradients_train_like_one():
    x, y = layers.variable("x"), layers.variable("y")
    hidden = layers.tanh(layers.dense(x, 5, name="first"), name="hidden")
    config = Config(data={"x": (8, 5)}, labels=["y"])
    joined = Session(layers.softmax_output(layers.dense(hidden, 4, name="fc"), y), config)
    front = Session(hidden, Config(data={"x": (8, 5)}))
    back = nets.linear_session(input_grads=["x"])

    batch = nets.flat_batch(6)
    joined.fit_and_eval(PLAIN, batch)
    back.forward_train({"x": front.forward_train(batch)[0], "y": batch["y"]})
    front.backward([back.backward()["x"]])
    front.update(PLAIN)
    back.update(PLAIN)
    nets.assert_close(front.get_params() | back.get_params(), joined.get_params())


def test_the_meter_sees_the_outputs_from_before_the_update():
    session, batch = nets.linear_session(), nets.flat_batch()
    (before,) = session.forward_only(batch)
    meter = metrics.Meter(metrics.CrossEntropy(), prefix="train")
    session.fit_and_eval(optim.SGD(5), batch, meter)
    expected = -np.log(before[np.arange(8), batch["y"]]).mean()
    assert meter.results() == pytest.approx({"train_ce": expected})


def test_inference_between_the_passes_disturbs_nothing():
    session = nets.conv_session()
    expected = gradients_of(nets.conv_session(), nets.batch())
    session.forward_train(nets.batch())
    session.forward_only(nets.batch(16, seed=1))
    session.plan()
    session.backward()
    nets.assert_same(session.get_grads(), expected)


def test_groups_scale_the_rate_and_replace_the_decay():
    session, batch = nets.linear_session(), nets.flat_batch()
    session.set_params({"fc.bias": np.ones(4)})
    w, g = session.get_params(), nets.linear_gradients(session.get_params(), batch)
    groups = {"fc.*": optim.Group(lr_scale=3), "fc.bias": optim.Group(weight_decay=0)}
    session.fit_and_eval(optim.SGD(0.1, weight_decay=0.5, groups=groups), batch)
    expected = {
        "fc.weight": w["fc.weight"] - 0.3 * (g["fc.weight"] + 0.5 * w["fc.weight"]),
        "fc.bias": w["fc.bias"] - 0.1 * g["fc.bias"],
    }
    nets.assert_close(session.get_params(), expected)


def test_clip_norm_limits_all_gradients_together():
    session, batch = nets.linear_session(), nets.flat_batch()
    w, g = session.get_params(), nets.linear_gradients(session.get_params(), batch)
    norm = np.sqrt(sum(np.square(g[name]).sum() for name in w))
    session.fit_and_eval(optim.SGD(1, clip_norm=norm / 4), batch)
    nets.assert_close(session.get_params(), {name: w[name] - g[name] / 4 for name in w})
    nets.assert_close(session.get_grads(), {name: g[name] for name in w})


def test_adamw_decays_by_the_rate_times_the_decay():
    session, batch = nets.linear_session(), nets.flat_batch()
    w, g = session.get_params(), nets.linear_gradients(session.get_params(), batch)
    session.fit_and_eval(optim.AdamW(0.01, weight_decay=2, epsilon=1e-12), batch)
    expected = {name: w[name] * (1 - 0.02) - 0.01 * np.sign(g[name]) for name in w}
    nets.assert_close(session.get_params(), expected)


def test_another_kind_of_optimizer_starts_from_zero():
    session, fresh = nets.linear_session(), nets.linear_session()
    momentum, adam = optim.SGD(0.1, momentum=0.9), optim.Adam(0.1)
    for optimizer in (momentum, adam, adam):
        session.fit_and_eval(optimizer, nets.flat_batch())
    fresh.set_params(session.get_params())
    for optimizer in (momentum, adam):
        session.fit_and_eval(optimizer, nets.flat_batch())
        fresh.fit_and_eval(optimizer, nets.flat_batch())
    nets.assert_same(session.get_params(), fresh.get_params())


def test_dropout_differs_by_seed_step_and_micro_batch_and_by_nothing_else():
    def masks(seed):
        net = layers.dropout(layers.variable("x"), 0.5)
        session, ones = Session(net, Config(data={"x": (1, 64)}, seed=seed)), np.ones((1, 64))
        for _ in range(2):
            for _ in range(2):
                yield session.forward_train({"x": ones})[0].tobytes()
                session.backward([ones], accumulate=True)
            session.update(PLAIN)

    assert list(masks(0)) == list(masks(0))
    assert len({*masks(0), *masks(1)}) == 8


def test_a_lone_sample_uses_the_running_statistics_and_leaves_them_alone():
    x = layers.batch_norm(layers.dense(layers.variable("x"), 4, name="fc"), name="norm")
    net = layers.softmax_output(x, layers.variable("y"))
    session = Session(net, Config(data={"x": (16, 5)}, labels=["y"]))
    for seed in range(2):
        session.fit_and_eval(PLAIN, nets.flat_batch(16, seed))
    before, lone = session.get_params(), nets.flat_batch(1)
    np.testing.assert_allclose(session.forward_train(lone), session.forward_only(lone), atol=1e-6)
    session.fit_and_eval(PLAIN, lone)
    moved = nets.changed(before, session.get_params())
    assert moved == {"fc.weight", "fc.bias", "norm.gamma", "norm.beta"}
    assert all(np.isfinite(value).all() for value in session.get_params().values())


def test_an_ignored_label_is_allowed_and_not_counted(mxnet_fixtures, tmp_path):
    document = json.loads((mxnet_fixtures / "nets/mlp/net-symbol.json").read_text())
    document["nodes"][-1]["attrs"] = {"use_ignore": "True", "ignore_label": "255"}
    (tmp_path / "net.json").write_text(json.dumps(document))
    images = np.load(mxnet_fixtures / "nets/mlp/expected.npz")["data"][:3]
    config = Config(data={"data": images.shape}, labels=["softmax_label"])
    session = Session(load_symbol(tmp_path / "net.json"), config)
    meter = metrics.Meter(metrics.Confusion())
    session.fit_and_eval(PLAIN, {"data": images, "softmax_label": [0, 255, 1]}, meter)
    assert meter.results()["confusion"].sum() == 2
    with pytest.raises(DataError, match="sample 1 has the value 254"):
        session.fit_and_eval(PLAIN, {"data": images, "softmax_label": [0, 254, 1]})


def test_a_sigmoid_target_lies_from_zero_to_one():
    session = nets.linear_session(layers.sigmoid_output, units=1)
    session.fit_and_eval(PLAIN, {"x": np.ones((2, 5)), "y": [True, False]})
    with pytest.raises(DataError, match="sample 1 has the value -1, but a target lies from 0 to 1"):
        session.fit_and_eval(PLAIN, {"x": np.ones((2, 5)), "y": [1, -1]})


def test_divergence_is_reported_before_statistics_or_weights_change():
    session, meter = nets.conv_session(), metrics.Meter(metrics.Norm())
    session.set_params({"output.bias": np.full(4, np.inf)})
    before = session.get_params()
    with pytest.raises(DivergenceError, match="softmax holds NaN or infinity after 0 updates"):
        session.fit_and_eval(PLAIN, nets.batch(), meter)
    nets.assert_same(session.get_params(), before)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("scale", [1e20, 1e25])
def test_inputs_whose_variance_overflows_change_nothing(backend, scale):
    session, batch = nets.conv_session(backend=backend), nets.batch()
    before = session.get_params()
    with pytest.raises(DivergenceError, match="check the scale of the inputs"):
        session.fit_and_eval(PLAIN, batch | {"x": batch["x"] * scale})
    nets.assert_same(session.get_params(), before)


@pytest.mark.parametrize(
    ("optimizer", "metric", "message"),
    [
        (optim.SGD(0.1, groups={"*.bais": optim.Group(2)}), metrics.Norm(), "groups: '\\*.bais'"),
        (optim.SGD(lambda step: -1), metrics.Norm(), "the schedule gave -1 for step 0"),
        (optim.SGD(lambda step: None), metrics.Norm(), "the schedule gave None"),
        ("sgd", metrics.Norm(), "'sgd' is not an optimizer"),
        (PLAIN, metrics.Accuracy(output=3), "output=3"),
    ],
)
def test_a_wrong_optimizer_or_metric_changes_nothing(optimizer, metric, message):
    session = nets.conv_session()
    before = session.get_params()
    with pytest.raises(ConfigError, match=message):
        session.fit_and_eval(optimizer, nets.batch(), metrics.Meter(metric))
    nets.assert_same(session.get_params(), before)


def test_calls_out_of_order_are_refused():
    session = nets.linear_session()
    with pytest.raises(ConfigError, match="no gradients yet"):
        session.get_grads()
    session.fit_and_eval(PLAIN, nets.flat_batch())
    with pytest.raises(ConfigError, match="update has no new gradients"):
        session.update(PLAIN)
    with pytest.raises(ConfigError, match="backward needs a forward_train of its own"):
        session.backward()
    session.forward_train(nets.flat_batch())
    with pytest.raises(ConfigError, match="is a loss, which makes its own gradient"):
        session.backward([np.ones((8, 4))])
    session.set_params({"fc.bias": np.ones(4)})
    with pytest.raises(ConfigError, match="no change of parameters between"):
        session.backward()


def test_a_network_without_a_loss_needs_output_grads_that_fit():
    session = Session(nets.conv_logits(), Config(data={"x": (8, *nets.SAMPLE)}))
    with pytest.raises(ConfigError, match="has no loss"):
        session.fit_and_eval(PLAIN, nets.batch())
    session.forward_train(nets.batch())
    with pytest.raises(DataError, match=r"'output' has shape \(4,\), its output \(8, 4\)"):
        session.backward({"output": np.ones(4)})
    session.backward({"output": np.ones((8, 4))})
    np.testing.assert_allclose(session.get_grads()["output.bias"], 8)
