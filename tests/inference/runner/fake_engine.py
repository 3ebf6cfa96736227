"""Stands in for llama-server, vllm or a service. It notes how it was started, and does as $FAKE says."""

import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

FAKE = os.environ.get("FAKE", "")


def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/flood":
            self.flood()
        elif self.path == "/think":
            Path("thinking").touch()
            self.connection.recv(1)
            Path("stopped-thinking").touch()
        elif self.path == "/crash":
            print("torch.OutOfMemoryError while answering 'a private prompt'", flush=True)
            os._exit(4)
        elif self.path == "/slow":
            self.answer(200, b"begin", more=3)
            while not Path("go-on").exists():
                time.sleep(0.02)
            self.wfile.write(b"end")
        else:
            self.answer(503 if Path("unwell").exists() else 200, self.headers["Authorization"].encode())

    def do_POST(self):
        self.answer(200, self.rfile.read(int(self.headers["Content-Length"])))

    def flood(self):
        """Notes how much it could write before it was made to wait."""
        self.connection.settimeout(0.5)
        sent = 0
        try:
            while sent < 500_000_000:
                sent += self.connection.send(b"x" * 65536)
        except TimeoutError:
            self.close_connection = True
        Path("flooded").write_text(str(sent))

    def answer(self, code, body, more=0):
        self.wfile.write(b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%s" % (code, len(body) + more, body))

    def log_message(self, *arguments):
        pass


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024
    address_family = socket.AF_UNIX if option("--uds") else socket.AF_INET


def main():
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN if "stubborn" in FAKE else lambda *_: os._exit(0))
    port = int(option("--port") or os.environ.get("PORT") or 0)
    pids = [os.getpid()]
    if "daemon" in FAKE:
        detach = "env -i setsid /bin/sleep 600 >/dev/null 2>&1 & echo $!"
        pids.append(int(subprocess.check_output(detach, shell=True)))
    with open("starts", "a") as starts:
        print(
            json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "pids": pids, "port": port}),
            file=starts,
        )
    if "crash" in FAKE:
        print(
            "loading\n\x1b[31merror loading model: no such tensor\x1b[0m\nexiting due to model loading error"
        )
        sys.exit(3)
    while Path("hold").exists() and len(Path("starts").read_text().splitlines()) == 1:
        print("still loading", flush=True)
        time.sleep(0.1)
    Server(option("--uds") or ("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main()
