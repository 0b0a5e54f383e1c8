import shutil

import numpy as np
import pytest

from session import data
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import class_names, make_tree, noise, save

TRAIN = ["train/ant/1.jpg", "train/bee/1.jpg", "train/cat/1.jpg"]
VAL = ["val/ant/1.jpg", "val/cat/1.jpg"]


@pytest.mark.parametrize("extra", [[], ["val/bee/"]])
def test_a_class_has_one_number_in_both_parts(tmp_path, extra):
    splits = load_splits(make_tree(tmp_path, *TRAIN, *VAL, *extra))
    assert splits.train.classes == splits.val.classes == ("ant", "bee", "cat")
    assert splits.val.labels.tolist() == data.load(tmp_path, part="val").labels.tolist() == [0, 2]
    assert data.load(tmp_path).labels.tolist() == [0, 1, 2]


def test_a_class_that_training_lacks_is_an_error(tmp_path):
    with pytest.raises(DataError, match=r"1.jpg: its class, 'dog', is not among.*ant, bee, cat"):
        load_splits(make_tree(tmp_path, *TRAIN, *VAL, "val/dog/1.jpg"))


def test_clutter_is_no_class_and_no_sample(tmp_path):
    clutter = [".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", "a/._1.jpg", "a/@eaDir/1.jpg"]
    make_tree(tmp_path, "a/1.jpg", "b/1.jpg", *clutter)
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "a" / "Thumbs.db").touch()
    splits = load_splits(tmp_path, split=False)
    assert (class_names(splits.val), splits.notes) == (["a", "b"], ())


def test_what_is_left_out_is_said(tmp_path):
    make_tree(tmp_path, "a/1.jpg", "b/2024/1.PNG", "loose.jpg", "outputs/")
    (tmp_path / "a" / "2.cr2").touch()
    (tmp_path / "labels.csv").touch()
    splits = load_splits(tmp_path, split=False)
    assert class_names(splits.val) == ["a", "b"]
    for name in ("loose.jpg", "outputs", "2.cr2", "labels.csv"):
        assert any(name in note for note in splits.notes)


@pytest.mark.parametrize(
    ("names", "val_folder"),
    [
        (["Train/a", "Train/b", "Valid/b"], "Valid"),
        (["train/a", "train/b", "test/b"], "test"),
        (["train/a", "train/b", "test/a", "validation/b"], "validation"),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/b"], "seg_test"),
        (["top/set/train/a", "top/set/train/b", "top/set/val/b"], "val"),
    ],
)
def test_parts_are_found_under_their_usual_names(tmp_path, names, val_folder):
    splits = load_splits(make_tree(tmp_path, *(f"{name}/1.jpg" for name in names)))
    assert (class_names(splits.train), class_names(splits.val)) == (["a", "b"], ["b"])
    assert splits.val.name_of(0).endswith(f"{val_folder}/b/1.jpg")


def test_train_may_be_a_class(tmp_path):
    make_tree(tmp_path, "bus/1.jpg", "test/1.jpg", "train/1.jpg")
    assert data.load(tmp_path).classes == ("bus", "test", "train")


def test_a_share_that_is_not_held_out_is_mentioned(tmp_path):
    make_tree(tmp_path, *(f"{part}/{name}/0.jpg" for part in ("train", "val") for name in "ab"))
    assert "so 0.5 is not held out" in load_splits(tmp_path, val_fraction=0.5).notes[0]


@pytest.mark.parametrize("prefix", ["", "train/"])
def test_without_a_validation_part_a_share_of_each_class_is_held_out(tmp_path, prefix):
    names = [f"{prefix}{'aab'[number % 3]}/{number}.jpg" for number in range(30)]
    make_tree(tmp_path, *names, *(["test/unlabelled.jpg"] if prefix else []))
    splits = load_splits(tmp_path, val_fraction=0.2)
    assert np.bincount(splits.val.labels).tolist() == [4, 2]
    files = {part.name_of(i) for part in (splits.train, splits.val) for i in range(len(part))}
    assert len(files) == 30
    assert "6 of the 30 samples are held out" in splits.notes[-1]
    limited = load_splits(tmp_path, limit=2)
    assert class_names(limited.train) == class_names(limited.val) == ["a", "b"]
    assert len(load_splits(tmp_path, split=False).val) == 30


