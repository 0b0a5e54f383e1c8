"""Pictures as cameras and phones write them, in training and in prediction."""

import importlib.util
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageOps

from session import data
from session.data.decoding import decode
from session.data.splits import load_pictures, load_splits
from session.errors import DataError
from tests.data.making import images_of, make_tree, noise, save, save_records
from tests.fuzz.mutations import damaged_copies


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def for_prediction(*paths):
    return load_pictures(paths)[0]


def test_a_sideways_jpeg_loads_upright_in_training_and_prediction(tmp_path):
    left_is_white = np.array([[255, 255, 0, 0]] * 2, np.uint8)
    path = save(tmp_path / "a" / "1.jpg", left_is_white, exif=turned(6), quality=100)
    for dataset in (data.load(tmp_path), for_prediction(path)):
        assert dataset.image_size == (4, 2)
        assert (images_of(dataset)[0, 0] > 127).tolist() == [[1, 1], [1, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_applied_once(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a.{suffix}", noise(3, 5, 3), exif=turned(orientation))
    with Image.open(path) as image:
        expected = np.array(ImageOps.exif_transpose(image))
    dataset = for_prediction(path)
    np.testing.assert_array_equal(dataset[0][0], expected.transpose(2, 0, 1))
    assert dataset.image_size == ((5, 3) if 5 <= orientation <= 8 else (3, 5))


def test_an_unreadable_exif_block_does_not_lose_the_picture(tmp_path):
    path = save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert for_prediction(path)[0][0].shape == (3, 4, 4)


def test_every_colour_mode_gives_the_right_colours(tmp_path):
    palette = Image.new("P", (8, 8), 1)
    palette.putpalette([0, 0, 0, 10, 20, 30])
    cases = {
        "bits.png": (Image.new("1", (8, 8), 1), (255, 255, 255)),
        "cmyk.jpg": (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        "deep.png": (np.full((8, 8), 100 * 257, np.uint16), (100, 100, 100)),
        "grey.JPG": (Image.new("L", (8, 8), 77), (77, 77, 77)),
        "grey_clear.png": (Image.new("LA", (8, 8), (0, 0)), (255, 255, 255)),
        "half_clear.png": (Image.new("RGBA", (8, 8), (0, 0, 255, 51)), (204, 204, 255)),
        "opaque.png": (Image.new("RGBA", (8, 8), (1, 2, 3, 255)), (1, 2, 3)),
        "palette.gif": (palette, (10, 20, 30)),
    }
    for name, (image, _) in cases.items():
        save(tmp_path / "mixed" / name, image)
    colours = np.array([colour for _, colour in cases.values()])
    np.testing.assert_array_equal(images_of(data.load(tmp_path))[:, :, 0, 0], colours)
    grey = images_of(data.load(tmp_path), *data.Preprocessing(8, channels=1).transforms())
    np.testing.assert_allclose(grey[:, 0, 0, 0], colours @ [0.299, 0.587, 0.114] / 255, rtol=1e-5)


def test_a_phones_two_picture_jpeg_gives_its_first_picture(tmp_path):
    depth_map = Image.new("RGB", (4, 4), "blue")
    path = save(tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[depth_map])
    assert for_prediction(path)[0][0][:, 0, 0].argmax() == 0


def test_a_red_picture_is_the_same_from_a_record_and_from_a_file(tmp_path):
    red = np.full((70, 90, 3), (255, 0, 0), np.uint8)
    records = data.load(save_records(tmp_path / "a.rec", [0], red))
    loose = for_prediction(save(tmp_path / "red.png", red))
    assert records[0][0][:, 0, 0].tolist() == loose[0][0][:, 0, 0].tolist() == [255, 0, 0]
    transforms = data.Preprocessing(16, mean=0.4, std=0.2, crop_fraction=0.9).transforms()
    np.testing.assert_array_equal(images_of(records, *transforms), images_of(loose, *transforms))


def test_a_picture_does_not_depend_on_its_neighbours_in_the_batch(tmp_path):
    shapes = [(20, 30), (20, 30), (100, 80), (300, 200), (20, 30)]
    paths = [
        save(tmp_path / f"{i}.png", noise(*shape, 3, seed=i)) for i, shape in enumerate(shapes)
    ]
    transforms = data.Preprocessing(24, interpolation="bicubic").transforms()
    alone = [images_of(for_prediction(path), *transforms)[0] for path in paths]
    np.testing.assert_array_equal(images_of(for_prediction(*paths), *transforms), alone)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_checkerboard_file_shrinks_to_grey(tmp_path, suffix):
    board = (np.indices((448, 448)).sum(axis=0) % 2 * 255).astype(np.uint8)
    dataset = for_prediction(save(tmp_path / f"board.{suffix}", board))
    transforms = data.Preprocessing(100, raw_pixels=True).transforms()
    assert np.abs(images_of(dataset, *transforms) - 127.5).max() < 4


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_large_picture_is_decoded_small_with_nearly_the_same_result(tmp_path, suffix):
    smooth = Image.fromarray(noise(6, 8, 3)).resize((800, 600), Image.Resampling.BICUBIC)
    path = save(tmp_path / f"a.{suffix}", smooth)
    assert 64 <= decode(path.read_bytes(), "", least_side=64).shape[1] < 128
    small = images_of(for_prediction(path), data.Resize(32))[0].transpose(1, 2, 0)
    assert np.abs(small - smooth.resize((32, 32), Image.Resampling.BILINEAR)).mean() < 2


@pytest.fixture
def one_bad_jpeg(tmp_path):
    whole = save(tmp_path / "whole.jpg", noise(32, 32, 3)).read_bytes()
    root = make_tree(tmp_path / "set", "a/", "b/")
    for number in range(1000):
        (root / "ab"[number % 2] / f"{number}.jpg").write_bytes(whole)
    (root / "b" / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    return root


def test_a_cut_jpeg_is_named_before_training_or_else_by_the_loader(one_bad_jpeg, monkeypatch):
    with pytest.raises(DataError, match=r"cut.jpg: cannot be decoded.*--skip-bad"):
        load_splits(one_bad_jpeg)
    monkeypatch.setattr("session.data.splits._SPOT_CHECK_PICTURES", 10)
    whole = load_splits(one_bad_jpeg, split=False).val
    with pytest.raises(DataError, match="cut.jpg: cannot be decoded"):
        list(data.Loader(whole, 100))


def test_skipping_is_opt_in_and_lists_the_files(one_bad_jpeg, caplog, monkeypatch):
    monkeypatch.setattr("session.data.splits._SPOT_CHECK_PICTURES", 10)
    splits = load_splits(one_bad_jpeg, skip_bad=True)
    assert len(splits.train) + len(splits.val) == 1000
    assert sum(note.startswith("Skipped") and "cut.jpg" in note for note in splits.notes) == 1
    assert len(data.load(one_bad_jpeg, skip_bad=True)) == 1000
    assert "cut.jpg" in caplog.text


def png_header(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>", "is not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "is not a picture"),
        (png_header(60_000, 60_000), "is too large"),
    ],
    ids=["empty", "html", "postscript", "huge"],
)
def test_what_is_not_a_picture_is_named(tmp_path, content, message):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=f"a.jpg: {message}"):
        for_prediction(tmp_path)


@pytest.mark.skipif(bool(importlib.util.find_spec("pillow_heif")), reason="HEIC can be read")
def test_a_heic_picture_gives_the_line_that_installs_its_decoder(tmp_path):
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    with pytest.raises(DataError, match="IMG_1.HEIC: .*pip install pillow-heif"):
        for_prediction(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damage_gives_a_picture_or_a_data_error(tmp_path, suffix):
    whole = save(tmp_path / f"a.{suffix}", noise(9, 9, 3), exif=turned(6)).read_bytes()
    for content in damaged_copies(whole, 60):
        with suppress(DataError):
            assert len(decode(content, "damaged", least_side=1)) == 3


def test_prediction_keeps_the_order_given_and_says_what_it_left_out(tmp_path):
    make_tree(tmp_path, "z.png", "in/b.png", "in/a.png", "in/deep/c.png", "in/.hidden.png", "no/")
    (tmp_path / "in" / "clip.mov").touch()
    dataset, (note,) = load_pictures([tmp_path / "z.png", tmp_path / "in"])
    expected = [tmp_path / name for name in ("z.png", "in/a.png", "in/b.png", "in/deep/c.png")]
    assert [dataset.name_of(index) for index in range(len(dataset))] == list(map(str, expected))
    assert "clip.mov" in note
    with pytest.raises(DataError, match="no: holds no pictures"):
        for_prediction(tmp_path / "no")
    with pytest.raises(DataError, match="no such file or folder. Did you mean 'z.png'"):
        for_prediction(tmp_path / "z.pgn")
