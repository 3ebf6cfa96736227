"""A web server on loopback that stands for nodes' exporters. Its samples follow a recording of DCGM's."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def dcgm(utilisations, watts=300, labels=""):
    """A GPU whose utilisation is None reports DCGM's blank."""
    lines = []
    for index, busy in enumerate(utilisations):
        figures = {"GPU_UTIL": 2147483634 if busy is None else busy, "POWER_USAGE": watts}
        figures |= {"GPU_TEMP": 40 + index, "FB_USED": 1024 * (index + 1), "FB_FREE": 1000, "XID_ERRORS": 0}
        names = f'gpu="{index}",UUID="GPU-{index}",device="nvidia{index}",modelName="NVIDIA H100"{labels}'
        lines += [f"DCGM_FI_DEV_{metric}{{{names}}} {value}\n" for metric, value in figures.items()]
    return "".join(lines)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        answer = self.server.answers[self.path]
        with suppress(OSError):
            if callable(answer):
                answer(self)
            else:
                self.reply(200, answer.encode())

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Exporter(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers, self.asked, self.closing = {}, [], threading.Event()

    def serve(self, name, answer):
        """Text, or a function of the request's handler. Returns its URL."""
        self.answers[f"/{name}"] = answer
        return f"http://127.0.0.1:{self.server_port}/{name}"


@contextmanager
def running_exporter():
    with Exporter() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
