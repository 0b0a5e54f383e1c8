"""Classes that are only numbers, on the side of the data or of the weights."""

import shutil
from pathlib import Path

import numpy as np

from session import Session, data
from session.formats.container import write_file
from tests.experiments.helpers import COLOURS, changed, metrics_of, refusal, succeeds


def renamed(pictures, names):
    """The colours' folders under other names; a dash leaves one out."""
    for colour, name in zip(COLOURS, names, strict=True):
        if name != "-":
            shutil.copytree(pictures / colour, f"set{names}/{name}")
    return f"set{names}"


def classes_after(source, weights, out):
    ran = succeeds("finetune", "--data", source, "-p", weights, "--epochs", 1, "--out", out)
    return Session.load(f"{out}/last.params").info.classes, ran.out


def test_some_of_the_numbered_classes_are_scored_with_the_trained_head(pictures, tiny):
    whole, part = renamed(pictures, "012"), renamed(pictures, "-12")
    succeeds("finetune", *tiny, "--data", whole, "--epochs", 8, "--out", "run")
    ran = succeeds("finetune", "--data", part, "-p", "run", "--epochs", 0, "--out", "check")
    assert "2 of the weights' 3 classes" in ran.out
    assert metrics_of(Path("check"))[0]["val_acc"] == 1


def test_training_on_folders_of_digits_does_not_call_them_by_the_weights_names(pictures, trained):
    assert classes_after(renamed(pictures, "012"), trained, "run")[0] == ("0", "1", "2")


def test_numbers_that_take_the_weights_names_are_announced(pictures, trained):
    data.save_records(data.load(pictures), "set.rec")
    classes, said = classes_after("set.rec", trained, "run")
    assert classes == tuple(COLOURS)
    assert "class 0 is 'blue'" in said
    flags = "--data", renamed(pictures, "-12"), "-p", trained, "--epochs", 0
    assert "class 1 is 'green'" in succeeds("finetune", *flags).out


def test_weights_that_count_from_one_are_tuned_on_records_that_count_from_zero(pictures, trained):
    assert classes_after(renamed(pictures, "123"), trained, "first")[0] == ("1", "2", "3")
    data.save_records(data.load(pictures), "set.rec")
    assert classes_after("set.rec", "first", "second")[0] == ("0", "1", "2")


def test_a_head_that_is_kept_by_its_size_alone_is_announced(pictures, tiny):
    succeeds("finetune", *tiny, "--data", renamed(pictures, "012"), "--epochs", 1, "--out", "old")
    succeeds("export", "old", "--out", "plain-0000.params")
    for names in Path().glob("*synset.txt"):
        names.unlink()
    said = " ".join(classes_after(pictures, "plain-0000.params", "run")[1].split())
    assert "assumed to be the data's, in this order: blue, green, red" in said
    assert "or train with --new-head." in said


def test_the_zoos_advice_is_given_with_flags(pictures, trained):
    def advice(weights):
        return " ".join(refusal("finetune", "--data", pictures, "-m", "mlp", "-p", weights).split())

    assert "Give no -m, or other weights." in advice(trained)
    assert "Give -m resnext164, or other weights." in advice("zoo:resnext164")
    write_file("odd.params", {"odd": np.ones(1, np.float32)})
    assert "or give that as -m." in advice("odd.params")


def test_new_head_replaces_a_head_that_fits_but_not_again_on_resuming(pictures, trained):
    flags = "--data", pictures, "-p", trained, "--new-head", "--augment", "none"
    flags += "--schedule", "constant"
    ran = succeeds("finetune", *flags, "--epochs", 2, "--out", "whole")
    assert "fresh: output.weight, output.bias" in ran.out
    succeeds("finetune", *flags, "--epochs", 1, "--out", "parts")
    succeeds("finetune", "--resume", "--epochs", 2, "--out", "parts")
    assert not changed("whole/last.params", "parts/last.params")
