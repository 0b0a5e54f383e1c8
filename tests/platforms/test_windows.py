"""Windows' rules for files and shells. Elsewhere they are imitated; `.ci/platforms` has Wine's."""

import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from experiments.terminal import shell
from session import data
from session.errors import FormatError
from session.formats import atomic, file_names
from session.formats.archive import unpack
from tests.experiments.helpers import (
    command,
    metrics_of,
    refusal,
    succeeds,
    write_network,
    write_pictures,
)
from tests.formats.test_archive import files_under, write_archive

IS_WINDOWS = os.name == "nt"


@pytest.fixture(autouse=True)
def _windows_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (shell, file_names):
        monkeypatch.setattr(module, "IS_WINDOWS", True)


@pytest.fixture
def viewer(monkeypatch):
    """Opens a file as another program would, which keeps it from being replaced."""
    streams, replace = {}, Path.replace

    def refusing(source, target):
        if (stream := streams.get(target.name)) and not stream.closed:
            (error := PermissionError(13, "Access is denied")).winerror = 5
            raise error
        return replace(source, target)

    def view(path):
        streams[path.name] = path.open("rb")
        return streams[path.name]

    if not IS_WINDOWS:
        monkeypatch.setattr(Path, "replace", refusing)
    yield view
    for stream in streams.values():
        stream.close()


@pytest.fixture
def run():
    flags = "--data", write_pictures(Path("pictures")), "-m", write_network(Path("tiny.json"))
    succeeds("finetune", *flags, "--schedule", "constant", "--epochs", 1, "--out", "runs/a")
    return Path("runs/a")


def test_a_file_that_is_open_for_a_moment_is_replaced(viewer):
    (path := Path("file")).write_bytes(b"old")
    threading.Timer(0.1, viewer(path).close).start()
    with atomic.atomic_write(path) as stream:
        stream.write(b"new")
    assert path.read_bytes() == b"new"


def test_a_viewer_does_not_end_a_run_and_an_open_result_is_named(run, viewer, monkeypatch):
    monkeypatch.setattr(atomic, "_PATIENCE_SECONDS", 0.01)
    with viewer(run / "metrics.jsonl"), viewer(run / "report.html"):
        ran = succeeds("finetune", "--resume", "--out", run, "--epochs", 2)
    for name in ("metrics.jsonl", "report.html"):
        assert f"{name}: cannot be replaced, as another program has it open" in ran.out
    succeeds("finetune", "--resume", "--out", run, "--epochs", 3)
    assert [row["epoch"] for row in metrics_of(run)] == [1, 2, 3]

    (found := Path("found.npz")).touch()
    with viewer(found):
        refused = command("predict", run, "pictures", "--embeddings", "--out", found)
    assert refused.status == 2
    assert "found.npz: cannot be replaced, as another program has it open" in refused.err
    assert not list(Path().rglob("*.tmp"))


def test_a_file_that_a_spreadsheet_has_locked_gets_the_remedy():
    Path("found.csv").touch()
    error = atomic.write_error("found.csv", PermissionError(13, "Permission denied"))
    assert "Close it in any program that has it open" in str(error)


def test_patterns_that_the_shell_leaves_are_expanded(run):
    Path("pictures/red").rename("pictures/[red]")
    shown = succeeds("predict", run, "pictures/[red]/*.png", "pictures/b*/1.p?g").out
    assert shown.count(".png") == 11
    assert "*.gif" in refusal("predict", run, "pictures/*.gif")
    assert str(run) in succeeds("compare", "runs/*").out


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"C:\runs\2024-1_é", r"C:\runs\2024-1_é"),
        (r"My Runs\it's", r'''"My Runs\it's"'''),
        ("a&b,c;(d)", '"a&b,c;(d)"'),
        ("My Runs\\", r'"My Runs\\"'),
        (r"\\host\c$\runs", r'"\\host\c$\runs"'),
        ("it's $HOME", "'it''s $HOME'"),
    ],
)
def test_a_command_is_quoted_for_the_users_shell(word, typed, monkeypatch):
    assert shell.command_line(["--out", word]) == f"--out {typed}"
    if IS_WINDOWS and not typed.startswith("'"):
        Path("echo.py").write_text("import sys; print(ascii(sys.argv[1:]))")
        echoed = subprocess.check_output(f"{sys.executable} echo.py {typed}", shell=True, text=True)
        assert echoed.strip() == ascii([word])
    monkeypatch.setattr(shell, "IS_WINDOWS", False)
    assert shlex.split(shell.command_line(["--out", word])) == ["--out", word]


def test_names_that_windows_forbids_are_unpacked_under_others():
    names = {
        "con/AUX.jpg": "con_/AUX_.jpg",
        "cats/nul .tar.gz": "cats/nul_ .tar.gz",
        "cats/auxiliary.jpg": "cats/auxiliary.jpg",
        "etc./at 12:30?.jpg": "etc%2E/at 12%3A30%3F.jpg",
    }
    unpack(write_archive(Path("a.tar"), {name: name.encode() for name in names}), Path("out"))
    assert files_under(Path("out")) == {new: old.encode() for old, new in names.items()}


def test_two_names_that_the_disk_takes_for_one_are_refused():
    with pytest.raises(FormatError, match="'aux_.jpg' would overwrite another"):
        unpack(write_archive(Path("a.tar"), {"aux.jpg": b"1", "aux_.jpg": b"2"}), Path("out"))


@pytest.mark.parametrize("folder", ["", "images/"])
def test_a_list_in_an_archive_finds_its_renamed_pictures(monkeypatch, tmp_path, folder):
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path / "cache"))
    picture = (write_pictures(Path("pictures"), count=1) / "red/0.png").read_bytes()
    files = {f"{folder}{name}.png": picture for name in ("aux", "at 12:30", "plain")}
    files["train.csv"] = b"image,label\naux.png,a\nat 12:30.png,b\nplain.png,a\n"
    assert list(data.load(write_archive(Path("a.tar"), files)).labels) == [0, 1, 0]
