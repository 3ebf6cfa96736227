"""Serving each BMC its disc, at an address that only it is told."""

import re
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Self

from federation.hardware.access import Address
from federation.provisioning.metal.discs import Disc
from federation.provisioning.metal.settings import InstallError, Settings

CHUNK = 2**20


def _span(header: str, size: int) -> range | None:
    """BMCs mount the image, and read it a piece at a time. None is for all of it."""
    if not (found := re.fullmatch(r"bytes=(?!-$)(\d{0,18})-(\d{0,18})", header.strip(), re.ASCII)):
        return None
    if not found[1]:
        return range(max(0, size - int(found[2])), size)
    return range(int(found[1]), min(size, int(found[2] or size) + 1))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 600
    server: "Media"

    def log_message(self, *words: object) -> None:
        """A path is a secret."""

    def handle(self) -> None:
        with suppress(OSError):  # a BMC hangs up once it has read enough
            super().handle()

    def do_GET(self) -> None:
        if not (disc := self.server.discs.get(self.path)):
            return self.send_error(404)
        asked = _span(self.headers.get("Range", ""), size := disc.size)
        span = range(size) if asked is None else asked
        self.send_response(200 if asked is None else 206 if span else 416)
        if asked is not None:
            self.send_header(
                "Content-Range", f"bytes {span[0]}-{span[-1]}/{size}" if span else f"bytes */{size}"
            )
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(span)))
        self.end_headers()
        for start in span[::CHUNK] if self.command == "GET" else ():
            self.server.fetched.add(self.path)
            self.wfile.write(disc.read(start, min(CHUNK, span.stop - start)))
        return None

    do_HEAD = do_GET


def _facing(bmc: str) -> str:
    """This host's address on the way to a BMC. Nothing is sent."""
    address = Address.parse(bmc)
    family, kind, _, _, there = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(there)
        return str(probe.getsockname()[0])


class Media(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, settings: Settings, bmc: str) -> None:
        self.discs: dict[str, Disc] = {}
        self.fetched: set[str] = set()
        self._tls: ssl.SSLContext | None = None
        try:
            if settings.media_certificate:
                self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                self._tls.load_cert_chain(settings.media_certificate)
        except OSError:
            raise InstallError(f"{settings.media_certificate} must hold a certificate and its key.") from None
        try:
            host = settings.media_host or _facing(bmc)
            self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
            super().__init__((host, settings.media_port), _Handler)
        except OSError as error:
            advice = "Give --media-host and --media-port, at which the BMCs reach this host"
            raise InstallError(f"The images can't be served: {error.strerror}. {advice}.") from None
        name = f"[{host}]" if ":" in host else host
        self.origin = f"{'https' if self._tls else 'http'}://{name}:{self.server_address[1]}"

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's would wait for a reverse look-up

    def get_request(self) -> tuple[socket.socket, object]:
        connection, peer = super().get_request()
        if self._tls:  # the handshake is left to the connection's own thread
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, peer

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.discs.clear()
        self.shutdown()
        self.server_close()
