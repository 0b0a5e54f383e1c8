"""Batches that the device cuts from its own copy are the loader's."""

import numpy as np
import pytest
from PIL import Image

from session import data, layers
from session.backends.gather import Gather
from session.data.preprocessing import training_transforms
from session.data.transforms import Channels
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
