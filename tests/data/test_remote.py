import os
import sys
from pathlib import Path

import fsspec
import pytest
from fsspec.registry import _registry

from session import data
from session.data.splits import load_splits
from session.errors import DataError
from tests.data.making import class_names, idx_files, save, save_records


def sizes(source):
    splits = load_splits(source)
    return len(splits.train), len(splits.val)


def cached_files():
    files = Path(os.environ["FEI_CACHE_DIR"]).rglob("*")
    return {file: file.stat().st_mtime_ns for file in files if file.name.endswith("ubyte.gz")}


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    system.makedirs("/sets", exist_ok=True)
    yield system
    system.rm("/sets", recursive=True)


@pytest.fixture
def s3(monkeypatch):
    """A bucket on a loopback server. Neither the user's keys nor a metadata service is read."""
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "test", "secret": "test", "endpoint_url": endpoint}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        system = fsspec.filesystem("s3", **options)
        system.mkdir("sets")
        yield system
    finally:
        server.stop()


def test_s3_folders_are_read_and_copied_again_when_they_change(s3):
    s3.pipe({f"sets/mnist/{name}": content for name, content in idx_files().items()})
    assert sizes("s3://sets/mnist") == (40, 20)
    copies = cached_files()
    assert sizes("s3://sets/mnist/") == (40, 20)
    assert cached_files() == copies
    s3.pipe({f"sets/mnist/{name}": content for name, content in idx_files(30).items()})
    assert sizes("s3://sets/mnist") == (30, 20)
    for address in ("s3://sets/mnis", "s3://no-bucket/mnist"):
        with pytest.raises(DataError, match=f"{address}: there is no such file or folder"):
            data.load(address)


def test_of_a_folder_with_idx_files_nothing_else_is_copied(memory):
    files = idx_files() | {"large.bin": b"x", "older/train-images-idx3-ubyte.gz": b"x"}
    memory.pipe({f"/sets/{name}": content for name, content in files.items()})
    assert sizes("memory://sets") == (40, 20)
    (folder,) = {file.parent for file in cached_files()}
    assert sorted(file.name for file in folder.iterdir()) == sorted(idx_files())


def test_other_folders_and_single_files_are_read_too(memory, tmp_path):
    picture = save(tmp_path / "1.png").read_bytes()
    memory.pipe({"/sets/pets/cat/[1].png": picture, "/sets/pets/dog/a/1.png": picture})
    memory.pipe("/sets/a.rec", save_records(tmp_path / "a.rec", [1, 0]).read_bytes())
    assert class_names(data.load("memory://sets/pets")) == ["cat", "dog"]
    assert data.load("memory://sets/a.rec").labels.tolist() == [1, 0]
    assert data.load((tmp_path / "a.rec").as_uri()).labels.tolist() == [1, 0]


def test_a_name_that_leaves_the_folder_is_refused(memory):
    memory.pipe("/sets/bad/../outside.png", b"x")
    with pytest.raises(DataError, match="lists '../outside.png', which lies outside it"):
        data.load("memory://sets/bad")
    assert not list(Path(os.environ["FEI_CACHE_DIR"]).rglob("*.png"))


@pytest.mark.parametrize("zipped", [True, False])
def test_an_http_folder_is_asked_for_mnists_files_once(server, zipped):
    server.files |= {f"/set/{name}": content for name, content in idx_files(zipped=zipped).items()}
    for _ in range(2):
        assert sizes(f"{server.url}/set/") == (40, 20)
    assert len(server.requests) == (4 if zipped else 8)


def test_an_http_folder_that_lacks_a_file_says_which(server):
    server.files |= {f"/{name}": content for name, content in list(idx_files().items())[:2]}
    with pytest.raises(DataError, match="lacks t10k-images-idx3-ubyte, gzipped or not"):
        data.load(f"{server.url}/")


@pytest.mark.parametrize(
    ("scheme", "package", "line"),
    [
        ("s3", "s3fs", r'python -m pip install "\.\[remote\]"'),
        ("memory", "fsspec", r'python -m pip install "\.\[remote\]"'),
        ("gs", "gcsfs", "python -m pip install gcsfs"),
    ],
)
def test_a_missing_package_gives_the_line_that_installs_it(monkeypatch, scheme, package, line):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(_registry, scheme, raising=False)
    with pytest.raises(DataError, match=f"needs {package}.*{line}"):
        data.load(f"{scheme}://sets/mnist")


def test_an_unknown_scheme_is_refused_without_showing_secrets():
    with pytest.raises(DataError, match="unknown://host/set: cannot be read") as caught:
        data.load("unknown://me:secret@host/set")
    assert "secret" not in str(caught.value)
