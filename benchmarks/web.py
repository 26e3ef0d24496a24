"""A remote store on loopback: a web server that counts what it sends, and can be made slow."""

import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(SimpleHTTPRequestHandler):
    """It serves parts of files, and tags their content, as an object store does."""

    def do_HEAD(self):
        self._send_headers()

    def do_GET(self):
        if (path := self._send_headers()) is None:
            return
        with path.open("rb") as file:
            file.seek(self._span.start)
            content = file.read(len(self._span))
        self.server.sent.append((self.path, len(content), self.headers["Range"]))
        time.sleep(self.server.delay + len(content) / self.server.rate)
        self.wfile.write(content)

    def _send_headers(self):
        path, asked = Path(self.translate_path(self.path)), self.headers["Range"]
        status = self.server.failure(self.command, self.path)
        if status or not path.is_file():
            self.send_error(status or 404)
            return None
        self._span = range(path.stat().st_size)
        if asked:
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            self._span = self._span[first : last + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(self._span))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        return path

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, rate=float("inf"), delay=0.0, failure=lambda method, path: None):
    """Yields the folder's URL, and a list of each answer's path, size and range of bytes.

    `rate` is the bytes a second of each request, and `delay` the seconds before its first byte.
    `failure` gives the status with which to refuse a request, if any.
    """
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.sent, server.rate, server.delay = [], rate, delay
        server.failure = failure
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.sent
        finally:
            server.shutdown()
