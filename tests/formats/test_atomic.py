import errno
import os

import pytest

from session.errors import FormatError
from session.formats.atomic import atomic_write, write_promptly


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.ENOSPC, "Free some space"), (errno.EROFS, "may write to")]
)
def test_a_failing_disk_gives_the_remedy_and_keeps_the_old_file(
    tmp_path, monkeypatch, code, remedy
):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(FormatError, match=f"file: cannot be written.*{remedy}"), atomic_write(path):
        pass
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("takes_advice", [True, False])
def test_pieces_that_go_to_the_disk_early_all_arrive(tmp_path, monkeypatch, takes_advice):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if not takes_advice:
        monkeypatch.setattr(os, "posix_fadvise", refuse, raising=False)
    pieces = [bytes([number]) * size for number, size in enumerate([3, 2**20 + 1, 5, 2**21, 7])]
    with atomic_write(tmp_path / "file") as stream:
        for piece in pieces:
            write_promptly(stream, piece)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_missing_folders_are_made_and_a_folder_is_not_replaced(tmp_path):
    with atomic_write(tmp_path / "a" / "b" / "file"):
        pass
    with pytest.raises(FormatError, match="Give the name of a file"), atomic_write(tmp_path / "a"):
        pass
    assert (tmp_path / "a" / "b" / "file").is_file()


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
