import numpy as np
import pytest
from PIL import Image, ImageEnhance
from pydantic import ValidationError

from session import data
from session.data.preprocessing import PRESETS, training_transforms
from session.errors import DataError
from tests.data.making import images_of, noise

TRANSFORMS = [
    data.Resize((5, 7), crop_fraction=0.9, interpolation="bicubic"),
    data.CenterCrop(4),
    data.PadCrop(2),
    data.Flip(),
    data.ResizedCrop(6),
    data.ColorJitter(0.4),
    data.Normalize((0.1, 0.2, 0.3), std=0.5),
]


def copies(image, count):
    return np.repeat(image[None], count, axis=0)


def pillow(image):
    return Image.fromarray(image.transpose(1, 2, 0))


@pytest.mark.parametrize("value", [*TRANSFORMS, data.Preprocessing(8, bgr=True)], ids=repr)
def test_settings_survive_json(value):
    assert type(value).model_validate_json(value.model_dump_json()) == value


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: transform.kind)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_transform_is_callable_and_leaves_its_input_alone(transform, dtype):
    image = noise(3, 8, 8).astype(dtype)
    image.flags.writeable = False
    result = transform(image, np.random.default_rng(0))
    assert result.shape == images_of(image[None], transform)[0].shape


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest", "lanczos"])
@pytest.mark.parametrize(
    ("old", "new"), [((32, 32), (96, 96)), ((50, 7), (9, 40)), ((90, 70), (33, 41))]
)
def test_resizing_gives_pillows_values(interpolation, old, new):
    images = noise(2, 3, *old).astype(np.float32)
    resample = Image.Resampling[interpolation.upper()]
    expected = [[Image.fromarray(p).resize(new[::-1], resample) for p in i] for i in images]
    resized = images_of(images, data.Resize(new, interpolation=interpolation))
    np.testing.assert_allclose(resized, np.array(expected, np.float32), atol=1e-3)


@pytest.mark.parametrize(
    ("old", "scaled", "corner"), [((150, 100), (60, 40), (12, 2)), ((30, 47), (40, 62), (2, 13))]
)
def test_a_crop_fraction_is_a_resize_of_the_short_side_then_a_centre_crop(old, scaled, corner):
    image = noise(3, *old)
    whole = np.array(pillow(image).resize(scaled[::-1], Image.Resampling.BILINEAR))
    expected = whole[corner[0] :, corner[1] :][:36, :36].transpose(2, 0, 1)
    resized = images_of(image[None], data.Resize(36, crop_fraction=0.9))[0]
    np.testing.assert_allclose(resized, expected, atol=1.001)  # Pillow rounds twice to bytes


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("side", "size"), [(448, 100), (56, 12)])
@pytest.mark.parametrize("kind", [data.Resize, data.ResizedCrop])
def test_shrinking_a_checkerboard_gives_grey(dtype, side, size, kind):
    board = (np.indices((side, side)).sum(axis=0) % 2 * 255).astype(dtype)
    assert np.abs(images_of(copies(board, 3)[None], kind(size)) - 127.5).max() < 4


@pytest.mark.parametrize(("fill", "mode"), [("reflect", "reflect"), ("zeros", "constant")])
def test_pad_crop_takes_every_shift_and_nothing_else(fill, mode):
    image = noise(3, 6, 5)
    padded = np.pad(image, [(0, 0), (2, 2), (2, 2)], mode).astype(np.float32)
    shifts = {padded[:, y : y + 6, x : x + 5].tobytes() for y in range(5) for x in range(5)}
    crops = images_of(copies(image, 400), data.PadCrop(2, fill=fill))
    assert {crop.tobytes() for crop in crops} == shifts


def test_flips_have_their_probability_and_are_independent_of_each_other():
    images = copies(np.array([[[1, 2], [3, 4]]]), 4000)
    once = images_of(images, data.Flip(0.25))
    assert {tuple(image.flat) for image in once} == {(1, 2, 3, 4), (2, 1, 4, 3)}
    assert (once[:, 0, 0, 0] == 2).mean() == pytest.approx(0.25, abs=0.03)
    twice = images_of(images, data.Flip(), data.Flip())
    assert (twice[:, 0, 0, 0] == 2).mean() == pytest.approx(0.5, abs=0.03)


