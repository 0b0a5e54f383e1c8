import shutil

import numpy as np
import pytest

from session import data
from session.data.splits import load_splits
from session.errors import DataError
from session.formats.cifar import CIFAR10_CLASSES
from tests.data.making import class_names, images_of, make_tree, noise, save_records


@pytest.fixture
def records(mxnet_fixtures):
    return mxnet_fixtures / "records"


@pytest.mark.parametrize(
    "name", ["png", "jpeg", "grey", "array_labels", "mixed_sizes", "multipart"]
)
def test_records_give_mxnets_pixels_and_labels(records, name):
    expected, dataset = np.load(records / "expected.npz"), data.load(records / f"{name}.rec")
    np.testing.assert_array_equal(dataset.labels, expected[f"{name}|labels"])
    for index, (image, _) in enumerate(dataset):
        pixels = np.atleast_3d(expected[f"{name}|image{index}"]).transpose(2, 0, 1)
        difference = np.abs(image.astype(int) - pixels).max()
        assert difference <= (3 if name == "jpeg" else 0)  # JPEG decoders differ by a few levels


@pytest.mark.parametrize(
    ("key", "transforms"),
    [
        ("png|batch", []),
        ("mixed_sizes|batch", [data.CenterCrop(8)]),
        ("png|batch_normalised", [data.Normalize((240, 220, 200), std=(60, 50, 40), scale=2)]),
    ],
)
def test_batches_are_those_of_mxnets_iterator(records, key, transforms):
    batch = images_of(data.load(records / f"{key.split('|')[0]}.rec"), *transforms)
    np.testing.assert_allclose(batch, np.load(records / "expected.npz")[key], rtol=1e-3, atol=2e-5)


def test_grey_records_keep_their_values_in_one_channel(records):
    expected = np.load(records / "expected.npz")["grey|batch"]
    preprocessing = data.Preprocessing(expected.shape[2:], channels=1, raw_pixels=True)
    batch = images_of(data.load(records / "grey.rec"), *preprocessing.transforms())
    np.testing.assert_array_equal(batch, expected)


@pytest.mark.parametrize("name", ["rec-characters", "rec-detection"])
def test_public_records_give_mxnets_labels_and_pixels(external, name):
    folder = external("public") / name
    expected, dataset = np.load(folder / "expected.npz"), data.load(folder / "val.rec")
    np.testing.assert_array_equal(dataset.labels, expected["label"].squeeze())
    images = images_of(dataset)
    assert images.shape[2:] == (expected["height"][0], expected["width"][0])
    # The colour JPEG halves its chroma rows, which MXNet's decoder fills in another way: pixels
    # differ by up to 2 levels, and the means by 0.12.
    levels = 0.2 if name == "rec-detection" else 1e-4
    np.testing.assert_allclose(images.mean((2, 3), np.float64), expected["mean_rgb"], atol=levels)


@pytest.mark.parametrize("partner", ["cifar10_val.rec", "cifar10_test.rec"])
def test_a_pair_of_record_files_is_found_by_its_first_or_its_folder(tmp_path, partner):
    train = save_records(tmp_path / "cifar10_train.rec", [0, 1, 2])
    save_records(tmp_path / partner, [1])
    for source in (train, train.with_suffix(".idx"), tmp_path):
        splits = load_splits(source)
        assert (len(splits.train), splits.val.labels.tolist()) == (3, [1])
        assert splits.val.classes == ("0", "1", "2")
    assert len(data.load(tmp_path / partner)) == 1
    assert class_names(load_splits(train, classes=CIFAR10_CLASSES).val) == ["automobile"]


def test_a_validation_label_beyond_the_training_ones_is_an_error(tmp_path):
    save_records(tmp_path / "val.rec", [1, 2])
    with pytest.raises(DataError, match="val.rec, record 1: its class, '2', is not among the 2"):
        load_splits(save_records(tmp_path / "train.rec", [0, 1]))


def test_a_choice_of_record_files_is_left_to_the_user(tmp_path):
    save_records(tmp_path / "a.rec", [0])
    save_records(tmp_path / "b.rec", [0])
    with pytest.raises(DataError, match="holds a.rec, b.rec. Give the path of the one to use"):
        data.load(tmp_path)


def test_an_index_selects_records_and_must_fit(tmp_path):
    path = save_records(tmp_path / "a.rec", [0, 1, 2])
    index = path.with_suffix(".idx")
    index.write_text("".join(index.read_text().splitlines(keepends=True)[1:]))
    splits = load_splits(path, split=False)
    assert splits.val.labels.tolist() == [1, 2]
    assert "lists only 2 of 3 records" in splits.notes[0]
    index.write_text("0\t12\n")
    with pytest.raises(DataError, match="a.idx: does not fit .* no record starts at byte 12"):
        data.load(path)
    index.unlink()
    assert len(data.load(path)) == 3


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([], "is empty"),
        ([0, -1], "record 1: has the label -1"),
        ([0, float("nan")], "sample 1 has the label nan"),
        ([0, (1, 2)], "record 1: has 2 labels, and record 0 has 1"),
        ([(1, 2), (3, 4)], "record 0: has 2 label values"),
    ],
)
def test_records_that_cannot_be_classified_are_named(tmp_path, labels, message):
    with pytest.raises(DataError, match=f"a.rec.*{message}"):
        load_splits(save_records(tmp_path / "a.rec", labels))


