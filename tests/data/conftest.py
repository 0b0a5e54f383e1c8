import pytest

from session.data import cifar10, fetch, mnist
from tests.loopback import serving


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test uses the user's cache or a proxy, and none can reach a data set's publisher."""
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("FEI_CIFAR10_URL", raising=False)
    monkeypatch.setattr(cifar10, "URL", "unreachable://in-tests")
    for edition in mnist.EDITIONS.values():
        monkeypatch.setenv(edition.variable, "unreachable://in-tests")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(fetch, "_BACKOFF_SECONDS", 0)
    with serving() as server:
        yield server
