"""Batches that the device cuts from its own copy, or makes from bytes, are the loader's."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from session import data, evaluate, fit, layers, metrics, optim
from session.backends.gather import Gather, Pixels
from session.data.picture_cache import Picture
from session.data.pipeline import Pipeline
from session.data.preprocessing import training_transforms
from session.data.transforms import Channels
from session.parallel.sharding import own_part
from session.training import resident
from tests.gpu import nets

PREPROCESSING = data.Preprocessing(size=(8, 8), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.1), bgr=True)


def loader_of(dataset, transforms):
    return data.Loader(dataset, 6, shuffle=True, seed=3, transforms=transforms)


def pairs(loader):
    return zip(resident.resident(loader).epoch(2), loader.epoch(2), strict=True)


@pytest.mark.parametrize(
    ("channels", "transforms"),
    [
        (3, []),
        (3, training_transforms(PREPROCESSING, "crop", (8, 8))),
        (1, [data.Flip(), data.PadCrop(3, fill="zeros"), data.PadCrop(11), Channels(3)]),
        (3, [data.PadCrop(1), data.CenterCrop((5, 4)), data.Flip(0.8), data.Normalize(0.5)]),
    ],
)
def test_the_device_makes_the_loaders_batches(device, channels, transforms):
    images, labels = nets.samples(20)
    dataset, _ = data.from_arrays(images[:, :channels], labels).split(0.25)
    for found, expected in pairs(loader_of(dataset, transforms)):
        assert isinstance(found["x"], Gather)
        np.testing.assert_array_equal(found["x"], expected["x"])
        np.testing.assert_array_equal(found["y"], expected["y"])
        shapes = {"x": expected["x"].shape}
        session = nets.session_on("gpu", layers.variable("x") + 0, data=shapes, labels=[])
        np.testing.assert_allclose(session.forward_only(found)[0], expected["x"], atol=1e-5)


@pytest.mark.parametrize(
    "transforms",
    [
        [data.Resize(12)],
        [data.ColorJitter()],
        [Channels(1)],
        [data.Normalize(0.5), data.PadCrop(2, fill="zeros")],
        [lambda image, rng: image + 1],
    ],
)
def test_other_transforms_stay_on_the_host(transforms):
    for found, expected in pairs(loader_of(data.from_arrays(*nets.samples(8)), transforms)):
        assert isinstance(found["x"], np.ndarray)
        np.testing.assert_array_equal(found["x"], expected["x"])


def test_floats_and_large_sets_stay_on_the_host(monkeypatch):
    images, labels = nets.samples(8)
    monkeypatch.setattr(resident, "MOST_BYTES", images.nbytes - 1)
    for dataset in (data.from_arrays(images, labels), data.from_arrays(images[:2] / 3, labels[:2])):
        assert all(isinstance(found["x"], np.ndarray) for found, _ in pairs(loader_of(dataset, [])))


@pytest.mark.parametrize("last_side", [8, 10])
def test_pictures_of_one_size_are_decoded_for_the_device(tmp_path, last_side):
    for number, image in enumerate(nets.samples(6)[0]):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        picture = Image.fromarray(image.transpose(1, 2, 0))
        picture.resize((last_side if number == 5 else 8,) * 2).save(folder / f"{number}.png")
    for found, expected in pairs(loader_of(data.load(tmp_path), [data.Resize(8), data.Flip()])):
        assert isinstance(found["x"], Gather) == (last_side == 8)
        np.testing.assert_array_equal(found["x"], expected["x"])


@pytest.mark.parametrize(
    ("transforms", "is_bytes"),
    [
        ([data.PadCrop(1), data.Flip(), *PREPROCESSING.transforms()], True),
        ([data.ColorJitter(), data.Normalize(0.5)], False),
        ([data.Normalize(0.5), data.Flip()], False),
    ],
)
def test_the_device_normalises_pixels_that_are_bytes_until_then(device, transforms, is_bytes):
    loader = loader_of(data.from_arrays(*nets.samples(8)), transforms)
    session = nets.session_on("gpu", layers.variable("x") + 0, labels=[])
    for found, expected in zip(resident.in_bytes(loader).epoch(2), loader.epoch(2), strict=True):
        assert isinstance(found["x"], Pixels) == is_bytes
        np.testing.assert_array_equal(found["x"][1:], expected["x"][1:])
        np.testing.assert_allclose(session.forward_only(found)[0], expected["x"], atol=1e-5)


def test_a_batch_of_which_only_some_images_are_bytes_is_widened_on_the_host():
    def pictures():
        yield Picture(np.full((1, 2, 2), 200, np.uint8))
        yield Picture(np.full((1, 2, 2), 0.25, np.float32))

    batch = Pipeline([data.Normalize()], 0).before_last().run(pictures(), 0, np.arange(2), str)
    assert batch[:, 0, 0, 0].tolist() == [200, 0.25]


def test_fit_evaluate_and_plain_batches_send_a_byte_a_pixel(standin, monkeypatch):
    images, labels = nets.samples(64)
    images = images.repeat(2, axis=2).repeat(2, axis=3)
    loader = data.Loader(data.from_arrays(images, labels), 32, transforms=[data.Normalize(0.4)])
    monkeypatch.setattr(resident, "MOST_BYTES", 0)
    net = layers.softmax_output(layers.dense(layers.variable("x"), 5), layers.variable("y"))
    session = nets.session_on("gpu", net, data={"x": (32, 3, 16, 16)})
    for use in (
        lambda: fit(session, loader, optimizer=optim.SGD(0.01), epochs=1, metric=metrics.Loss()),
        lambda: evaluate(session, loader, metrics.Loss()),
        lambda: session.forward_only({"x": images}),
    ):
        standin.bytes_sent = 0
        use()
        assert 1 < standin.bytes_sent / images.size < 1.1


def test_a_rank_takes_its_rows_of_a_batch_in_bytes():
    pixels = Pixels.as_they_are(images := nets.samples(5)[0])
    second = SimpleNamespace(
        size=2, own_rows=lambda total: slice(3, 5), gather=lambda x, why: [x, x]
    )
    own = own_part({"x": pixels}, dict, second).inputs["x"]
    np.testing.assert_array_equal(own.images, images[3:])
