import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from session.errors import FormatError, WeightsError
from tests.fixtures.zoo import formula
from tests.zoo.support import TORCH, assembled, assert_close, outputs, write_case
from zoo.weights.opening import open_weights
from zoo.weights.sources import MissingWeightsError, check_source


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "source",
    ["weights.params", "out/best.params", "runs/a/best.params", "runs/a", "./a/b", "resnet18"],
)
def test_a_missing_file_is_never_taken_for_a_hub_name(folder, source):
    (folder / "runs").mkdir()
    with pytest.raises(MissingWeightsError, match="there is no such file") as caught:
        check_source(source)
    assert caught.value.path == Path(source)


def test_hub_names_are_told_from_paths(folder):
    assert check_source("timm/resnet18.a1_in1k") == "timm/resnet18.a1_in1k"
    touch(folder, "timm/net.params")
    assert check_source("timm/net") == Path("timm/net.params")
    assert check_source("hf-hub:timm/resnet18.a1_in1k@main") == "timm/resnet18.a1_in1k@main"
    with pytest.raises(WeightsError, match="Download the weights"):
        check_source("https://example.invalid/net.params")


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (["best.params", "last.params", "checkpoint.params"], "best.params"),
        (["model.safetensors", "pytorch_model.bin"], "model.safetensors"),
        (["optimizer.pt", "pytorch_model.bin", "training_args.bin"], "pytorch_model.bin"),
        (["net.params", "pytorch_model.bin"], "net.params"),
        (["model_best.pth.tar", "args.yaml"], "model_best.pth.tar"),
        (["a-0009.params", "a-0010.params", "._a-0011.params", "a-symbol.json"], "a-0010.params"),
    ],
)
def test_a_folder_stands_for_its_weights(folder, files, chosen):
    touch(folder, *files)
    assert check_source(folder) == folder / chosen


def test_a_folder_with_no_weights_or_several_is_refused(folder):
    with pytest.raises(WeightsError, match="holds no .params, .pth or .safetensors file"):
        check_source(folder)
    touch(folder, "a.params", "b.params")
    with pytest.raises(WeightsError, match=r"several sets of weights \(a.params, b.params\)"):
        check_source(folder)


def write_torch_case(folder):
    write_case(folder, "transformers_bottleneck").unlink()
    saved = Path(formula.__file__).parents[1] / "torch" / "transformers_bottleneck.pth"
    return shutil.copy(saved, folder / "pytorch_model.bin")


def test_a_file_of_torch_save_gives_pytorchs_logits(folder):
    expected = TORCH["cases"]["transformers_bottleneck"]["output"]
    for source in (write_torch_case(folder), folder):
        assert_close(outputs(assembled(source), formula.images()), expected)


def test_a_pickle_is_refused_with_the_way_to_convert_it(folder):
    (folder / "model.pth").write_bytes(pickle.dumps({"fc.weight": [1.0]}))
    for source in (folder, "model.pth"):
        with pytest.raises(FormatError, match="pickle.*safetensors.torch.save_file"):
            open_weights(source)


class Hub(BaseHTTPRequestHandler):
    """Serves the folders under `server.root` as the repositories of the owner `us`."""

    def do_HEAD(self):
        _, _, model, *_, name = self.path.split("/")
        path = self.server.root / model / name
        body = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if body else 404)
        if not body:
            code = "EntryNotFound" if path.parent.is_dir() else "RepoNotFound"
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


OPEN_EACH = """
import json, sys
from session.errors import WeightsError
from zoo.weights.opening import open_weights

def attempt(name):
    try:
        return open_weights(name).classes
    except WeightsError as error:
        return str(error)

print(json.dumps([attempt(name) for name in sys.argv[1:]]))
"""


def test_the_hub_is_used_once_and_its_failures_are_explained(tmp_path):
    touch(tmp_path, "good/README.md", "torch/README.md", "bare/README.md")
    write_torch_case(tmp_path / "torch")
    write_case(tmp_path / "good", "transformers_bottleneck")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root = tmp_path
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def attempts(*names):
        # The client reads its settings once, on import.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        address = f"http://127.0.0.1:{server.server_port}"
        own = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-c", OPEN_EACH, *names]
        return json.loads(subprocess.check_output(command, env=inherited | own))

    try:
        good, torch, bare, absent = attempts("us/good", "us/torch", "us/bare", "us/absent")
    finally:
        server.shutdown()
        server.server_close()
    assert good == torch == ["ant", "bee", "cat"]
    assert "has no model.safetensors or pytorch_model.bin" in bare
    assert "us/absent: is neither a local path nor a model" in absent
    cached, cached_torch, unreachable = attempts("us/good", "us/torch", "us/other")
    assert cached == cached_torch == good
    assert "cannot be reached" in unreachable


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "network", "crop", "class_names"),
    [
        ("timm/resnet18.a1_in1k", "resnet18", 0.95, 0),
        ("timm/resnet50.a1_in1k", "resnet50", 0.95, 0),
        ("microsoft/resnet-50", "resnet50", 0.875, 1000),
    ],
)
def test_hub_models_give_their_own_librarys_logits(hub, name, network, crop, class_names):
    assembly = assembled(name, "resnet")
    assert_close(outputs(assembly, formula.images()), TORCH["hub"][name])
    assert assembly.name == network
    assert sum(not label.isdigit() for label in assembly.classes) == class_names
    found = assembly.preprocessing
    assert (found.size, found.crop_fraction, found.interpolation) == ((224, 224), crop, "bicubic")
    assert (found.mean, found.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
