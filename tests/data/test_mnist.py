import hashlib
from dataclasses import replace

import pytest

from session import data
from session.data import mnist
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import idx_files, save_files

SIZES = {"mnist": 40, "fashion-mnist": 30}


@pytest.fixture
def mirror(server, monkeypatch):
    """Serves small stand-ins for both sets, whose checksums are taken as the official ones."""
    for name, count in SIZES.items():
        files = idx_files(count)
        server.files |= {f"/{name}/{file}": content for file, content in files.items()}
        stand_in = replace(
            mnist.EDITIONS[name],
            md5=tuple(hashlib.md5(files[f"{file}.gz"]).hexdigest() for file in mnist.FILES),
            labels_md5=hashlib.md5(bytes(range(10)) * (count // 10)).hexdigest(),
        )
        monkeypatch.setitem(mnist.EDITIONS, name, stand_in)
        monkeypatch.setenv(stand_in.variable, f"{server.url}/{name}")
    return server


@pytest.mark.parametrize(
    ("folder", "name", "count", "third_class"),
    [
        ("my data; here", None, 40, "2"),
        ("Fashion", None, 30, "Pullover"),
        ("clothes", "fashion-mnist", 30, "Pullover"),
    ],
)
def test_a_set_is_downloaded_once(mirror, tmp_path, folder, name, count, third_class):
    for _ in range(2):
        mnist.provide(tmp_path / folder, name)
    splits = load_splits(tmp_path / folder)
    assert (len(splits.train), len(splits.val), splits.val.classes[2]) == (count, 20, third_class)
    assert len(mirror.requests) == len(list((tmp_path / folder).iterdir())) == 4


@pytest.mark.parametrize(
    ("content", "message"), [(b"other", "t10k-labels.* has the checksum"), (None, "answered 404")]
)
def test_a_failed_download_leaves_no_file(mirror, tmp_path, content, message):
    mirror.files["/mnist/t10k-labels-idx1-ubyte.gz"] = content
    with pytest.raises(DataError, match=f"{message}.*FEI_MNIST_URL"):
        mnist.provide(tmp_path)
    assert not list(tmp_path.iterdir())


def test_files_may_be_gzipped_or_not_in_any_mixture(mirror, tmp_path):
    plain, zipped = list(idx_files(zipped=False).items()), list(idx_files().items())
    mnist.provide(save_files(tmp_path, dict([plain[0], *zipped[1:3], plain[3]])))
    splits = load_splits(tmp_path)
    assert (len(splits.train), len(splits.val), mirror.requests) == (40, 20, [])


def test_half_a_set_is_not_filled_up_from_the_official_one(mirror, tmp_path):
    save_files(tmp_path, dict(list(idx_files(50).items())[:3]))
    with pytest.raises(DataError, match="lacks t10k-labels-idx1-ubyte. Add"):
        mnist.provide(tmp_path)
    assert not mirror.requests


def test_a_file_is_not_taken_for_the_folder(tmp_path):
    save_files(tmp_path, idx_files())
    with pytest.raises(DataError, match="is a file. Give the folder"):
        mnist.provide(tmp_path / "train-images-idx3-ubyte.gz")


def test_one_set_is_not_taken_for_the_other(mirror, tmp_path):
    mnist.provide(tmp_path, "mnist")
    with pytest.raises(DataError, match="holds MNIST, not Fashion-MNIST"):
        mnist.provide(tmp_path, "fashion-mnist")


@pytest.mark.parametrize(("name", "first"), [("mnist", "5"), ("fashion-mnist", "Ankle boot")])
def test_the_checksums_are_those_of_the_official_files(external, name, first):
    folder, edition = external(name), mnist.EDITIONS[name]
    contents = ((folder / f"{file}.gz").read_bytes() for file in mnist.FILES)
    assert tuple(hashlib.md5(content).hexdigest() for content in contents) == edition.md5
    train = data.load(folder)
    assert (len(train), train.classes[train.labels[0]]) == (60_000, first)
    assert mnist.edition_of(train.labels.astype("uint8")) == edition