def test_records_hold_a_number_if_it_has_fractions_or_the_task_says_so(tmp_path):
    for labels, task in (([0, 2.5], None), ([0, -1], "number")):
        train = load_splits(save_records(tmp_path / "a.rec", labels), split=False, task=task).train
        assert (train.task, train.labels.tolist()) == ("number", labels)


def test_mnist_files_are_read_singly_or_as_a_folder(records, tmp_path):
    expected = np.load(records / "expected.npz")
    for name in ("images-idx3-ubyte", "labels-idx1-ubyte"):
        for part in ("train", "t10k"):
            shutil.copy(records / f"tiny-{name}", tmp_path / f"{part}-{name}")
    splits = load_splits(tmp_path)
    assert "t10k" in splits.val.name_of(0)
    for dataset in (splits.train, splits.val, data.load(records / "tiny-images-idx3-ubyte")):
        np.testing.assert_array_equal(dataset.labels, expected["mnist|labels"])
        np.testing.assert_array_equal(images_of(dataset)[:3] / 256, expected["mnist|batch"])


def test_cifar_100_has_its_fine_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(b"\x01\x63" + bytes(3072) + b"\x02\x05" + bytes(3072))
    (tmp_path / "test.bin").write_bytes(b"\x02\x05" + bytes(3072))
    assert not data.load(tmp_path).named_classes
    (tmp_path / "fine_label_names.txt").write_text("".join(f"c{i}\n" for i in range(100)) + "\n")
    splits = load_splits(tmp_path)
    assert (class_names(splits.train), class_names(splits.val)) == (["c99", "c5"], ["c5"])


def test_cifars_pickled_edition_is_refused(tmp_path):
    (make_tree(tmp_path, "cifar-10-batches-py/") / "cifar-10-batches-py" / "data_batch_1").touch()
    with pytest.raises(DataError, match="Python edition.*Download the binary edition"):
        data.load(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        ("x_train", "y_train", "x_test", "y_test"),
        ("train_images", "train_labels", "val_images", "val_labels"),
        ("X", "y", "X_valid", "y_valid"),
    ],
)
@pytest.mark.parametrize("labels", [[1, 0], [[1], [0]], [[0, 1], [1, 0]]])
def test_numpy_archives_are_read_under_their_usual_keys(tmp_path, keys, labels):
    images = noise(2, 6, 5, 3)
    arrays = dict(zip(keys, (images, labels, images[:1], labels[:1]), strict=True))
    np.savez(tmp_path / "set.npz", **arrays, classes=["no", "yes"])
    splits = load_splits(tmp_path / "set.npz")
    assert (class_names(splits.train), class_names(splits.val)) == (["yes", "no"], ["yes"])
    np.testing.assert_array_equal(images_of(splits.train), images.transpose(0, 3, 1, 2))


def test_stored_pixels_of_another_range_are_pointed_out(tmp_path):
    path, images = tmp_path / "set.npz", noise(2, 3, 5, 5)
    np.savez(path, images / 255, [0, 1])
    splits = load_splits(path, split=False)
    np.testing.assert_allclose(images_of(splits.val), images, atol=1e-4)
    assert "were scaled to 0 to 255" in splits.notes[0]
    np.savez(path, images - 128.0, [0, 1])
    assert "where 0 to 255 is expected" in load_splits(path, split=False).notes[0]


def test_an_archive_with_other_keys_shows_them(tmp_path):
    np.savez(tmp_path / "set.npz", pics=noise(2, 4, 4))
    with pytest.raises(DataError, match="holds pics. Expected `images` and `labels`"):
        data.load(tmp_path / "set.npz")


def test_the_sample_needs_no_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(make_tree(tmp_path, "sample/mine/1.png"))
    splits = load_splits("sample")
    assert splits.train.classes == splits.val.classes == CIFAR10_CLASSES
    assert np.bincount(splits.train.labels).tolist() == [100] * 10
    assert np.bincount(splits.val.labels).tolist() == [50] * 10
    assert data.load("sample").labels[:8].tolist() == [6, 9, 9, 4, 1, 1, 2, 7]
    assert splits.train.image_size == (32, 32)
    assert data.load("./sample").classes == ("mine",)


@pytest.mark.parametrize(
    ("part", "file", "count"), [("train", "data_batch_1.bin", 100), ("val", "test_batch.bin", 50)]
)
def test_the_sample_is_the_first_of_each_class_unchanged(external, part, file, count):
    rows = np.fromfile(external("cifar-10-batches-bin") / file, np.uint8).reshape(-1, 3073)
    sample = data.load("sample", part=part)
    images = images_of(sample).reshape(len(sample), -1)
    for label in range(10):
        expected = rows[rows[:, 0] == label][:count, 1:]
        np.testing.assert_array_equal(images[sample.labels == label], expected)


def test_the_full_cifar_10_has_its_published_statistics(external):
    splits = load_splits(external("cifar-10-batches-bin"))
    assert np.bincount(splits.train.labels).tolist() == [5000] * 10
    assert splits.val.labels[:8].tolist() == [3, 8, 8, 0, 6, 6, 1, 6]
    means = [batch["x"].mean((0, 2, 3), np.float64) for batch in data.Loader(splits.val, 1000)]
    np.testing.assert_allclose(np.mean(means, 0) / 255, [0.4942, 0.4851, 0.4504], atol=1e-4)
