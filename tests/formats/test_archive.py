import io
import tarfile
import zipfile

import numpy as np
import pytest

from session.errors import FormatError
from session.formats import archive
from session.formats.archive import unpack

NOISE = np.random.default_rng(0).bytes(2048)


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, content in files.items():
                packed.writestr(name, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as packed:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size = len(content)
            packed.addfile(info, io.BytesIO(content))
    return path


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_every_kind_unpacks_and_is_refused_when_cut_short(tmp_path, name):
    path = write_archive(tmp_path / name, {"./x/a": NOISE, "x\\y\\b": NOISE[::-1]})
    unpack(path, tmp_path / "out")
    assert files_under(tmp_path / "out") == {"x/a": NOISE, "x/y/b": NOISE[::-1]}
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(FormatError, match=f"{name}: is cut short"):
        unpack(path, tmp_path / "other")


def test_a_tar_cut_between_two_files_is_refused(tmp_path):
    path = write_archive(tmp_path / "a.tar", {"a": NOISE, "b": NOISE})
    path.write_bytes(path.read_bytes()[: 512 + len(NOISE)])
    with pytest.raises(FormatError, match="has no end mark"):
        unpack(path, tmp_path / "out")


@pytest.mark.parametrize("kind", ["a.zip", "a.tar"])
@pytest.mark.parametrize("name", ["../escaped", "x/../../escaped", "..\\escaped", "{}/escaped"])
def test_nothing_is_written_outside_the_folder(tmp_path, kind, name):
    path = write_archive(tmp_path / kind, {name.format(tmp_path): b"x"})
    with pytest.raises(FormatError, match="would be written outside"):
        unpack(path, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_a_second_name_is_a_copy_and_a_symbolic_link_is_refused(tmp_path):
    files = {"a": b"same", "b": (tarfile.LNKTYPE, "a"), "c": (tarfile.SYMTYPE, "..")}
    with pytest.raises(FormatError, match="'c' is a symbolic link"):
        unpack(write_archive(tmp_path / "a.tar", files), tmp_path / "out")
    assert files_under(tmp_path / "out") == {"a": b"same", "b": b"same"}


@pytest.mark.parametrize("kind", ["a.zip", "a.tar.gz"])
def test_an_archive_past_the_limit_is_refused_before_it_is_written(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 1000)
    path = write_archive(tmp_path / kind, {"zeros": bytes(1 << 20)})
    with pytest.raises(FormatError, match="unpacks to more than .* unpack it yourself"):
        unpack(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_vast_header_is_refused_before_it_is_read(tmp_path):
    path = write_archive(tmp_path / "a.tar.gz", {"n" * 2_000_000: NOISE})
    with pytest.raises(FormatError, match="a header has 2,000,014 bytes"):
        unpack(path, tmp_path / "out")
