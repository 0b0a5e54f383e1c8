"""Pictures that are large, files that only seem to be, and sets that outgrow the memory."""

import copy
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from session import data
from session.base.cache_folder import cache_folder
from session.data import stores
from session.data.decoding import decode
from session.data.loader import checksums
from session.data.preprocessing import training_transforms
from session.data.splits import load_pictures
from session.data.survey import size_at
from session.errors import DataError
from tests.data.making import images_of, noise, save


def grey_jpeg(width, height):
    """Each block of 8x8 pixels is two zero bits: the level is 128 still, and the block ends."""

    def segment(marker, content):
        return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content

    one_code = b"\1" + bytes(16)
    return b"".join(
        [
            b"\xff\xd8",
            segment(0xDB, b"\0" + b"\1" * 64),
            segment(0xC0, struct.pack(">BHHB", 8, height, width, 1) + b"\1\x11\0"),
            segment(0xC4, b"\0" + one_code + b"\x10" + one_code),
            segment(0xDA, b"\1\1\0\0\x3f\0"),
            bytes(min(width * height // 256 + 1, 1 << 20)),
            b"\xff\xd9",
        ]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("width", "height"), [(16320, 12240), (12000, 9000)])
def test_a_phones_largest_jpeg_is_read_small_and_in_silence(tmp_path, monkeypatch, width, height):
    (tmp_path / "a.jpg").write_bytes(grey_jpeg(width, height))
    made, new = [], Image.core.new
    monkeypatch.setattr(Image.core, "new", lambda mode, size: made.append(size) or new(mode, size))
    dataset, _ = load_pictures([tmp_path])
    assert dataset.image_size == size_at(dataset, 0) == (height, width)
    assert (images_of(dataset, data.Resize(224)) == 128).all()
    assert max(made) == (width // 8, height // 8)
    assert Image.MAX_IMAGE_PIXELS == 89_478_485


def test_a_jpeg_beyond_the_limit_is_refused_by_its_header():
    with pytest.raises(DataError, match="400,000,000 pixels, .* JPEG is 268,435,455"):
        decode(grey_jpeg(20_000, 20_000), "bomb.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "tif", "gif", "bmp"])
def test_other_formats_are_read_in_silence_up_to_twice_pillows_limit(tmp_path, monkeypatch, suffix):
    picture = Image.fromarray(noise(10, 10, 3)).quantize()
    encoded = save(tmp_path / f"a.{suffix}", picture).read_bytes()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    np.testing.assert_array_equal(decode(encoded, "a").transpose(1, 2, 0), picture.convert("RGB"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 49)
    with pytest.raises(DataError, match="a: is too large. It has 100 pixels, .* is 98"):
        decode(encoded, "a")


@pytest.mark.parametrize(
    ("start", "message"),
    [(b"junk", "is not a picture"), (b"\xff\xd8\xff\xe0", "has 3,000,000,000 bytes")],
)
def test_gigabytes_of_junk_are_refused_unread(tmp_path, start, message):
    good, junk = save(tmp_path / "a" / "good.jpg"), tmp_path / "a" / "junk.jpg"
    junk.write_bytes(start)
    os.truncate(junk, 3 * 10**9)  # a hole, which takes no room on the disk
    assert len(data.load(tmp_path, skip_bad=True)) == 1
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=f"junk.jpg: {message}.*--skip-bad"):
            load_pictures([tmp_path])
        *_, checksum = checksums(data.Loader(data.load(tmp_path), 2))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    lengths = struct.pack("<2q", good.stat().st_size, 3 * 10**9)
    assert checksum == zlib.crc32(lengths + good.read_bytes())


@pytest.fixture
def photos(tmp_path):
    """Those in portrait are too small to be kept resized."""
    for number in range(12):
        pixels = noise(*((120, 160) if number % 3 else (24, 18)), 3, seed=number)
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg", pixels)
    return data.load(tmp_path)


@pytest.fixture
def decodings(monkeypatch):
    calls = []
    monkeypatch.setattr(stores, "decode", lambda *given: calls.append(given) or decode(*given))
    return calls


@pytest.mark.parametrize("fit", ["crop", "stretch", "pad"])
@pytest.mark.parametrize("preset", ["photo", "none"])
def test_what_outgrows_the_memory_is_not_decoded_again(photos, decodings, monkeypatch, fit, preset):
    transforms = training_transforms(data.Preprocessing(16, fit=fit), preset)
    options = {"shuffle": True, "transforms": transforms, "threads": 2}
    monkeypatch.setattr("session.data.loader._CACHE_BYTES", 3000)  # a default of a few pictures
    loader = data.Loader(photos, 5, cache_bytes=3000, **options)
    epochs = [list(loader) for _ in range(2)]
    assert len(decodings) == 12
    np.testing.assert_equal(
        epochs[1], list(data.Loader(photos, 5, cache_bytes=0, **options).epoch(1))
    )
    np.testing.assert_equal(epochs[1], list(copy.deepcopy(loader).epoch(1)))
    assert not any(cache_folder().iterdir())


def test_validation_pictures_are_kept_at_their_final_size(photos, decodings):
    room = 8 * 3 * 16 * 16 + 4 * 3 * 24 * 18
    loader = data.Loader(photos, 12, transforms=[data.Resize(16)], cache_bytes=room)
    ((_,), (batch,)) = list(loader), list(loader)
    assert len(decodings) == 12
    alone = [data.Resize(16)(decode(*given), np.random.default_rng()) for given in decodings]
    np.testing.assert_array_equal(batch["x"], alone)


def test_a_cache_folder_that_cannot_be_written_costs_only_time(photos, monkeypatch, caplog):
    monkeypatch.setenv("FEI_CACHE_DIR", photos.name_of(0))
    found = images_of(photos, data.Resize(16), cache_bytes=0, disk_bytes=10**6)
    np.testing.assert_array_equal(found, images_of(photos, data.Resize(16)))
    assert caplog.text.count("decoded in every epoch") == 1