def test_a_models_classes_number_a_folder_that_has_only_some(tmp_path):
    make_tree(tmp_path, "cat/1.jpg")
    splits = load_splits(tmp_path, classes=["dog", "ant", "cat"], split=False)
    assert splits.val.labels.tolist() == [2]
    with pytest.raises(DataError, match="has the one class 'cat', and training needs two"):
        load_splits(tmp_path)


def test_numbers_sort_by_value_and_accents_have_one_form(tmp_path):
    numbers = make_tree(tmp_path / "numbers", "10/1.jpg", "2/1.jpg", "1/1.jpg")
    assert data.load(numbers).classes == ("1", "2", "10")
    names = ["train/cafe\u0301/1.jpg", "train/tea/1.jpg", "val/caf\xe9/1.jpg"]
    assert class_names(load_splits(make_tree(tmp_path / "accents", *names)).val) == ["caf\xe9"]


def test_numbered_folders_that_take_a_models_names_are_pointed_out(tmp_path):
    splits = load_splits(make_tree(tmp_path, "1/a.jpg"), classes=["cat", "dog"], split=False)
    assert splits.notes == ("Numbers are read as positions from 0: class 1 is 'dog'.",)


def test_links_are_followed_and_a_loop_ends(tmp_path):
    make_tree(tmp_path, "set/a/1.jpg", "elsewhere/1.jpg")
    (tmp_path / "set" / "b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "elsewhere")
    assert class_names(data.load(tmp_path / "set")) == ["a", "b"]


def test_a_data_set_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(make_tree(tmp_path, "set/a/1.png"))
    dataset = data.load("set")
    monkeypatch.chdir("set")
    assert dataset[0][0].shape == (3, 4, 4)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_like_its_folder_and_anew_when_it_changes(tmp_path, kind):
    make_tree(tmp_path / "set", *TRAIN, *VAL)
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "set")
    assert load_splits(archive).val.labels.tolist() == [0, 2]
    assert data.load(archive).name_of(0) == data.load(archive).name_of(0)
    make_tree(tmp_path / "set", "train/dog/1.jpg")
    shutil.make_archive(tmp_path / "packed", kind, tmp_path, "set")
    assert data.load(archive).classes[-1] == "dog"


@pytest.mark.parametrize(
    ("names", "source", "message"),
    [
        (["photos/a/1.jpg"], "photo", "no such file or folder. Did you mean 'photos'"),
        (["set/"], "set", "holds no data set. Expected a folder for each class"),
        (["set/1.jpg"], "set", "nothing that gives their classes"),
        (["set/train/1.jpg", "set/test/1.jpg"], "set", "nothing that gives their classes"),
        (["1.jpg"], "1.jpg", "is a single picture"),
    ],
)
def test_what_is_no_data_set_is_explained(tmp_path, names, source, message):
    with pytest.raises(DataError, match=message):
        data.load(make_tree(tmp_path, *names) / source)


def test_the_flower_photographs(external):
    splits = load_splits(external("photos"))
    assert splits.train.classes == ("daisy", "dandelion", "roses", "sunflowers", "tulips")
    assert np.bincount(splits.train.labels).tolist() == [80] * 5
    assert np.bincount(splits.val.labels).tolist() == [30] * 5
    assert splits.train.image_size is None


@pytest.mark.parametrize("cause", ["held out", "skipped"])
def test_a_class_that_is_left_with_one_training_picture_is_named(tmp_path, cause):
    folder = tmp_path if cause == "held out" else tmp_path / "train"
    for number, name in enumerate(["daisy"] * 25 + ["rose"] * 2):
        save(folder / name / f"{number}.png", noise(8, 8, 3, seed=number))
    if cause == "skipped":
        save(tmp_path / "val/rose/1.png")
        (folder / "rose/26.png").write_bytes(b"cut short")
    splits = load_splits(tmp_path, skip_bad=True)
    assert class_names(splits.train).count("rose") == 1
    assert "1 class(es) have one training sample: rose." in splits.notes
