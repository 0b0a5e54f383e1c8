"""Experiments with data sets and transforms that a program gives."""

from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from experiments import Experiment, run
from session import data
from session.errors import ConfigError
from tests.experiments.helpers import changed, refusal


@pytest.fixture
def settings(network):
    return {"model": network, "batch_size": 6, "lr": 0.1, "epochs": 1}


def test_a_data_set_and_transforms_train_as_their_folder_and_preset_do(pictures, settings):
    run(Experiment(data=pictures, augment="none", out="named", **settings))
    run(Experiment(data=data.load(pictures), augment=[data.Flip(0)], out="given", **settings))
    assert not changed("named/last.params", "given/last.params")


def test_only_the_program_can_go_on_with_what_it_gave(pictures, settings, capsys):
    seen = []

    def note(image, rng):
        seen.append(image.max())
        return image

    train, val = data.load(pictures).split(0.2)
    first = run(Experiment(data=train, val=val, augment=note, out="run", **settings))
    assert len(seen) == len(train)
    assert min(seen) > 150
    assert "cannot hold the data and val and augment given in Python" in capsys.readouterr().out
    assert 'data = "(given in Python)"' in Path("run/experiment.toml").read_text()
    for flags in (["--resume", "--out", "run"], ["--config", "run/experiment.toml"]):
        assert "Give the same to Experiment again" in refusal("finetune", *flags)
    more = first.experiment.model_copy(update={"resume": True, "epochs": 2})
    with pytest.raises(ConfigError, match="the data has changed"):
        run(more.model_copy(update={"val": val.subset([0, 1])}))
    assert [row["epoch"] for row in run(more).history] == [1, 2]
    assert len(seen) == 2 * len(train)
    with pytest.raises(ConfigError, match="other processes cannot import"):
        run(Experiment(data=train, augment=note, processes=2, **settings))


def test_arrays_with_numbers_make_a_plan(settings):
    pixels = np.random.default_rng(0).integers(256, size=(20, 3, 8, 8), dtype=np.uint8)
    given = data.from_arrays(pixels, np.arange(20), task="number")
    assert run(Experiment(data=given, dry_run=True, **settings)).experiment.best_by == "val_r2"


@pytest.mark.parametrize(
    ("augment", "message"),
    [([data.Flip], "should be a preset"), (data.Normalize(0.5), "should not normalise")],
)
def test_a_faulty_augmentation_is_refused(augment, message):
    with pytest.raises(ValidationError, match=message):
        Experiment(augment=augment)
