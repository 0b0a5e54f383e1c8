import hashlib
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from session import data
from session.data import cifar10
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import class_names, make_tree, save_records
from tests.formats.test_archive import write_archive

# Large enough that half of the archive is more than one chunk of a download.
FILES = {
    name: b"".join(
        bytes([label]) + np.random.default_rng(label + 10 * i).bytes(3072) for label in range(10)
    )
    for i, name in enumerate(cifar10.SHA1)
}


def packed(tmp_path, files, folder="cifar-10-batches-bin/"):
    named = {folder + name: content for name, content in files.items()}
    return write_archive(tmp_path / "served.tar.gz", named).read_bytes()


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    """Serves a small stand-in for CIFAR-10, whose checksums are taken as the official ones."""
    checksums = {name: hashlib.sha1(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(cifar10, "SHA1", checksums)
    monkeypatch.setenv("FEI_CIFAR10_URL", f"{server.url}/cifar.tar.gz")
    server.files["/cifar.tar.gz"] = packed(tmp_path, FILES)
    return server


@pytest.mark.parametrize("folder", ["cifar-10-batches-bin/", ""])
def test_cifar_10_is_downloaded_once(mirror, tmp_path, folder):
    mirror.files["/cifar.tar.gz"] = packed(tmp_path, FILES, folder)
    source = cifar10.default_source(tmp_path / "data")
    splits = load_splits(source)
    assert (len(splits.train), len(splits.val), splits.val.classes[3]) == (50, 10, "cat")
    assert cifar10.default_source(tmp_path / "data") == source
    assert len(mirror.requests) == 1
    assert list((tmp_path / "data").iterdir()) == [source]


def test_what_is_on_the_disk_is_used_with_records_first(mirror, tmp_path):
    folder = make_tree(tmp_path, "data/") / "data"
    archive = folder / "cifar-10-binary.tar.gz"
    archive.write_bytes(packed(tmp_path, FILES))
    assert cifar10.default_source(folder) == archive
    assert len(load_splits(archive).train) == 50
    records = save_records(folder / "cifar10_train.rec", [0])
    assert cifar10.default_source(folder) == records
    assert not mirror.requests


def test_a_broken_transfer_is_tried_again(mirror, tmp_path):
    mirror.broken_transfers = 2
    assert len(data.load(cifar10.default_source(tmp_path / "data"))) == 50


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("broken", "the transfer broke off"),
        ("changed", "test_batch.bin has the checksum"),
        ("absent", "the server answered 404"),
        ("page", "is cut short, damaged"),
    ],
)
def test_a_failed_download_leaves_nothing_and_names_the_sample(mirror, tmp_path, fault, message):
    mirror.broken_transfers = 3 if fault == "broken" else 0
    changed = packed(tmp_path, FILES | {"test_batch.bin": bytes(3073)})
    mirror.files["/cifar.tar.gz"] = (
        None if fault == "absent" else b"<p>" if fault == "page" else changed
    )
    with pytest.raises(DataError, match=f"{message}.*--data sample"):
        cifar10.default_source(tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


def test_without_a_network_it_says_so_and_names_the_sample(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FEI_CIFAR10_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/a.tar.gz")
        with pytest.raises(DataError, match="there is no network.*--data sample"):
            cifar10.default_source(tmp_path)


def test_the_checksums_are_those_of_the_official_files(external):
    for name, expected in cifar10.SHA1.items():
        content = (external("cifar-10-batches-bin") / name).read_bytes()
        assert hashlib.sha1(content).hexdigest() == expected


def test_an_address_is_fetched_once_and_read_like_a_file(server, tmp_path):
    make_tree(tmp_path / "set", "a/1.png", "b/1.png")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    server.files["/my%20set.zip"] = Path(archive).read_bytes()
    server.files["/a.rec"] = save_records(tmp_path / "a.rec", [1, 0]).read_bytes()
    for _ in range(2):
        assert class_names(data.load(f"{server.url}/my%20set.zip?version=2")) == ["a", "b"]
        assert data.load(f"{server.url}/a.rec").labels.tolist() == [1, 0]
    assert len(server.requests) == 2


def test_an_archive_is_recognised_without_its_suffix(server, tmp_path):
    server.files["/download"] = packed(tmp_path, FILES)
    assert len(data.load(f"{server.url}/download?id=1")) == 50


def test_a_message_does_not_show_an_addresss_secrets(server):
    address = server.url.replace("://", "://me:secret@") + "/gone.zip?token=secret"
    with pytest.raises(DataError, match="gone.zip: cannot be downloaded") as caught:
        data.load(address)
    assert "secret" not in str(caught.value)
