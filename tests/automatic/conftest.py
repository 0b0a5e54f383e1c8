from pathlib import Path

import pytest

from experiments.probing.cache import LIMIT_VARIABLE
from experiments.probing.opening import CANDIDATES
from session.errors import WeightsError
from tests.automatic.making import write_backbone, write_parts


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """Each test has its own working folder and cache of features, and no way to the hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)
    monkeypatch.setattr("experiments.probing.cache.use_cache", lambda kind: tmp_path / kind)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    return {
        "seeing": write_backbone(folder / "seeing.params"),
        "other": write_backbone(folder / "other.params", seed=1, mean=(0.5,), std=(0.5,)),
        "blind": write_backbone(folder / "blind.params", blind=True),
    }


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbones") / "vit.params", "vit_tiny")


@pytest.fixture(autouse=True)
def on_hub(monkeypatch, backbones, transformer):
    """Call it with the backbone that stands for each candidate. The others cannot be fetched."""
    served, files = {}, backbones | {"transformer": transformer}

    def download(name):
        if name not in served:
            raise WeightsError(f"{name}: cannot be reached.")
        return Path(served[name])

    monkeypatch.setattr("zoo.weights.hub.download", download)
    return lambda *names: served.update(zip(CANDIDATES, map(files.get, names), strict=False))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("data") / "colours")
