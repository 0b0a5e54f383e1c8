import numpy as np
import pytest
from pydantic import ValidationError

from session import optim
from session.errors import ConfigError
from session.formats.container import read_file
from tests.library import nets

HEAVY = optim.SGD(0.05, momentum=0.9, weight_decay=0.1)
HEAD = {"output.weight", "output.bias"}
STATISTICS = {"body.norm.running_mean", "body.norm.running_var"}


def moved_by_training(session, optimizer=HEAVY, steps=10):
    before = session.get_params()
    for seed in range(steps):
        batch = nets.batch(seed=seed)
        session.fit_and_eval(optimizer, {**batch, "x": batch["x"] + 3})
    return nets.changed(before, session.get_params())


def test_a_fixed_stage_keeps_its_statistics_and_normalises_with_them():
    session = nets.conv_session(fixed_params=["body.*"])
    assert moved_by_training(session) == HEAD
    batch = nets.batch()
    np.testing.assert_allclose(session.forward_train(batch), session.forward_only(batch), atol=1e-5)


def test_fixing_gamma_and_beta_leaves_the_statistics_adapting():
    session = nets.conv_session(fixed_params=["*.gamma", "*.beta", "body.conv.weight"])
    assert moved_by_training(session) == HEAD | STATISTICS


def test_a_fixed_weight_has_no_gradient_and_no_optimizer_state(tmp_path):
    session = nets.conv_session(fixed_params=["body.conv.weight"])
    assert "body.conv.weight" not in moved_by_training(session)
    assert session.get_grads().keys() == HEAD | {"body.norm.gamma", "body.norm.beta"}
    session.save_checkpoint(tmp_path / "c.params")
    keys = [key for key in read_file(tmp_path / "c.params").arrays if "conv" in key]
    assert keys == ["arg:body.conv.weight"]


def test_training_with_everything_fixed_says_so(caplog):
    assert moved_by_training(nets.conv_session(fixed_params=["*"]), steps=2) == set()
    assert caplog.text.count("No parameter is trainable") == 1


def test_reconfigure_keeps_weights_and_step():
    session = nets.conv_session(fixed_params=["body.*"])
    moved_by_training(session, steps=2)
    before = session.get_params()
    assert session.reconfigure(fixed_params=["output.*"]) is session
    nets.assert_same(session.get_params(), before)
    assert (session.step, session.config.fixed_params) == (2, ("output.*",))
    assert moved_by_training(session, steps=1) == before.keys() - HEAD


@pytest.mark.parametrize("optimizer", [HEAVY, optim.Adam(0.01)])
def test_a_freed_parameter_starts_from_zero_state_and_the_others_keep_theirs(optimizer):
    def trained():
        session = nets.linear_session()
        session.fit_and_eval(optimizer, nets.flat_batch())
        return session

    unbroken, refreed, fresh = trained(), trained(), nets.linear_session()
    fresh.set_params(unbroken.get_params())
    refreed.reconfigure(fixed_params=["fc.bias"]).reconfigure(fixed_params=[])
    for session in (unbroken, refreed, fresh):
        session.fit_and_eval(optimizer, nets.flat_batch(seed=1))
    expected = unbroken.get_params() | {"fc.bias": fresh.get_params()["fc.bias"]}
    nets.assert_close(refreed.get_params(), expected)


def test_a_group_may_name_parameters_that_are_still_fixed():
    optimizer = optim.SGD(0.1, groups={"body.*": optim.Group(lr_scale=0.1)})
    assert moved_by_training(nets.conv_session(fixed_params=["body.*"]), optimizer, 1) == HEAD


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"fixed_params": ["head.*"]}, ConfigError, "matches none"),
        ({"fixed": []}, ValidationError, "Extra inputs"),
        ({"data": {"x": (8, 3, 9, 9)}}, ConfigError, r"output.weight would have shape \(4, 45\)"),
    ],
)
def test_a_refused_reconfigure_leaves_the_session_working(changes, error, message):
    session = nets.conv_session(fixed_params=["body.*"])
    with pytest.raises(error, match=message):
        session.reconfigure(**changes)
    assert moved_by_training(session, steps=1) == HEAD


def test_reconfigure_changes_the_image_size_and_the_backend():
    session = nets.conv_session().reconfigure(data={"x": (2, 3, 7, 7)}, backend="reference")
    session.reconfigure(dtype="float64")
    assert session.forward_only(nets.batch(sample=(3, 7, 7)))[0].dtype == np.float64
