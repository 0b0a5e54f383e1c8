"""A score on pictures that the model trained on is avoided, or else announced."""

import shutil
from pathlib import Path

import pytest

from experiments.settings.config_file import read_experiment
from experiments.settings.experiment import Experiment
from experiments.terminal.screen import Screen
from experiments.training.sources import gather
from session import data
from tests.experiments.helpers import succeeds, write_pictures
from tests.fixtures import version1_cases as cases

VERSION1 = Path(__file__).parents[1] / "fixtures" / "version1" / "finetune"


def contents(dataset):
    return {Path(dataset.name_of(index)).read_bytes() for index in range(len(dataset))}


def parts(experiment):
    splits = gather(experiment, None, Screen(is_silent=True)).splits
    return contents(splits.train), contents(splits.val)


def said(*flags):
    return " ".join(succeeds("finetune", *flags).out.split())


def test_scoring_on_training_pictures_says_how_many(trained, pictures):
    flags = "-p", trained, "--data", pictures, "--epochs", 0
    warning = "24 of the 30 validation pictures are ones that the model has trained on"
    assert warning in said(*flags, "--out", "scored")
    assert warning in Path("scored/report.html").read_text("utf-8")
    assert "trained on" not in said(*flags, "--val-fraction", 0.2, "--dry-run")


def test_a_larger_share_than_in_training_is_cut_to_the_pictures_that_are_new(trained, pictures):
    text = said("-p", trained, "--data", pictures, "--epochs", 0, "--val-fraction", 0.5)
    assert "6 to validate" in text
    assert "fewer than asked for" in text


def test_the_seed_of_a_run_does_not_change_its_parts(pictures, network):
    first, second = (Experiment(data=pictures, model=network, seed=seed) for seed in (1, 2))
    assert parts(first) == parts(second)


@pytest.mark.parametrize("count", [11, 30])
@pytest.mark.parametrize("epochs", [0, 1])
def test_a_held_out_part_has_nothing_that_the_weights_trained_on(trained, pictures, count, epochs):
    seen, _ = parts(read_experiment(trained / "experiment.toml"))
    shutil.copytree(pictures, "more")
    for path in write_pictures(Path("new"), count=count - 10, size=(8, 9)).glob("*/*"):
        path.rename(Path("more", path.parent.name, f"0-{path.name}"))
    asked = Experiment(data="more", pretrained=str(trained), epochs=epochs, val_fraction=0.25)
    _, val = parts(asked)
    assert not seen & val
    assert len(val) == pytest.approx(0.75 * count, rel=0.5)


def test_the_marks_last_through_generations_and_new_heads(trained, pictures):
    write_pictures(Path("other"), {"dark": (40, 40, 40), "pale": (200, 200, 200)}, count=5)
    flags = "--batch-size", 6, "--epochs", 1
    succeeds("finetune", "-p", trained, "--data", "other", *flags, "--out", "child")
    succeeds("finetune", "-p", "child", "--data", "other", "--epochs", 0, "--out", "scored")
    assert "8 of the 10 valid" in said(
        "-p", "scored", "--data", "other", "--epochs", 0, "--dry-run"
    )
    shutil.copytree(pictures, "both/train")
    shutil.copytree(pictures, "both/val")
    for path in Path("both/train").glob("*/*"):
        path.write_bytes(path.read_bytes() + b"another file")
    assert "24 of the 30 valid" in said("-p", "scored", "--data", "both", *flags, "--dry-run")


def test_copies_of_training_pictures_in_a_given_validation_part_are_counted(tiny):
    write_pictures(Path("set/train"))
    write_pictures(Path("set/val"), count=2, size=(8, 9))
    shutil.copy("set/train/red/4.png", "set/val/red/copy.png")
    assert "1 of the 7 validation pictures" in said(*tiny, "--data", "set", "--dry-run")


def test_weights_of_the_first_release_are_scored_on_their_own_held_out_part():
    cases.write_pictures("pictures")
    weights = str(VERSION1 / "finished" / "last.params")
    _, val = parts(Experiment(data="pictures", pretrained=weights, epochs=0, val_fraction=0.2))
    assert val == contents(data.load("pictures").split(0.2, by="position")[1])
    assert val != contents(data.load("pictures").split(0.2)[1])
    assert "split by position" in said("-p", weights, "--data", "pictures", "--dry-run")


def test_a_run_stores_its_rule_and_one_that_stores_none_goes_by_position(trained):
    assert read_experiment(trained / "experiment.toml").split_by == "content"
    assert read_experiment(VERSION1 / "finished" / "experiment.toml").split_by == "position"
