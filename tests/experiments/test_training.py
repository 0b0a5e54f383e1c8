import math
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import experiments
from session import Session
from session.errors import DataError
from session.weights.stored import read_weights
from tests.experiments.helpers import (
    COLOURS,
    changed,
    metrics_of,
    refusal,
    succeeds,
    write_pictures,
    write_record_file,
)

COLUMNS = ["epoch", "train_ce", "train_acc", "val_ce", "val_acc", "val_f1", "lr", "seconds"]


def test_a_run_learns_and_fills_its_folder(trained):
    assert sorted(path.name for path in trained.iterdir()) == [
        "best.params",
        "checkpoint.params",
        "experiment.toml",
        "last.params",
        "metrics.jsonl",
        "report.html",
        "val_predictions.csv",
    ]
    rows = metrics_of(trained)
    assert [list(row) for row in rows] == [COLUMNS] * 8
    assert rows[-1]["train_ce"] < rows[0]["train_ce"] / 2
    assert rows[-1]["val_acc"] == 1
    info = Session.load(trained / "best.params").info
    assert (info.classes, info.input_shape) == (tuple(COLOURS), (3, 8, 8))


def test_run_returns_what_it_wrote(pictures, network):
    result = experiments.run(experiments.Experiment(data=pictures, model=network, epochs=1))
    assert result.folder.parent == Path("runs")
    assert result.history == metrics_of(result.folder)
    assert (result.experiment.optimizer, result.experiment.image_size) == ("sgd", (8, 8))


@pytest.mark.parametrize(("score", "pick"), [("val_acc", max), ("val_ce", min)])
def test_best_params_has_the_best_epochs_score(tiny, pictures, score, pick):
    succeeds("finetune", *tiny, "--lr", 1, "--epochs", 6, "--best-by", score, "--out", "run")
    best = pick(metrics_of(Path("run")), key=lambda row: row[score])
    flags = "--epochs", 0, "--val-fraction", 0.2, "--out", "check"
    succeeds("finetune", "--data", pictures, "-p", "run/best.params", *flags)
    assert metrics_of(Path("check"))[0]["val_ce"] == pytest.approx(best["val_ce"], rel=1e-4)


