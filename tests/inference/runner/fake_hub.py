"""A hub on loopback, with the routes and the JSON that huggingface.co was seen to have."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
PAGE = 3


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        path, _, query = unquote(self.path).removeprefix("/api/models").partition("?")
        _, owner, name, route, revision, *rest = path.split("/")
        files = hub.repositories.get(f"{owner}/{name}")
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif files is None or revision not in ("main", COMMIT):
            self.answer(404)
        elif route == "revision":
            self.answer(200, json.dumps({"sha": COMMIT}).encode())
        elif route == "tree":
            self.list_files(files, int(query.partition("cursor=")[2] or 0))
        elif hub.storage:
            # First within the hub, and then on to where the bytes are.
            self.answer(302, Location=hub.storage.url + path if query else f"{path}?moved")
        else:
            self.send_file("/".join(rest), files["/".join(rest)])

    def list_files(self, files, first):
        rows = [
            {
                "type": "file",
                "path": path,
                "size": len(data),
                "lfs": {"oid": hashlib.sha256(data).hexdigest()},
            }
            for path, data in files.items()
        ]
        following = f"{self.server.url}{self.path.partition('?')[0]}?recursive=true&cursor={first + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if first + PAGE < len(rows) else {}
        self.answer(200, json.dumps(rows[first : first + PAGE]).encode(), **link)

    def send_file(self, path, data):
        mishaps = self.server.mishaps.get(path)
        mishap = mishaps.pop(0) if mishaps else ""
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        body = (bytes(len(data)) if mishap == "spoil" else data)[first:]
        if mishap == "busy":
            self.answer(503)
            return
        self.answer(206 if first else 200, body[: len(body) // 2], length=len(body))
        if mishap == "stall":
            self.server.go_on.wait(60)
        if mishap != "cut":
            self.wfile.write(body[len(body) // 2 :])

    def answer(self, code, body=b"", length=None, **headers):
        self.send_response(code)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.mishaps, self.requests = {}, {}, []
        self.token, self.storage = "", None
        self.go_on = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Tests kill their clients in mid-download."""

    def downloads(self):
        return sorted(path.partition(f"{COMMIT}/")[2] for path, _ in self.requests if "/resolve/" in path)
