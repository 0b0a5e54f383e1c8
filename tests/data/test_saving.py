import numpy as np
import pytest
from PIL import Image

from session import data
from session.errors import DataError
from session.formats.recordio import read_index, read_record

PIXELS = np.random.default_rng(0).integers(256, size=(4, 3, 5, 6))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("labels", [[2, 0, 1, 0], [[0.5, 1], [2, 3], [4, 5], [6, -7]]], ids=str)
def test_arrays_come_back_from_records_unchanged(tmp_path, channels, labels):
    pixels = PIXELS[:, :channels].astype(np.float32)
    data.save_records(data.from_arrays(pixels, labels), tmp_path / "a.rec")
    found = data.load(tmp_path / "a.rec")
    assert found.labels.tolist() == labels
    np.testing.assert_array_equal([x for x, _ in found], np.broadcast_to(pixels, PIXELS.shape))


def test_a_subset_of_pictures_keeps_its_order_pixels_and_jpeg_bytes(tmp_path):
    files = [tmp_path / "set" / name for name in ("ant/a.bmp", "bee/b.png", "cat/c.jpg")]
    for file, pixels in zip(files, PIXELS.astype(np.uint8), strict=False):
        file.parent.mkdir(parents=True)
        Image.fromarray(pixels.transpose(1, 2, 0)).save(file)
    dataset, path = data.load(tmp_path / "set").subset([2, 0]), tmp_path / "a.rec"
    data.save_records(dataset, path)
    offsets = read_index(tmp_path / "a.idx")
    assert list(offsets) == [0, 1]
    assert read_record(path, offsets[0])[24:] == files[2].read_bytes()
    assert read_record(path, offsets[1])[24:28] == b"\x89PNG"
    found = data.load(path, classes=dataset.classes)
    assert [found.classes[label] for label in found.labels] == ["cat", "ant"]
    np.testing.assert_array_equal(found[1][0], PIXELS[0])


@pytest.mark.parametrize(
    ("images", "labels", "name", "message"),
    [
        (PIXELS / 255, range(4), "a.rec", "sample 0: has pixels that are not whole"),
        (PIXELS + 256, range(4), "a.rec", "from 0 to 255"),
        (PIXELS[:, 0, 0], range(4), "a.rec", "grey or RGB"),
        (PIXELS, None, "a.rec", "no labels"),
        (PIXELS, range(4), "a.idx", "ends in .rec"),
    ],
)
def test_what_records_cannot_hold_is_refused(tmp_path, images, labels, name, message):
    with pytest.raises(DataError, match=message):
        data.save_records(data.from_arrays(images, labels), tmp_path / name)
    assert not list(tmp_path.iterdir())
