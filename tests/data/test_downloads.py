import gzip
import hashlib
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from session import data
from session.base.cache_folder import cache_folder
from session.data import cifar10, fetch
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import class_names, make_tree, save_records
from tests.formats.test_archive import write_archive
from tests.loopback import Handler, serving

# Large enough that half of the archive is more than one chunk of a download.
FILES = {
    name: b"".join(
        bytes([label]) + np.random.default_rng(label + 10 * i).bytes(3072) for label in range(10)
    )
    for i, name in enumerate(cifar10.SHA1)
}
CONTENT = np.random.default_rng(0).bytes(300_000)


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


@pytest.fixture
def address(server):
    server.files["/file"] = CONTENT
    return f"{server.url}/file"


@pytest.mark.parametrize(
    "faults", [["cut"] * 3, [503] * 3, ["stall"], ["silent"], [429, "cut", 502]], ids=str
)
def test_a_passing_fault_is_outlasted(server, address, monkeypatch, faults):
    if faults[0] in ("stall", "silent"):
        monkeypatch.setattr(fetch, "TIMEOUT_SECONDS", 0.2)
    server.faults = list(faults)
    assert fetch.local_copy(address).read_bytes() == CONTENT
    assert not server.faults


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["cut"] * 4, "the transfer broke off"),
        ([503, "cut", 503, "stall"], "the transfer broke off"),
        (["cut", 503, "cut", "silent"], "the server cannot be reached"),
        ([503] * 4, "the server answered 503 Service Unavailable"),
        ([401], "the server answered 401"),
    ],
    ids=str,
)
def test_a_failed_download_is_not_cached(server, address, monkeypatch, faults, message):
    if faults[-1] in ("stall", "silent"):
        monkeypatch.setattr(fetch, "TIMEOUT_SECONDS", 0.5)
    server.faults = list(faults)
    with pytest.raises(DataError, match=f"/file: cannot be downloaded: .*{message}"):
        fetch.local_copy(address)
    assert len(server.requests) == len(faults)
    assert not any(file.stat().st_size for file in cache_folder().rglob("*") if file.is_file())
    assert fetch.local_copy(address).read_bytes() == CONTENT


def test_the_waits_between_attempts_grow(server, address, monkeypatch):
    waits = []
    monkeypatch.setattr(fetch, "_BACKOFF_SECONDS", 1)
    monkeypatch.setattr("time.sleep", waits.append)
    server.faults = [503, "cut", 503]
    fetch.local_copy(address)
    assert waits == [2, 4]


def test_a_compressed_transfer_is_followed_through_a_redirect_and_a_cut():
    class Moved(Handler):
        def answer(self):
            if self.path == "/old":
                return 302, {"Location": "/new"}, b""
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(CONTENT)

    with serving(Moved) as server:
        server.faults = [None, "cut"]
        assert fetch.local_copy(f"{server.url}/old").read_bytes() == CONTENT
    assert server.requests == ["/old", "/new"] * 2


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
    mirror.faults = ["cut"] * 4 if fault == "broken" else []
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
