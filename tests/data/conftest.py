import http.server
import threading

import pytest

from session.data import cifar10, mnist


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test uses the user's cache or a proxy, and none can reach a data set's publisher."""
    monkeypatch.setenv("FEI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("FEI_CIFAR10_URL", raising=False)
    monkeypatch.setattr(cifar10, "URL", "unreachable://in-tests")
    for edition in mnist.EDITIONS.values():
        monkeypatch.setenv(edition.variable, "unreachable://in-tests")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path.partition("?")[0])
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        broken = len(self.server.requests) <= self.server.broken_transfers
        self.wfile.write(content[: len(content) // 2] if broken else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    """A loopback server of `files`, whose first `broken_transfers` stop halfway."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.broken_transfers = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