def test_a_resized_crop_stays_within_its_area_and_stretch():
    ramps = np.indices((200, 200)).astype(np.float32)
    crops = images_of(copies(ramps, 60), data.ResizedCrop(20, area=(0.2, 0.5), stretch=1.5))
    heights = (crops[:, 0, 15, 0] - crops[:, 0, 5, 0]) * 2
    widths = (crops[:, 1, 0, 15] - crops[:, 1, 0, 5]) * 2
    areas, ratios = heights * widths / 200**2, widths / heights
    assert 0.199 < areas.min() < 0.25 and 0.45 < areas.max() < 0.501
    assert 0.66 < ratios.min() < 0.8 and 1.3 < ratios.max() < 1.51


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (1, 1)])
def test_a_sliver_can_be_cropped_and_resized(shape):
    for transform in (data.ResizedCrop(8), data.Resize(8, crop_fraction=0.875)):
        resized = images_of(np.full((9, 3, *shape), 9, np.uint8), transform)
        np.testing.assert_allclose(resized, np.full((9, 3, 8, 8), 9), atol=1e-4)


def test_colour_jitter_is_pillows_three_enhancements():
    image = noise(3, 8, 8) // 4 + 80
    factors = 1 + 0.3 * (2 * np.random.default_rng(1).random(3) - 1)
    expected = pillow(image)
    steps = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for step, factor in zip(steps, factors, strict=True):
        expected = step(expected).enhance(factor)
    jitter = data.ColorJitter(0.3, contrast=0.3, saturation=0.3)
    result = jitter(image, np.random.default_rng(1)).transpose(1, 2, 0)
    np.testing.assert_allclose(result, expected, atol=3)  # Pillow truncates after each step


def test_colour_jitter_stays_within_0_to_255():
    jittered = images_of(noise(50, 3, 4, 4), data.ColorJitter(1, contrast=1))
    assert (jittered.min(), jittered.max()) == (0, 255)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 0.2, 0]),
        ({"mean": (0.5, 0.1, 0), "std": (0.25, 0.5, 1)}, [2, 0.2, 0]),
        ({"raw_pixels": True}, [255, 51, 0]),
        ({"raw_pixels": True, "mean": (5, 1, 3), "bgr": True}, [-3, 50, 250]),
        ({"raw_pixels": True, "channels": 1}, [106.182]),
    ],
)
def test_preprocessing_of_one_pixel(settings, expected):
    pixel = np.array([255, 51, 0], np.uint8).reshape(1, 3, 1, 1)
    result = images_of(pixel, *data.Preprocessing(1, **settings).transforms())
    np.testing.assert_allclose(result.ravel(), expected, rtol=1e-6, atol=1e-6)


def test_grey_images_fill_the_channels_of_a_colour_model():
    grey = noise(2, 1, 4, 4)
    result = images_of(grey, *data.Preprocessing(4, raw_pixels=True).transforms())
    np.testing.assert_array_equal(result, grey.repeat(3, axis=1))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("side", "known"), [(8, True), (16, True), (80, True), (8, False)])
def test_every_preset_ends_in_the_models_size_and_range(preset, side, known):
    preprocessing = data.Preprocessing(16, mean=0.5, std=0.5)
    transforms = training_transforms(preprocessing, preset, (side, side) if known else None)
    batch = images_of(copies(noise(3, side, side), 12), *transforms)
    assert batch.shape == (12, 3, 16, 16)
    assert -1.001 < batch.min() < 0 < batch.max() < 1.001
    assert (batch == batch[0]).all() == (preset == "none")


def test_small_images_are_shifted_by_an_eighth_before_they_are_enlarged():
    transforms = training_transforms(data.Preprocessing(96), "crop", (32, 32))
    assert transforms[:3] == (data.PadCrop(4), data.Flip(), data.Resize(96, crop_fraction=1))


@pytest.mark.parametrize(
    ("shape", "transform", "message"),
    [
        ((2, 3, 4, 4), data.CenterCrop(5), r"cannot cut \(5, 5\) from an image of \(4, 4\)"),
        ((2, 1, 4, 4), data.Normalize((0, 0, 0)), "mean has 3 values"),
        ((2, 16), data.Flip(), r"Flip: needs images of shape \(C, H, W\), got \(16,\)"),
    ],
)
def test_a_transform_that_does_not_fit_says_so(shape, transform, message):
    with pytest.raises(DataError, match=message):
        images_of(data.from_arrays(noise(*shape)), transform)


@pytest.mark.parametrize(
    ("settings", "message"), [({"std": 0}, "greater than 0"), ({"mean": (1, 2)}, "2 values for 3")]
)
def test_preprocessing_refuses_impossible_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        data.Preprocessing(8, **settings)
