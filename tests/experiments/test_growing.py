"""-p with data that has more classes or tags than the weights, or fewer."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from experiments.growing.samples import Samples
from experiments.training.steering import Interruption
from session import Session, data, layers, save_symbol
from tests.experiments.helpers import (
    COLOURS,
    changed,
    command,
    metrics_of,
    refusal,
    succeeds,
    write_pictures,
)
from tests.experiments.test_tasks import LIGHTS, home, val_files, write_set  # noqa: F401

MORE = COLOURS | {"amber": (220, 220, 30)}


def some(*names):
    return write_pictures(Path("-".join(names)), {name: MORE[name] for name in names})


def grow(weights, source, *more, out="run"):
    ran = succeeds("finetune", "--data", source, "-p", weights, *more, "--out", out)
    return " ".join(ran.out.split())


def answers(weights):
    """The classes that it gives to new pictures of each colour."""
    predictor, folder = zoo.Predictor(weights), write_pictures(Path("new"), MORE, 3, (9, 9))
    guesses = {name: predictor.predict(folder / name).argmax(axis=1) for name in MORE}
    return {name: {predictor.classes[n] for n in found} for name, found in guesses.items()}


def without(trained, **changes):
    session = Session.load(trained / "best.params")
    session.save_state("plain.params", session.info.model_copy(update=changes))
    return "plain.params"


@pytest.mark.parametrize("names", [tuple(MORE), ("amber", "blue"), ("amber",)], ids="+".join)
def test_a_class_is_added_with_pictures_of_all_some_or_none_of_the_others(trained, names):
    said = grow(trained, some(*names), "--epochs", 2)
    assert "keeps what it learned of 3 classes (blue, green, red), and gets 1 more (amber)" in said
    assert answers("run") == {name: {name} for name in MORE}


def test_half_the_stand_ins_lean_towards_the_nearest_new_class_that_has_pictures():
    means = np.array([[0, 0], [20, 0], [0, 6], [29, 0], [np.nan, np.nan]])
    samples = Samples(means[2:4].copy(), np.array([2, 3, 0, 0, 1, 1]), means)
    rows = samples.rows_towards(np.arange(6), is_added=np.arange(5) >= 2)
    assert np.allclose(rows, [[0, 6], [29, 0], [0, 2], [0, 0], [23, 0], [20, 0]])


def test_a_model_grows_twice(trained):
    grow(trained, some("blue", "red"), "--epochs", 1, out="first")
    grow("first", some("amber"), "--epochs", 1)
    assert answers("run") == {name: {name} for name in MORE}


@pytest.mark.parametrize("changes", [{}, {"memory": None, "trained_on": None}], ids=["new", "old"])
def test_classes_without_pictures_are_kept_even_at_a_high_rate(trained, pictures, changes):
    start = without(trained, **changes)
    said = grow(start, some("blue", "red"), "--val", pictures, "--lr", 0.3, "--epochs", 6)
    assert "no training pictures for green" in said
    assert changed(start, "run/last.params") == {"output.weight", "output.bias"}
    assert metrics_of(Path("run"))[-1]["val_acc"] == 1


def test_the_stored_means_are_those_of_the_training_pictures(pictures):
    pooled = layers.global_avg_pool(layers.conv2d(layers.variable("x"), 4, 1, name="conv"))
    save_symbol(layers.dense(pooled, 3), "net.json")
    fixed = "-m", "net.json", "--freeze", "conv.*", "--augment", "none", "--epochs", 1
    succeeds("finetune", "--data", pictures, "--val", pictures, *fixed, "--out", "run")
    memory, train = Session.load("run/last.params").info.memory, data.load(pictures)
    features = zoo.Predictor("run").embed(train)
    means = [features[train.labels == label].mean(axis=0) for label in range(3)]
    assert np.allclose(memory.class_means.rows(), means, rtol=1e-3, atol=1e-4)


def test_a_body_that_is_trained_keeps_only_the_classes_that_have_pictures(trained):
    said = grow(trained, some("amber", "blue", "red"), "--freeze", "none", "--epochs", 1)
    assert "of 2 classes (blue, red), and gets 1 more (amber). " in said
    assert "It loses green" in said
    assert zoo.Predictor("run").classes == ("amber", "blue", "red")


def test_weights_for_another_job_get_a_new_head(trained):
    assert "2 fresh" in grow(trained, some("blue", "red"), "--new-head", "--dry-run")
    others = write_pictures(Path("others"), dict.fromkeys(("cat", "dog", "red"), (99, 99, 99)))
    assert "2 fresh" in grow(trained, others, "--dry-run")
    published = without(trained, input_shape=None, memory=None, trained_on=None)
    assert "2 fresh" in grow(published, some("amber", "red"), "--dry-run")


def test_a_lone_new_class_needs_weights_that_remember_the_others(trained):
    error = refusal("finetune", "--data", some("amber"), "-p", without(trained, memory=None))
    assert "give pictures of those too" in " ".join(error.split())


@pytest.mark.parametrize("names", [tuple(MORE), ("amber", "blue")], ids="+".join)
def test_a_run_that_stops_in_mid_epoch_resumes_to_the_same_bits(trained, names, monkeypatch):
    start = without(trained, memory=None)
    run = "finetune", "--data", some(*names), "-p", start, "--epochs", 2, "--batch-size", 6
    succeeds(*run, "--out", "whole")

    def stop(self, progress):
        if (progress.epoch, progress.batch) == (2, 2):
            self.ask(0)

    with monkeypatch.context() as patch:
        patch.setattr(Interruption, "on_batch_end", stop, raising=False)
        assert command(*run, "--out", "parts").status == 130
    succeeds("finetune", "--resume", "--out", "parts")
    assert Path("whole/last.params").read_bytes() == Path("parts/last.params").read_bytes()


def test_tags_are_kept_and_added_by_name(home):  # noqa: F811
    cells = [";".join(["tags"] * int(b) + ["dark"] * int(not r)) for r, _, b in LIGHTS]
    shutil.copytree(home / "runs" / "tags", "old")
    said = grow("old", write_set(Path("fewer"), "labels", cells), "--task", "tags")
    assert "no training pictures for <b>red, =green" in said
    old, new, files = zoo.Predictor("old"), zoo.Predictor("run"), val_files(home, "tags")
    assert new.classes == (*old.classes, "dark")
    assert new.thresholds[:3] == old.thresholds
    assert np.allclose(new.predict(files)[:, :2], old.predict(files)[:, :2], atol=1e-3)
    assert np.array_equal(new.predict(files)[:, 3] > new.thresholds[3], ~LIGHTS[36:, 0])
