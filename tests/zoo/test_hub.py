"""Hub names, against a stand-in for the hub on this machine."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download

from session.errors import WeightsError
from tests import loopback
from tests.zoo.support import write_case, write_shards, write_torch_case
from zoo.weights.hub import download
from zoo.weights.opening import open_weights

OLD, NEW = "a" * 40, "b" * 40
MODEL = {"model.safetensors": b"weights" * 100, "config.json": b"{}"}
CASE = "transformers_bottleneck"


class Hub(loopback.Handler):
    """Has one repository, us/net. `server.files` holds each commit's files, the newest last."""

    def answer(self):
        if not (asked := re.fullmatch(r"/us/net/resolve/(\w+)/(.+)", self.path)):
            code = "GatedRepo" if "gated" in self.path else "RepoNotFound"
            return 401, {"X-Error-Code": code}, b""
        commits = self.server.files
        commit = list(commits)[-1] if asked[1] == "main" else asked[1]
        if commit not in commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if (body := commits[commit].get(asked[2])) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if self.command == "GET":
            commits |= self.server.pushed_meanwhile
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body


def point_at(address, monkeypatch):
    """The client reads its environment once, on import."""
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    for module in (constants, file_download):
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    with loopback.serving(Hub) as server:
        server.files[OLD], server.pushed_meanwhile = dict(MODEL), {}
        point_at(server.url, monkeypatch)
        yield server


@pytest.fixture
def disconnect(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield lambda: point_at(f"http://127.0.0.1:{deaf.getsockname()[1]}", monkeypatch)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize("write", [write_case, write_shards, write_torch_case])
def test_a_model_is_fetched_once_and_then_needs_no_network(server, tmp_path, write):
    write(tmp_path, CASE)
    server.files[OLD] = files_in(tmp_path)
    assert open_weights("us/net").classes == ("ant", "bee", "cat")
    server.requests.clear()
    for name in ("us/net", "us/net@main", f"us/net@{OLD}"):
        assert open_weights(name).classes == ("ant", "bee", "cat")
    assert not server.requests


def test_a_cached_model_is_found_without_the_hubs_client(server):
    weights = download("us/net")
    script = (
        "import sys; from zoo.weights.hub import download; "
        "print(download('us/net'), 'huggingface_hub.file_download' in sys.modules)"
    )
    variables = os.environ | {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert printed.strip() == f"{weights} False"


def test_only_the_files_that_are_needed_are_fetched(server):
    needed = MODEL | {"config.json": b'{"model_type": "vit"}', "preprocessor_config.json": b"{ }"}
    server.files[OLD] = needed | {"pytorch_model.bin": b"the same", "README.md": b"words"}
    assert files_in(download("us/net").parent) == needed


def test_a_model_without_settings_needs_no_network_either(server, disconnect):
    del server.files[OLD]["config.json"]
    weights = download("us/net")
    disconnect()
    assert download("us/net") == weights


def test_weights_that_were_uploaded_later_are_found(server):
    server.files[OLD] = {"config.json": b"{ }"}
    with pytest.raises(WeightsError, match="has no model.safetensors or pytorch_model.bin"):
        download("us/net")
    server.files[NEW] = MODEL
    assert files_in(download("us/net").parent) == MODEL


def test_the_settings_are_of_the_same_commit_as_the_weights(server):
    server.pushed_meanwhile = {NEW: {"model.safetensors": b"other", "config.json": b"{ }"}}
    assert files_in(download("us/net").parent) == MODEL
    assert files_in(download(f"us/net@{NEW}").parent) == server.files[NEW]


@pytest.mark.parametrize("cached", MODEL)
def test_what_another_program_left_in_the_cache_is_completed(server, cached):
    huggingface_hub.hf_hub_download("us/net", cached)
    server.files[NEW] = {"model.safetensors": b"other", "config.json": b"{ }"}
    assert files_in(download("us/net").parent) == server.files[NEW]


@pytest.mark.parametrize("lost", ["config.json", "model-1.safetensors"])
def test_a_part_of_a_model_is_not_taken_for_the_whole(server, disconnect, tmp_path, lost):
    write_shards(tmp_path, CASE)
    server.files[OLD] = files_in(tmp_path)
    download("us/net").with_name(lost).unlink()
    disconnect()
    with pytest.raises(WeightsError, match=f"{OLD} lacks {lost}(?s:.*)give the copy's folder"):
        download("us/net")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("us/net@v2", "us/net has no branch, tag or commit called v2"),
        ("us/absent", "is neither a local path nor a model"),
        ("us/gated", "is gated"),
    ],
)
def test_a_refusal_is_explained(server, name, message):
    with pytest.raises(WeightsError, match=f"^{name}: {message}"):
        download(name)


@pytest.mark.parametrize(
    ("method", "faults"), [("GET", ["cut", "cut"]), ("GET", ["stall"]), ("HEAD", [503] * 3)]
)
def test_a_passing_fault_is_outlasted(server, monkeypatch, method, faults):
    if "stall" in faults:
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.2)
    server.faulty_method, server.faults = method, list(faults)
    assert files_in(download("us/net").parent) == MODEL
    assert not server.faults


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("GET", "cut", "the download failed"),
        ("GET", 503, "the download failed.*503"),
        ("HEAD", 503, "the Hugging Face Hub answered 503"),
        ("HEAD", 403, "the Hugging Face Hub answered 403"),
    ],
)
def test_a_failed_download_is_not_taken_for_the_model(server, method, fault, message):
    server.faulty_method, server.faults = method, [fault] * 50
    with pytest.raises(WeightsError, match=message):
        download("us/net")
    server.faults.clear()
    assert files_in(download("us/net").parent) == MODEL


def test_a_silent_hub_is_asked_only_once(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    server.faulty_method, server.faults = "HEAD", ["silent"] * 2
    with pytest.raises(WeightsError, match=r"cannot be reached \(ReadTimeout\)"):
        download("us/net")
    assert server.faults


def test_without_a_network_it_says_what_to_fetch_and_where_to_put_it(server, disconnect, tmp_path):
    disconnect()
    with pytest.raises(WeightsError, match="cannot be reached") as caught:
        download("us/net@v2")
    for part in (tmp_path / "cache", "hf download us/net --revision v2", "HF_HUB_CACHE"):
        assert str(part) in str(caught.value)


def test_the_hubs_own_variables_are_obeyed(server, tmp_path):
    download("us/net")
    shutil.copytree(tmp_path / "cache", tmp_path / "models")
    server.requests.clear()
    program = "from zoo.weights.hub import download; print(download('us/net')); download('us/b')"
    variables = {"HF_HUB_CACHE": str(tmp_path / "models"), "HF_HUB_OFFLINE": "1"}
    variables |= {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home")}
    ran = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
    )
    assert Path(ran.stdout.strip()).is_relative_to(tmp_path / "models")
    assert "HF_HUB_OFFLINE forbids downloads" in ran.stderr
    assert not server.requests
