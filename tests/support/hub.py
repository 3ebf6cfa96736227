"""A hub on loopback that has only listings and the small files that sizing reads."""

import json
import struct
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def gguf_head(**figures):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    pairs = [text("general.architecture") + struct.pack("<I", 8) + text("llama")]
    pairs += [text(f"llama.{name}") + struct.pack("<II", 4, value) for name, value in figures.items()]
    cut_short = text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 50_000) + text("a")
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(pairs) + 1) + b"".join(pairs) + cut_short


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answers)
        self.files, self.tokens, self.down = {}, [], False

    def add(self, repository, sizes, **contents):
        listing = {"siblings": [{"rfilename": name, "size": size} for name, size in sizes.items()]}
        self.files[f"/api/models/{repository}/revision/main?blobs=true"] = json.dumps(listing).encode()
        for name, content in contents.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.files[f"/{repository}/resolve/main/{name}"] = data


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        data = self.server.files.get(self.path)
        self.send_response(503 if self.server.down else 200 if data else 401)
        self.end_headers()
        self.wfile.write(data or b"")

    def log_message(self, *_):
        pass


@contextmanager
def running_hub(monkeypatch):
    with Hub() as hub:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        yield hub
        hub.shutdown()
