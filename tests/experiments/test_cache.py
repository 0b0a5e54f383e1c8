import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import pytest

from experiments.settings.uses import CacheKind
from session import data
from session.base import cache_upkeep
from session.data import fetch
from tests.data.conftest import server as server
from tests.experiments.helpers import command, refusal, succeeds

ROOT = Path(__file__).parents[2]
OURS = {
    f"data/{'0a' * 8}/cat/1.png": 2_000_000,
    f"data/{'0a' * 8}.lock": 0,
    "data/.unfinished-k3j_9x2a/set.zip": 500_000,
    "features/features.sqlite": 40_000,
    f"kernels/{'2c' * 12}/convolve/checksum": 3000,
    f"gpu/{'3d' * 8}.txt": 7,
}
THEIRS = ["notes.txt", "data/cat/1.png", f"data/{'4e' * 8}.jpg", "features/a.npy", "gpu/log.txt"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "cache"


def fill(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(size))


def files_in(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if not name.startswith(".in-use")}


def test_every_kind_can_be_named():
    assert get_args(CacheKind) == tuple(cache_upkeep.KINDS)
    assert "'data', 'features', 'kernels' or 'gpu'" in refusal("cache", "--clear", "models")


def test_it_shows_the_size_of_each_kind_and_where_the_hubs_models_are(cache, tmp_path):
    fill(cache, OURS | dict.fromkeys(THEIRS, 9_000_000))
    fill(tmp_path, {"hub/models--us--net/blobs/1": 6000})
    shown = " ".join(succeeds("cache").out.split())
    for part in ("data 2.5 MB", "features 40 kB", "kernels 3 kB", "gpu 7 B", "total 2.54 MB"):
        assert part in shown
    assert f"Cache {cache} " in shown and f"{tmp_path / 'hub'} has 6 kB" in shown
    assert files_in(cache) == {*OURS, *THEIRS}


def test_a_cache_that_does_not_exist_is_not_made(cache):
    assert "total 0 B" in " ".join(succeeds("cache").out.split())
    succeeds("cache", "--clear")
    assert not cache.exists()


def test_clearing_removes_the_kinds_named_and_nothing_of_the_users(cache, tmp_path):
    fill(cache, OURS | dict.fromkeys(THEIRS, 1))
    fill(tmp_path, {"hub/models--us--net/blobs/1": 1})
    assert "kernels, 3 kB" in succeeds("cache", "--clear", "kernels", "gpu").out
    assert files_in(cache) == {*THEIRS, *(n for n in OURS if n.startswith(("data", "features")))}
    succeeds("cache", "--clear")
    assert files_in(cache) == set(THEIRS)
    assert files_in(tmp_path / "hub")


def test_links_are_not_followed(cache, tmp_path):
    fill(cache, OURS)
    fill(tmp_path, {"photos/1.png": 9_000_000})
    for link in (f"data/{'5f' * 8}", f"data/{'0a' * 8}/link"):
        (cache / link).symlink_to(tmp_path / "photos")
    assert "data, 2.5 MB" in succeeds("cache", "--clear").out
    assert (cache / "data" / ("5f" * 8) / "1.png").exists()


def test_an_interrupted_clearing_leaves_no_part_of_an_entry_under_its_name(cache, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    fill(cache, OURS)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", interrupt)
        assert command("cache", "--clear").status == 130
    assert [path.name[:12] for path in (cache / "data").iterdir()] == [".unfinished-"]
    succeeds("cache", "--clear")
    assert not files_in(cache)


def test_what_a_running_process_uses_is_left_until_it_ends(cache, pictures, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", pictures)
    program = f"from session import data; print(len(data.load({archive!r})), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as run:
        assert int(run.stdout.readline()) == 30
        unpacked = files_in(cache)
        fill(cache, {name: 1 for name in OURS if name.startswith("gpu")})
        assert "data is in use (process " in refusal("cache", "--clear")
        assert files_in(cache) == unpacked
        run.kill()
    succeeds("cache", "--clear")
    assert not files_in(cache)
    assert len(data.load(archive)) == 30


def test_a_download_is_made_once_however_many_ask_at_a_time(server):
    server.files["/file"] = bytes(1_000_000)
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(fetch.local_copy, [f"{server.url}/file"] * 4))) == 1
    assert len(server.requests) == 1
    assert "data is in use" in refusal("cache", "--clear")


def test_a_download_removes_what_killed_ones_left_a_day_before(cache, server):
    hours = {".unfinished-aaaaaaaa": 25, ".unfinished-bbbbbbbb": 23, "0a" * 8: 9000, "mine": 9000}
    for name, age in hours.items():
        fill(cache, {f"data/{name}/part": 1})
        os.utime(cache / "data" / name, (time.time() - age * 3600,) * 2)
    server.files["/file"] = b"new"
    fetch.local_copy(f"{server.url}/file")
    assert [name for name in hours if not (cache / "data" / name).exists()] == [
        ".unfinished-aaaaaaaa"
    ]
