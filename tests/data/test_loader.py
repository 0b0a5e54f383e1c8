import threading

import numpy as np
import pytest

from session import data
from session.data import stores
from session.data.draws import _mix
from session.data.loader import pipeline_of
from session.errors import ConfigError, DataError
from tests.data.making import images_of, noise, save, save_records


def counting(count):
    return data.from_arrays(np.arange(count)[:, None], np.arange(count))


def labels_of(batches):
    return [batch["y"].tolist() for batch in batches]


def add_noise(image, rng):
    return image + rng.random()


def assert_threads_end():
    for thread in threading.enumerate():
        if thread.name.startswith("session-loader"):
            thread.join(20)
            assert not thread.is_alive()


def test_every_sample_comes_once_and_the_last_batch_stays_short():
    loader = data.Loader(counting(7), 3)
    assert len(loader) == 3
    assert labels_of(loader) == labels_of(loader) == [[0, 1, 2], [3, 4, 5], [6]]


def test_names_are_the_batchs_keys():
    assert list(next(iter(data.Loader(counting(2), 2, names=("data", "label"))))) == [
        "data",
        "label",
    ]
    assert list(next(iter(data.Loader(data.from_arrays(noise(2, 2)), 2)))) == ["x"]


def test_iterating_gives_the_next_epoch_and_any_epoch_can_start_midway():
    loader = data.Loader(counting(20), 3, shuffle=True, seed=5, transforms=[add_noise])
    first, second = list(loader), list(loader)
    assert labels_of(first) != labels_of(second)
    np.testing.assert_equal(list(loader.epoch(0)), first)
    np.testing.assert_equal(list(loader.epoch(1, start=4)), second[4:])
    assert list(loader.epoch(1, start=7)) == []
    assert all((batch["x"][:, 0] // 1 == batch["y"]).all() for batch in second)
    assert labels_of(data.Loader(counting(20), 3, shuffle=True, seed=6)) != labels_of(first)


def test_the_hash_is_splitmix64():
    # The generator's published first output from the state 0.
    assert _mix(np.zeros(1, np.uint64)).item() == 0xE220A8397B1DCDAF


def test_a_record_file_sorted_by_class_is_permuted_whole_from_the_first_epoch(tmp_path):
    records = data.load(save_records(tmp_path / "a.rec", np.repeat(np.arange(4), 100).tolist()))
    loader = data.Loader(records, 100, shuffle=True)
    first, second = labels_of(loader), labels_of(loader)
    assert first != second
    assert all(np.bincount(batch, minlength=4).min() > 10 for batch in first + second)


@pytest.mark.parametrize("transform", [data.PadCrop(6), data.ResizedCrop(8), add_noise])
def test_crops_differ_by_sample_and_epoch_and_not_by_threads_or_batch_size(transform):
    identical = data.from_arrays(np.repeat(noise(1, 3, 16, 16), 12, axis=0))

    def two_epochs(threads, batch_size):
        loader = data.Loader(
            identical, batch_size, shuffle=True, transforms=[transform], threads=threads
        )
        return np.concatenate([batch["x"] for _ in range(2) for batch in loader])

    crops = two_epochs(0, 4)
    assert len({crop.tobytes() for crop in crops}) > 20
    for threads, batch_size in [(1, 4), (4, 4), (4, 1), (1, 7)]:
        np.testing.assert_array_equal(two_epochs(threads, batch_size), crops)


def test_a_function_gets_a_float_copy_and_may_change_the_shape():
    def brighten_and_cut(image, rng):
        image += 200
        return image[:, : rng.integers(2, 6)]

    images = np.full((9, 3, 6, 6), 100, np.uint8)
    batch = images_of(images, brighten_and_cut, data.Resize(4), lambda image, rng: image.ravel())
    np.testing.assert_allclose(batch, np.full((9, 48), 300), rtol=1e-6)
    assert (images == 100).all()


def test_a_function_that_returns_nothing_is_named():
    def forgetful(image, rng):
        pass

    with pytest.raises(DataError, match="forgetful returned None"):
        images_of(counting(2), forgetful)


def test_a_batch_is_not_overwritten_and_is_free_to_change():
    images = np.zeros((4, 2), np.float32)
    dataset = data.from_arrays(images, [0, 1, 0, 1])
    for batch in data.Loader(dataset, 2):
        batch["x"] += 1
        batch["y"] += 1
    assert not images.any()
    assert dataset.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("threads", [0, 1, 4])
def test_an_error_in_a_thread_surfaces_at_its_batch_and_ends_the_threads(threads):
    def fail_at_five(image, rng):
        if image[0] == 5:
            raise ZeroDivisionError("sample five")
        return image

    batches = iter(data.Loader(counting(100), 2, transforms=[fail_at_five], threads=threads))
    assert labels_of([next(batches), next(batches)]) == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError, match="sample five"):
        next(batches)
    assert_threads_end()


def test_batches_are_made_ahead_and_an_abandoned_iterator_stops_its_threads():
    made, second_made = [], threading.Event()

    def record(image, rng):
        made.append(image[0])
        if image[0] == 1:
            second_made.set()
        return image

    batches = iter(data.Loader(counting(1000), 1, transforms=[record], threads=2))
    next(batches)
    assert second_made.wait(20)
    del batches
    assert_threads_end()
    assert len(made) <= 4


@pytest.mark.parametrize(("room", "decodings"), [(1 << 20, 6), (0, 18), (2 * 3 * 20 * 30, 14)])
def test_pictures_are_decoded_once_as_far_as_they_fit(tmp_path, monkeypatch, room, decodings):
    for number in range(6):
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg", noise(20, 30, 3, seed=number))
    dataset, calls, decode = data.load(tmp_path), [], stores.decode
    options = {"shuffle": True, "transforms": [data.ResizedCrop(16)]}
    expected = list(data.Loader(dataset, 4, **options).epoch(2))
    monkeypatch.setattr(stores, "decode", lambda *given: calls.append(given) or decode(*given))
    loader = data.Loader(dataset, 4, cache_bytes=room, **options)
    epochs = [list(loader) for _ in range(3)]
    assert len(calls) == decodings
    np.testing.assert_equal(epochs[2], expected)


def test_pictures_of_two_sizes_in_a_batch_are_named(tmp_path):
    save(tmp_path / "a" / "small.png", noise(4, 4, 3))
    save(tmp_path / "b" / "large.png", noise(5, 6, 3))
    with pytest.raises(DataError, match=r"large.png has the shape \(3, 5, 6\).*small.png.*Resize"):
        images_of(data.load(tmp_path))


def test_only_random_and_plain_function_transforms_count_as_random():
    def is_random(*transforms):
        return pipeline_of(
            data.Loader(counting(2), 1, shuffle=True, transforms=transforms)
        ).is_random

    assert not is_random(*data.Preprocessing(8).transforms(), data.CenterCrop(4))
    random = (data.Flip(), data.PadCrop(), data.ResizedCrop(4), data.ColorJitter(), add_noise)
    assert all(map(is_random, random))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number from 1, not 0"),
        ({"seed": -1}, "seed must be a whole number from 0"),
        ({"names": "xy"}, "names: expected two different names"),
        ({"names": ("x", "x")}, "names: expected two different names"),
        ({"transforms": [data.Flip]}, r"such as Flip\(\)"),
        ({"transforms": data.Flip()}, "transforms: expected a list"),
        ({"dataset": np.zeros(3)}, "data.from_arrays, got a ndarray"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        data.Loader(**{"dataset": counting(4), "batch_size": 2} | options)
