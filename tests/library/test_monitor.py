import logging

import numpy as np
import pytest

from session import Config, Session, fit, init, layers, metrics, optim
from session.callbacks import Monitor
from session.errors import ConfigError, DivergenceError
from tests.library import nets
from tests.parallel import jobs


def run(session, batches, monitor):
    options = {"optimizer": optim.SGD(0.1), "epochs": 1, "metric": metrics.Accuracy()}
    fit(session, batches, callbacks=[monitor], **options)


def test_it_gives_the_root_mean_square_of_outputs_gradients_and_updated_weights(caplog):
    caplog.set_level(logging.INFO, "session")
    session, batch = nets.linear_session(), nets.flat_batch()
    params = session.get_params()
    gradient = nets.linear_gradients(params, batch)["fc.weight"]
    expected = {
        ("output", "fc"): batch["x"] @ params["fc.weight"].T,
        ("gradient", "fc.weight"): gradient,
        ("weight", "fc.weight"): params["fc.weight"] - 0.1 * gradient,
    }
    run(session, [batch] * 5, monitor := Monitor(2, names=["fc", "*.weight"]))
    assert [record["batch"] for record in monitor.records] == [1, 1, 1, 3, 3, 3, 5, 5, 5]
    nets.assert_close(
        {(record["kind"], record["name"]): record["value"] for record in monitor.records[:3]},
        {key: np.linalg.norm(array) / np.sqrt(array.size) for key, array in expected.items()},
    )
    assert "Epoch 1, batch 3: gradient fc.weight 0." in caplog.text


@pytest.mark.parametrize("config", [{"noisy": True}, {"fixed_params": ["conv.*"]}], ids=str)
def test_watching_changes_no_result(config):
    watched, plain = (jobs.session(2, backend="auto", **config) for _ in range(2))
    _, params = jobs.train(watched, callbacks=[monitor := Monitor(1)], accumulate=2)
    nets.assert_same(params, jobs.train(plain, accumulate=2)[1])
    assert "conv" in {record["name"] for record in monitor.records}


def test_in_a_chain_names_start_with_the_stage():
    monitor = Monitor(names=["head/*.bias", "features"], stat=np.size)
    jobs.train(jobs.chain(), callbacks=[monitor])
    assert [(record["name"], record["value"]) for record in monitor.records] == [
        ("body/features", 7 * 4 * 4 * 4),
        ("head/output.bias", 4),
        ("head/output.bias", 4),
    ]


def test_it_names_the_first_node_that_is_not_finite():
    x = layers.variable("x")
    for name in ("first", "second", "third"):
        x = layers.dense(x, 4, name=name)
    config = Config({"x": (8, 5)}, labels=["y"], default_initializer=init.Constant(1e25))
    session = Session(layers.softmax_output(x, layers.variable("y")), config)
    with pytest.raises(DivergenceError, match=r"batch 1: .* not finite is second\.$"):
        run(session, [nets.flat_batch()], Monitor(names="first"))


def test_a_rule_that_matches_nothing_is_refused():
    with pytest.raises(ConfigError, match="'fc.wieght' matches no layer .* mean 'fc.weight'"):
        run(nets.linear_session(), [nets.flat_batch()], Monitor(names="fc.wieght"))
