"""Files of format version 1, which every later release must open."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from session import Config, Session, data, fit, init, metrics, optim
from session.callbacks import EarlyStopping
from tests.fixtures import version1_cases as cases

FOLDER = Path(__file__).parents[1] / "fixtures" / "version1"


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(FOLDER / "expected.npz"))


@pytest.fixture(scope="module")
def settings():
    return tomllib.loads((FOLDER / "settings.toml").read_text())


def assert_predicts_as_recorded(session, expected):
    (probabilities,) = session.forward_only({"x": expected["images"]})
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


def test_weights_open_with_their_graph_and_info(expected):
    session = Session.load(FOLDER / "weights.params")
    assert_predicts_as_recorded(session, expected)
    assert (session.info.name, session.info.classes) == ("tiny", ("ant", "bee", "chätte"))
    assert session.info.preprocessing == data.Preprocessing(
        (6, 6), mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3)
    )


def test_a_config_opens_from_json_and_toml(settings):
    config = Config.model_validate_json((FOLDER / "config.json").read_text())
    assert config == Config.model_validate(settings["config"])
    assert config.default_initializer == init.Xavier(2, distribution="normal", fan="in")
    assert (config.data, config.fixed_params) == ({"x": (4, 3, 6, 6)}, ("conv.bias",))


def test_a_checkpoint_from_mid_epoch_resumes_to_the_recorded_result(expected, settings, tmp_path):
    checkpoint = shutil.copy(FOLDER / "checkpoint.params", tmp_path)
    session = Session.load(checkpoint, **settings["config"])
    dataset = data.from_arrays(expected["images"], expected["labels"])
    history = fit(
        session,
        data.Loader(dataset, 4, shuffle=True, seed=1),
        optimizer=TypeAdapter(optim.Optimizer).validate_python(settings["optimizer"]),
        epochs=3,
        metric=TypeAdapter(metrics.Metric).validate_python(settings["metric"]),
        callbacks=[EarlyStopping("train_ce")],
        checkpoint=checkpoint,
        resume=True,
    )
    assert [row["train_ce"] for row in history] == pytest.approx(expected["train_ce"], rel=1e-4)
    assert [row["train_confusion"].sum() for row in history] == [14, 14, 14]
    assert_predicts_as_recorded(session, expected)


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_every_operator_opens_with_its_attributes(backend):
    folder, batch = FOLDER / "operators", cases.samples_for_every_loss()
    settings = cases.SETTINGS | {"labels": ["y", "tags", "z"], "backend": backend}
    session = Session.load(folder / "weights.params", **settings)
    outputs = session.forward_only({"x": batch["x"]})
    for output, recorded in zip(outputs, np.load(folder / "outputs.npz").values(), strict=True):
        np.testing.assert_allclose(output, recorded, atol=1e-4)

    # Only training shows what the losses, dropout and the norms' momentum were stored with.
    session.fit_and_eval(optim.SGD(0.1), batch)
    params, recorded = session.get_params(), np.load(folder / "after_a_step.npz")
    assert params.keys() == recorded.keys()
    for name, array in params.items():
        np.testing.assert_allclose(array, recorded[name], atol=1e-4, err_msg=name)


def recorded_in(name):
    return {"images": cases.samples()["x"], **np.load(FOLDER / name / "expected.npz")}


def assert_resumes_as_recorded(model, name, tmp_path, **options):
    checkpoint = shutil.copy(FOLDER / name / "checkpoint.params", tmp_path)
    train_ce = cases.train(model, checkpoint=checkpoint, resume=True, **options)
    assert train_ce == pytest.approx(recorded_in(name)["train_ce"], rel=1e-4)
    assert_predicts_as_recorded(model, recorded_in(name))


def test_momentum_from_mid_epoch_resumes_to_the_recorded_result(tmp_path):
    session = Session.load(FOLDER / "momentum" / "checkpoint.params", **cases.SETTINGS)
    assert_resumes_as_recorded(session, "momentum", tmp_path, optimizer=cases.MOMENTUM)


def test_a_chain_from_mid_epoch_resumes_to_the_recorded_result(tmp_path):
    chain = cases.chain()
    # A checkpoint that was passed over would not end on the recorded result from these.
    chain.load_state(FOLDER / "chain" / "weights", 3)
    assert_resumes_as_recorded(chain, "chain", tmp_path)


def test_the_weights_of_each_stage_open():
    chain = cases.chain()
    chain.load_state(FOLDER / "chain" / "weights", 3)
    assert_predicts_as_recorded(chain, recorded_in("chain"))
