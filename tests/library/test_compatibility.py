"""Files of format version 1, which every later release must open."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from session import Config, Session, data, fit, init, metrics, optim
from session.callbacks import EarlyStopping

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
