"""What a picture shows must reach the network: its levels, its alpha channel and its edges."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from session import data
from session.data.decoding import decode
from session.data.preprocessing import PRESETS, training_transforms
from tests.data.making import images_of, save


def greys(*values, dtype=np.uint16):
    return np.array([values], dtype)


def deep_png(values):
    """(H, W, 3 or 4) values of 16 bits, which Pillow cannot write."""

    def chunk(content):
        length, crc = (struct.pack(">I", n) for n in (len(content) - 4, zlib.crc32(content)))
        return length + content + crc

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if channels == 3 else 6, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def deep_tiff(values, order="<", *, deflate=False):
    """(H, W, 1 or 3) values of 16 bits, signed or not."""
    height, width, channels = values.shape
    pixels = values.astype(values.dtype.newbyteorder(order)).tobytes()
    pixels = zlib.compress(pixels).ljust(200, b"\0") if deflate else pixels
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 1 + (channels == 3)}
    tags |= {273: 8, 277: channels, 279: len(pixels), 339: 1 + (values.dtype.kind == "i")}
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(pixels))
    return start + pixels + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_set_has_one_scale_so_a_dark_picture_stays_dark(tmp_path, caplog, suffix, bits):
    fifth = (2**bits - 1) // 5
    save(tmp_path / "a" / f"bright.{suffix}", greys(0, 4 * fifth + 2 * (bits > 8)))
    save(tmp_path / "a" / f"dark.{suffix}", greys(0, fifth))
    dataset = data.load(tmp_path)
    assert images_of(dataset)[:, 0, 0].tolist() == [[0, 204], [0, 51]]
    assert dataset[1][0][:, 0, 1].tolist() == [51, 51, 51]
    assert f"0 as black and {2**bits - 1} as white ({bits} bits)" in caplog.text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (greys(0, 0.2, 0.8, dtype="f"), [0, 51, 204]),
        (greys(10, 20, 200, dtype="f"), [10, 20, 200]),
        (greys(-1, 0, 4, np.nan, -3.4e38, np.inf, dtype="f"), [0, 51, 255, 0, 0, 255]),
        (greys(1e-6, 2e-6, 6e-6, dtype="f"), [0, 51, 255]),
        (greys(0, 10**6, 5 * 10**6, dtype="i"), [0, 51, 255]),
        (greys(29_000, 29_400, 31_000), [0, 51, 255]),
        (greys(0, 1), [0, 255]),
        (greys(0, 819, 65535, *[0] * 2000), [0, 204, 255]),
        (greys(np.nan, dtype="f"), [0]),
    ],
    ids=["unit", "bytes", "gaps", "faint", "int32", "thermal", "mask", "hot pixel", "void"],
)
def test_a_tiff_of_any_numbers_shows_them(tmp_path, values, expected):
    save(tmp_path / "a" / "1.tif", values)
    assert data.load(tmp_path)[0][0][0, 0, : len(expected)].tolist() == expected


def test_signed_values_keep_what_is_below_zero():
    scan = deep_tiff(greys(-1000, -600, 1000, -32768, dtype="h")[..., None])
    assert decode(scan, "scan")[0, 0].tolist() == [0, 51, 255, 0]


def test_twelve_bits_of_colour_keep_their_lower_byte():
    values = np.array([[[4095, 819, 0], [16, 161, 3276]]], np.uint16)
    opaque = np.pad(values, [(0, 0), (0, 0), (0, 1)], constant_values=65535)
    tiffs = (deep_tiff(values, order, deflate=deflate) for order in "<>" for deflate in (0, 1))
    for encoded in (deep_png(values), deep_png(opaque), *tiffs):
        assert decode(encoded, "a")[:, 0].T.tolist() == [[255, 51, 0], [1, 10, 204]]


def test_validation_has_the_scale_of_training_and_a_model_its_own(tmp_path):
    save(tmp_path / "train" / "a" / "1.png", greys(0, 4095))
    save(tmp_path / "val" / "a" / "1.png", greys(0, 819))
    save(tmp_path / "val" / "a" / "2.png", greys(0, 77, dtype="B"))
    val = data.load(tmp_path, part="val")
    assert images_of(val)[:, 0, 0, 1].tolist() == [51, 77]
    steps = data.Preprocessing((1, 2), raw_pixels=True, levels=(0, 1023)).transforms()
    assert images_of(val, lambda image, rng: image, *steps)[:, 0, 0, 1].tolist() == [204, 77]
    assert images_of(greys(0, 819)[None, None], *steps)[0, 0, 0].tolist() == [0, 204]


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ([(0, 0, 0, 255), (0, 0, 0, 0)], [0, 255]),
        ([(255, 255, 255, 255), (255, 255, 255, 0)], [255, 0]),
        ([(255, 255, 255, 51), (0, 0, 0, 0)], [51, 0]),
        ([(255, 255, 255, 255), (255, 255, 255, 250)], [255, 255]),
        ([(9, 9, 9, 0), (99, 99, 99, 0)], [9, 99]),
    ],
    ids=["black on clear", "white on clear", "faint white", "white", "alpha left at zero"],
)
def test_a_transparent_picture_is_never_left_blank(tmp_path, pixels, expected):
    picture = Image.fromarray(np.array([pixels], np.uint8))
    palette = Image.fromarray(greys(0, 1, dtype="B"))
    palette.putpalette(np.ravel(pixels).tolist(), "RGBA")
    for form in (picture, picture.convert("LA"), palette):
        assert decode(save(tmp_path / "a.png", form).read_bytes(), "a")[0, 0].tolist() == expected


def test_each_fit_of_a_wide_picture():
    wide = np.repeat(np.uint8([10, 20, 30, 40]), 4).reshape(1, 1, 1, 16).repeat(4, axis=2)

    def fitted(fit):
        options = {"mean": 7, "raw_pixels": True, "interpolation": "nearest", "channels": 1}
        steps = data.Preprocessing(4, fit=fit, **options).transforms()
        return (images_of(wide, *steps)[0, 0] + 7).tolist()

    assert fitted("crop") == [[20, 20, 30, 30]] * 4
    assert fitted("stretch") == [[10, 20, 30, 40]] * 4
    assert fitted("pad") == [[7] * 4, [7] * 4, [10, 20, 30, 40], [7] * 4]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_no_augmentation_cuts_a_corner_off_a_picture_that_is_kept_whole(fit, preset):
    pictures = np.zeros((40, 3, 48, 96), np.uint8)
    pictures[:, 0, :6, :6] = pictures[:, 2, -6:, -6:] = 255
    preprocessing = data.Preprocessing(32, fit=fit, raw_pixels=True, crop_fraction=0.8)
    batch = images_of(pictures, *training_transforms(preprocessing, preset, (48, 96)))
    assert batch[:, [0, 2]].max(axis=(2, 3)).min() > 80
    assert (len(np.unique(batch, axis=0)) > 10) == (preset in ("shift", "crop", "photo"))
