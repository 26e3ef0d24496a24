"""A remote store on loopback: a web server that counts what it sends, and can be made slow."""

import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if (file := self.send_head()) is None:
            return
        with file:
            content = file.read()
        if span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            content = content[first : last + 1]
        self.server.sent.append((self.path, len(content), bool(span)))
        time.sleep(self.server.delay + len(content) / self.server.rate)
        self.wfile.write(content)

    def send_header(self, name, value):
        if not (name == "Content-Length" and self.headers["Range"]):  # closing ends such an answer
            super().send_header(name, value)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, rate=float("inf"), delay=0.0):
    """Yields the folder's URL, and a list of each answer's path, size, and whether it was a part.

    `rate` is the bytes a second of each request, and `delay` the seconds before its first byte.
    """
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.sent, server.rate, server.delay = [], rate, delay
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.sent
        finally:
            server.shutdown()
