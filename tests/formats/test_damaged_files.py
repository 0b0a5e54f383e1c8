"""However a file is damaged, its reader gives a result or one of our errors."""

import gzip
import itertools
from contextlib import suppress

import numpy as np
import pytest

from session.errors import FormatError
from session.formats.archive import unpack
from session.formats.container import read_file, write_file
from session.formats.idx import read_idx
from session.formats.recordio import ImageRecord, iter_records, read_index
from session.formats.safetensors import write_safetensors
from tests.formats.test_archive import write_archive

ARRAYS = {"w": np.ones((2, 2), np.float32), "b": np.arange(2)}
ROUNDS = 150


def damaged_copies(whole, rounds=ROUNDS):
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        copy = bytearray(whole)
        for _ in range(rng.integers(1, 4)):
            start = int(rng.integers(min(len(copy), rng.choice([64, 600, 10**6])) or 1))
            noise = [rng.bytes(1), rng.bytes(4), b"\xff" * 4, bytes(4)][rng.integers(4)]
            copy[start : start + (len(noise) if rng.random() < 0.8 else 50)] = noise
        yield bytes(copy)


def read_images(path):
    return [ImageRecord.unpack(payload, "") for _, payload in iter_records(path)]


@pytest.fixture
def samples(mxnet_fixtures, tmp_path):
    records = mxnet_fixtures / "records"
    images = records / "tiny-images-idx3-ubyte"
    write_file(tmp_path / "ours", ARRAYS, {"a": [1]})
    write_safetensors(tmp_path / "safetensors", ARRAYS)
    np.save(tmp_path / "a.npy", ARRAYS["w"])
    np.savez_compressed(tmp_path / "a.npz", **ARRAYS)
    (tmp_path / "idx.gz").write_bytes(gzip.compress(images.read_bytes()))
    folders = (tmp_path / f"out{number}" for number in itertools.count())
    weights = [mxnet_fixtures / "params" / f"{name}.params" for name in ("dtypes", "legacy", "v3")]
    weights += [tmp_path / name for name in ("ours", "safetensors", "a.npy", "a.npz")]
    archives = [write_archive(tmp_path / name, {"x/a": b"abc"}) for name in ("a.zip", "a.tar.gz")]
    return [
        *((path, read_file) for path in weights),
        *((path, lambda path: unpack(path, next(folders))) for path in archives),
        (images, read_idx),
        (tmp_path / "idx.gz", read_idx),
        (records / "multipart.rec", read_images),
        (records / "png.idx", read_index),
    ]


def test_damage_gives_a_result_or_a_format_error(samples, tmp_path):
    for sample, read in samples:
        read(sample)
        for content in damaged_copies(sample.read_bytes()):
            (tmp_path / "damaged").write_bytes(content)
            with suppress(FormatError):
                read(tmp_path / "damaged")
