"""A server on this machine that can be told to cut transfers, to stall and to fail."""

import http.server
import threading
from contextlib import contextmanager


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`. Each request of `server.faulty_method` takes one of `server.faults`.

    A fault is a status, "silent" (no answer), "cut" or "stall" (both after half of the body).
    """

    def answer(self):
        """The status, the headers and the body."""
        content = self.server.files.get(self.path.partition("?")[0])
        return (404, {}, b"") if content is None else (200, {}, content)

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        status, headers, body = self.answer()
        is_faulty = server.faults and self.command == server.faulty_method
        fault = server.faults.pop(0) if is_faulty else None
        if isinstance(fault, int):
            status, headers, body = fault, {}, b""
        if fault != "silent":
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault in ("silent", "stall"):
            server.closing.wait()

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(handler=Handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.files, server.requests, server.faults, server.faulty_method = {}, [], [], "GET"
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.closing = threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
