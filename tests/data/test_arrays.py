import numpy as np
import pytest

from session import data
from session.errors import ConfigError, DataError
from tests.data.making import class_names, noise


def first_batch(dataset):
    return next(iter(data.Loader(dataset, len(dataset))))


def labelled(labels, **options):
    return data.from_arrays(np.arange(len(labels))[:, None], labels, **options)


@pytest.mark.parametrize(
    ("shape", "layout", "axes"),
    [
        ((2, 3, 8, 6), None, (0, 1, 2, 3)),
        ((2, 8, 6, 3), None, (0, 3, 1, 2)),
        ((2, 8, 8, 1), None, (0, 3, 1, 2)),
        ((2, 3, 8, 3), None, (0, 1, 2, 3)),
        ((2, 16, 4, 4), None, (0, 1, 2, 3)),
        ((2, 3, 8, 3), "NHWC", (0, 3, 1, 2)),
        ((2, 8, 6, 3), "NCHW", (0, 1, 2, 3)),
        ((2, 784), None, (0, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_batches_are_float32_nchw_with_unchanged_values(shape, layout, axes, dtype):
    images = noise(*shape).astype(dtype)
    batch = first_batch(data.from_arrays(images, [0, 1], layout=layout))["x"]
    np.testing.assert_array_equal(batch, images.transpose(axes).astype(np.float32), strict=True)
    assert batch.flags.c_contiguous


def test_three_axes_are_grey_images():
    dataset = data.from_arrays(noise(2, 5, 7), [0, 1])
    assert (dataset[0][0].shape, dataset.channels, dataset.image_size) == ((1, 5, 7), 1, (5, 7))


def test_dlpack_is_accepted():
    class Tensor:
        def __dlpack__(self, **options):
            return np.eye(2).__dlpack__(**options)

    assert first_batch(data.from_arrays(Tensor()))["x"].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([2, 0], ("0", "1", "2"), np.array([2, 0])),
        (np.array([1, 0], np.float32), ("0", "1"), np.array([1, 0])),
        ([True, False], ("0", "1"), np.array([1, 0])),
        (["dog", "cat"], ("cat", "dog"), np.array([1, 0])),
        (np.array(["dog", "cat"], object), ("cat", "dog"), np.array([1, 0])),
        ([b"10", b"9"], ("9", "10"), np.array([1, 0])),
        ([0.5, 2], (), np.array([0.5, 2], np.float32)),
        ([-1, 1], (), np.array([-1, 1], np.float32)),
        ([[0, 1], [1, 1]], (), np.array([[0, 1], [1, 1]], np.float32)),
    ],
)
def test_labels_are_classes_or_targets(labels, classes, expected):
    dataset = labelled(labels)
    assert dataset.classes == classes
    np.testing.assert_array_equal(first_batch(dataset)["y"], expected, strict=True)


def test_classes_name_numbers_and_order_names():
    assert not labelled([1, 0]).named_classes
    assert class_names(labelled([1, 0], classes=["no", "yes", "maybe"])) == ["yes", "no"]
    assert labelled(["a", "b"], classes=["b", "a"]).labels.tolist() == [1, 0]
    assert labelled(["a"], classes=["crane", "crane", "a"]).labels.tolist() == [2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.from_arrays(noise(3, 4), [0, 1]), "a label for each of 3 images"),
        (lambda: data.from_arrays(noise(0, 4), []), "at least one sample"),
        (lambda: data.from_arrays([noise(2, 2), noise(3, 3)]), "samples of one shape"),
        (lambda: data.from_arrays(["a.jpg"], [0]), "expected numbers"),
        (lambda: labelled([0, np.nan]), "sample 1 has the label nan"),
        (lambda: labelled(["cat", None]), "sample 1 has the label None"),
        (lambda: labelled([0, 2], classes=["a", "b"]), "sample 1: its class, '2', is not among"),
        (lambda: labelled([0, 2.5], classes=["a", "b"]), "sample 1: has the label 2.5"),
        (lambda: labelled(["a"], classes=["a", "a"]), "'a' is listed more than once"),
        (lambda: labelled([0, 1]).subset([2]), "index 2 is out of bounds"),
        (lambda: labelled([0]).split(0.5), "one sample cannot be split"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(DataError, match=message):
        make()


def test_a_split_takes_its_share_of_each_class_and_loses_nothing():
    dataset = labelled([0] * 100 + [1] * 20 + [2] * 5)
    rest, held = dataset.split(0.2)
    assert np.bincount(held.labels).tolist() == [20, 4, 1]
    assert sorted(image.item() for image, _ in [*rest, *held]) == list(range(125))
    assert all(dataset.labels[image.item()] == label for image, label in held)
    assert rest.classes == held.classes == dataset.classes


def test_a_split_depends_on_its_seed_alone():
    def held(seed):
        return [image.item() for image, _ in labelled([0, 1] * 50).split(0.2, seed=seed)[1]]

    assert held(0) == held(0) != held(1)


def test_a_split_keeps_rare_classes_in_training():
    rest, held = labelled([0] * 7 + [1] * 2 + [2]).split(0.7)
    assert np.bincount(rest.labels).tolist() == [1, 1, 1]
    assert np.bincount(held.labels).tolist() == [6, 1]


@pytest.mark.parametrize("labels", [np.arange(20) / 3, np.arange(20) * 50])
def test_regression_targets_split_too(labels):
    assert [len(part) for part in labelled(labels).split(0.25)] == [15, 5]


@pytest.mark.parametrize("fraction", [0, 1, 20, float("nan")])
def test_a_fraction_lies_between_0_and_1(fraction):
    with pytest.raises(ConfigError, match="expected a fraction between 0 and 1"):
        labelled([0, 1]).split(fraction)


def test_a_limit_takes_from_all_classes_of_a_sorted_set():
    dataset = labelled([0] * 500 + [1] * 500 + [2] * 3)
    assert np.bincount(dataset.limit(11).labels).tolist() == [5, 5, 1]
    assert len(dataset.limit(5000)) == 1003