def test_a_disk_without_links_gets_copies(tiny, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    succeeds("finetune", *tiny, "--epochs", 1, "--out", "run")
    assert Path("run/best.params").read_bytes() == Path("run/last.params").read_bytes()


def test_save_may_replace_the_starting_weights(trained, pictures):
    shutil.copy(trained / "best.params", "w.params")
    flags = "--epochs", 1, "--out", "run", "--save", "w.params"
    succeeds("finetune", "--data", pictures, "-p", "w.params", *flags)
    assert Path("w.params").read_bytes() == Path("run/last.params").read_bytes()
    assert not Path("w.params").samefile("run/last.params")


def test_a_run_is_never_overwritten(tiny, trained):
    before = (trained / "metrics.jsonl").read_text()
    assert "holds a run already" in refusal("finetune", *tiny, "--out", trained)
    assert (trained / "metrics.jsonl").read_text() == before


def test_two_runs_cannot_share_a_folder(tiny):
    Path("run").mkdir()
    with FileLock("run/.lock"):
        assert "another process" in refusal("finetune", *tiny, "--out", "run")


def parameters(*layers, roles):
    return {f"{layer}.{role}" for layer in layers for role in roles}


HEAD = parameters("output", roles=["weight", "bias"])
LATE = parameters("down", "second", roles=["conv.weight"])
STATISTICS, AFFINE = ["norm.running_mean", "norm.running_var"], ["norm.gamma", "norm.beta"]
ALL_STATISTICS = parameters("stem", "first", "down", "second", roles=STATISTICS)


@pytest.mark.parametrize(
    ("flags", "moved"),
    [
        ([], HEAD | LATE | ALL_STATISTICS),
        (
            ["--freeze", "stem"],
            HEAD | LATE | parameters("down", "second", roles=STATISTICS + AFFINE),
        ),
        (["--freeze", "body"], HEAD),
        (["--freeze", "body", "*.bias"], {"output.weight"}),
        (["--head-epochs", 1], HEAD),
        (["--head-epochs", 1, "--epochs", 2], HEAD | LATE | ALL_STATISTICS),
        (["--lr-scale", "head=0", "down.*=0"], {"second.conv.weight"} | ALL_STATISTICS),
    ],
)
def test_only_what_is_free_moves(trained, pictures, flags, moved):
    start = trained / "best.params"
    succeeds("finetune", "--data", pictures, "-p", start, "--epochs", 1, "--out", "run", *flags)
    assert changed(start, "run/last.params") == moved


def test_norms_and_biases_do_not_decay(tiny):
    for out, decay in (("plain", 0), ("decayed", 0.5)):
        flags = "--batch-size", 24, "--epochs", 1, "--weight-decay", decay
        succeeds("finetune", *tiny, *flags, "--out", out)
    weights = parameters("stem.conv", "first.conv", "output", roles=["weight"]) | LATE
    assert changed("plain/last.params", "decayed/last.params") == weights


def test_a_kept_head_shows_its_starting_score(trained, pictures):
    out = succeeds("finetune", "--data", pictures, "-p", trained, "--epochs", 1).out
    assert "22 loaded, 0 skipped, 0 fresh, 0 unused" in out
    assert "from 100.00% at the start" in out
    assert "No epoch beat the starting weights" in out


def test_other_classes_get_a_fresh_head(trained, tmp_path):
    data = write_pictures(tmp_path / "other", dict(zip("abc", COLOURS.values(), strict=True)))
    out = succeeds("finetune", "--data", data, "-p", trained, "--epochs", 1).out
    assert "20 loaded, 2 skipped, 2 fresh" in out
    assert "at the start" not in out


@pytest.mark.parametrize("batch_size", [3, 4, 10, 16])
def test_evaluating_counts_each_picture_of_an_unsplit_folder_once(trained, tmp_path, batch_size):
    write_pictures(tmp_path / "test", {"red": COLOURS["red"]}, count=7)
    write_pictures(tmp_path / "test", {"green": COLOURS["blue"]}, count=3)
    flags = "--epochs", 0, "--batch-size", batch_size, "--out", "run"
    succeeds("finetune", "--data", "test", "-p", trained / "last.params", *flags)
    (row,) = metrics_of(Path("run"))
    assert (row["epoch"], row["val_acc"]) == (0, 0.7)
    assert not changed(trained / "last.params", "run/last.params")


def test_evaluating_refuses_a_class_that_the_weights_lack(trained, tmp_path):
    write_pictures(tmp_path / "test", {"red": COLOURS["red"], "pink": COLOURS["red"]})
    assert "'pink'" in refusal("finetune", "--data", "test", "-p", trained, "--epochs", 0)


def test_evaluating_random_weights_warns(tiny):
    assert "mere chance" in succeeds("finetune", *tiny, "--epochs", 0).out


def test_the_split_does_not_depend_on_the_seed(trained, pictures):
    for seed in (1, 2):
        flags = "--epochs", 0, "--val-fraction", 0.3, "--seed", seed, "--out", seed
        flags += "--split-by", "position"
        assert (
            "9 to validate" in succeeds("finetune", "--data", pictures, "-p", trained, *flags).out
        )
    assert metrics_of(Path("1"))[0]["val_ce"] == metrics_of(Path("2"))[0]["val_ce"]


def test_balanced_classes_weigh_the_same(network, tmp_path):
    write_pictures(tmp_path / "data", {"blue": COLOURS["blue"]}, count=5)
    write_pictures(tmp_path / "data", {"red": COLOURS["red"]}, count=15)
    flags = "--epochs", 1, "--class-weights", "balanced", "--label-smoothing", 0.25, "--out", "run"
    succeeds("finetune", "--data", "data", "-m", network, *flags)
    loss = read_weights("run/last.params").graph.outputs[0].op
    assert loss.class_weights == pytest.approx((16 / (2 * 4), 16 / (2 * 12)))
    assert loss.smoothing == 0.25


def test_accumulating_follows_the_schedule_of_a_larger_batch(trained, pictures):
    shared = "--data", pictures, "-p", trained, "--epochs", 2, "--optimizer", "sgd"
    succeeds("finetune", *shared, "--batch-size", 12, "--out", "whole")
    succeeds("finetune", *shared, "--batch-size", 4, "--accumulate", 3, "--out", "parts")
    rates = [[row["lr"] for row in metrics_of(Path(out))] for out in ("whole", "parts")]
    assert rates[0] == rates[1]


def test_patience_ends_a_run_that_has_stopped_improving(trained, pictures):
    flags = "--epochs", 10, "--patience", 2, "--freeze", "body", "--out", "run"
    succeeds("finetune", "--data", pictures, "-p", trained, *flags)
    assert [row["val_acc"] for row in metrics_of(Path("run"))] == [1, 1, 1]
    ran = succeeds("finetune", "--resume", "--out", "run", "--epochs", 12)
    assert "patience with val_acc had already run out" in ran.out
    assert len(metrics_of(Path("run"))) == 3


def test_a_run_says_how_many_parameters_are_fixed(trained, pictures):
    flags = "--data", pictures, "-p", trained, "--epochs", 1, "--freeze", "body"
    # Four units of a filter, a gamma and a beta, and then the head's weight and bias.
    weights = 4 * 3 * 9 + 3 * 4 * 4 * 9 + 4 * 2 * 4
    assert f"body: 12 of 14 parameters, {weights} weights" in succeeds("finetune", *flags).out


def test_the_fei_recipe_has_feis_settings(tmp_path, network):
    data = write_pictures(tmp_path / "data", count=5)
    succeeds("cifar10", "--data", data, "-m", network, "--recipe", "fei", "--out", "run")
    stored = tomllib.loads(Path("run/experiment.toml").read_text())
    expected = {
        "epochs": 20,
        "batch_size": 128,
        "optimizer": "sgd",
        "lr": 0.0128,
        "momentum": 0,
        "weight_decay": 0,
        "clip_norm": 0,
        "label_smoothing": 0,
        "augment": "none",
        "raw_pixels": True,
        "mean": [0],
        "std": [1],
    }
    assert {key: stored[key] for key in expected} == expected
    # He's rule would give this layer a deviation of 0.27.
    assert np.std(read_weights("run/last.params").arrays["stem.conv.weight"]) < 0.15


def test_the_fei_recipe_goes_on_from_trained_weights_and_drops_the_rate(trained, pictures):
    flags = "--recipe", "fei", "--batch-size", 1, "--limit", 20, "--epochs", 6, "--out", "run"
    assert "0 skipped" in succeeds("cifar10", "--data", pictures, "-p", trained, *flags).out
    before, after = (Session.load(Path(run, "last.params")).info for run in (trained, "run"))
    assert after.preprocessing == before.preprocessing
    rates = [row["lr"] for row in metrics_of(Path("run"))]
    assert rates == pytest.approx([1e-4] * 5 + [7.5e-5])


def test_cifar10_finds_records_under_data_and_names_their_classes_by_the_weights(trained, pictures):
    write_record_file(Path("data/cifar10_train.rec"), sorted(pictures.glob("*/[0-7].png")))
    write_record_file(Path("data/cifar10_val.rec"), sorted(pictures.glob("*/[89].png")))
    out = succeeds("cifar10", "-p", trained, "--epochs", 1, "--out", "run").out
    assert "cifar10_train.rec: 24 to train on, 6 to validate" in out
    assert Session.load("run/last.params").info.classes == tuple(COLOURS)
    succeeds("cifar10", "--resume", "--epochs", 2, "--out", "run")


def test_cifar10_without_a_network_names_the_sample(monkeypatch):
    def fail(*arguments):
        raise DataError("There is no connection.")

    monkeypatch.setattr("session.data.cifar10.download", fail)
    assert "--data sample" in refusal("cifar10")


def test_tensorboard_gets_each_epochs_results(tiny):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    succeeds("finetune", *tiny, "--epochs", 2, "--tensorboard", "--out", "run")
    (path,) = Path("run/tensorboard").iterdir()
    records, found = path.read_bytes(), {}
    while records:  # a length and its checksum, then an event and its checksum
        length = int.from_bytes(records[:8], "little")
        event = event_pb2.Event.FromString(records[12 : 12 + length])
        found |= {(x.tag, event.step): x.simple_value for x in event.summary.value}
        records = records[16 + length :]
    for row in metrics_of(Path("run")):
        assert math.isclose(found["val/ce", row["epoch"]], row["val_ce"], rel_tol=1e-6)


@pytest.mark.slow
def test_gluoncvs_resnet20_gives_mxnets_accuracy(external):
    model, data = external("public") / "cifar-resnet20-v1", external("cifar-10-batches-bin")
    succeeds("cifar10", "-p", model, "--data", data, "--epochs", 0, "--out", "run")
    assert metrics_of(Path("run"))[0]["val_acc"] == pytest.approx(0.9288, abs=0.0005)
