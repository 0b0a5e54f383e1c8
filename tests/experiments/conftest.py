import pytest

from tests.experiments.helpers import succeeds, write_network, write_pictures


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """Each test has a working folder of its own, plain output and no way to the publishers."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)

    def refuse(*arguments):
        raise AssertionError(f"a download began: {arguments}")

    monkeypatch.setattr("session.data.cifar10.download", refuse)
    monkeypatch.setattr("session.data.mnist.download", refuse)
    monkeypatch.setattr("zoo.weights.hub.download", refuse)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("data") / "colours")


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("network") / "tiny.json")


@pytest.fixture(scope="session")
def tiny(pictures, network):
    """The flags of a run that takes a moment."""
    return ("--data", pictures, "-m", network, "--batch-size", 6, "--lr", 0.1)


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """The folder of a run that has learnt the colours. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("runs") / "trained"
    succeeds("finetune", *tiny, "--epochs", 8, "--out", folder)
    return folder
