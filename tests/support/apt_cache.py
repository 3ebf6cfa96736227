"""An HTTP proxy for apt in hosts that have no route out. It reaches one mirror, and keeps its packages."""

import tempfile
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit


@contextmanager
def apt_cache(mirror, folder):
    """Yields a function that starts listening. Fetches stay in the network namespace that this began in."""
    folder.mkdir(parents=True, exist_ok=True)

    def fetch(url):
        kept = folder / url.rpartition("/")[2]
        if url.endswith(".deb") and kept.exists():
            return 200, kept.read_bytes()
        try:
            with urllib.request.urlopen(url, timeout=120) as reply:
                body = reply.read()
        except urllib.error.HTTPError as error:
            return error.code, b""
        if url.endswith(".deb"):
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(body)
            Path(draft.name).replace(kept)
        return 200, body

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            allowed = urlsplit(self.path)[:2] == ("http", mirror)
            status, body = outside.submit(fetch, self.path).result() if allowed else (403, b"")
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def listen(address, port):
        server = stack.enter_context(ThreadingHTTPServer((address, port), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)

    with ThreadPoolExecutor(1) as outside, ExitStack() as stack:
        outside.submit(int).result()  # starts its thread now, before the caller moves
        yield listen
