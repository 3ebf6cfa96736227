"""One connection whose ends have proved to each other that they know a secret."""

from __future__ import annotations

import copy
import hashlib
import hmac
import json
import os
import socket
import ssl
import struct
import tempfile
import threading
import zlib
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Iterator

from moorage_handoff import rdma
from moorage_handoff.errors import LinkError, warn
from moorage_handoff.tls import TlsStream

GREETING = b"moorage-handoff/1\n"
HANDSHAKE_SECONDS = 20
RDMA_SECONDS = 10
TRIAL_BYTES = 2**16  # many full packets, which a fabric with a wrong MTU would lose
MOST_STRANGERS = 64
NONCE = TAG = 16
HEADER = struct.Struct("!IQQ")  # block, offset, length
MESSAGE = 2**32 - 1  # in place of a block
CORRUPT = "The stream was corrupted on its way."


def tls_context(pem: str | None, *, server: bool) -> ssl.SSLContext | None:
    if not pem:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name)
        context.load_verify_locations(file.name)
    return context


def shut(sock: socket.socket) -> None:
    """Wakes the threads that wait on it. SSLSocket's own method would drop the encryption under them."""
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


@contextmanager
def _as_link_error() -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        corrupt = "BAD_RECORD_MAC" in str(error)
        raise LinkError(CORRUPT if corrupt else f"The link broke: {error}.") from error
    except OSError as error:
        raise LinkError(f"The link broke: {error}.") from error


class Channel:
    """Frames are numbered and signed, so none can be dropped, replayed or forged. A message's signature
    covers all of it. That of bulk data covers its CRC, or nothing where TLS already does better."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket: socket.socket | rdma.RdmaSocket | TlsStream = sock
        self._tcp = sock
        self._encrypted = isinstance(sock, ssl.SSLSocket)
        self._secret, self._server = b"", False
        self._sending_key = self._receiving_key = b""
        self._sent = self._received = 0
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6)):
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    @classmethod
    def connect(cls, host: str, port: int, secret: bytes, tls: ssl.SSLContext | None = None) -> Channel:
        sock = None
        try:
            sock = socket.create_connection((host, port), HANDSHAKE_SECONDS)
            if tls:
                sock = tls.wrap_socket(sock)
            channel = cls(sock)
            channel.shake_hands(secret, server=False)
        except (OSError, LinkError) as error:
            if sock:
                sock.close()
            raise LinkError(f"Could not connect and authenticate to {host} port {port}: {error}") from error
        return channel

    def shake_hands(self, secret: bytes, *, server: bool) -> None:
        self._secret, self._server = secret, server
        self._sent = self._received = 0
        ours = GREETING + os.urandom(NONCE)
        self._write(ours)
        theirs = self._read(len(ours))
        if not theirs.startswith(GREETING):
            raise LinkError("The other end doesn't speak this version of the handoff.")
        nonces = ours + theirs if server else theirs + ours
        keys = [hmac.digest(secret, role + nonces, "sha256") for role in (b"server", b"client")]
        self._sending_key, self._receiving_key = keys if server else keys[::-1]
        self._write(self._sign(b"proof"))
        self._verify(b"proof", "The other end doesn't know the secret.")
        self.socket.settimeout(None)

    @property
    def transport(self) -> str:
        return "tcp" if self.socket is self._tcp else "rdma"

    def prefer_rdma(self) -> None:
        """Goes on over RDMA if that works, and else as before. Both ends call it at the same point."""
        with _as_link_error():
            here, there = _host(self._tcp.getsockname()), _host(self._tcp.getpeername())
        self.send({"rdma": (usable := rdma.usable(here))})
        if not (self.receive().get("rdma") and usable):
            return
        stream, why = None, "it failed at the other end"
        try:
            stream = self._try_out(self._accept_rdma(here) if self._server else self._connect_rdma(there))
        except (OSError, LinkError) as error:
            why = str(error).rstrip(".")
        if self._agree(bool(stream)) and stream:
            stream.settimeout(self._tcp.gettimeout())
            self.socket = stream
        else:
            warn(f"RDMA between {here} and {there} doesn't work, so TCP is used: {why}.")

    def _accept_rdma(self, host: str) -> rdma.RdmaSocket:
        port = None
        try:
            listener, port = rdma.RdmaSocket.listen(host, self._tcp, RDMA_SECONDS)
        finally:
            self.send({"port": port})
        return listener.accept()

    def _connect_rdma(self, host: str) -> rdma.RdmaSocket:
        if not (port := self.receive()["port"]):
            raise LinkError("the other end can't listen")
        return rdma.RdmaSocket.connect(host, port, self._tcp, RDMA_SECONDS)

    def _try_out(self, plain: rdma.RdmaSocket) -> rdma.RdmaSocket | TlsStream:
        """Anyone may have connected, so it is secured as the TCP connection was."""
        trial, tcp = copy.copy(self), self._tcp
        stream = (
            TlsStream(plain, tcp.context, server=self._server) if isinstance(tcp, ssl.SSLSocket) else plain
        )
        trial.socket = stream
        trial.shake_hands(self._secret, server=self._server)
        stream.settimeout(RDMA_SECONDS)
        trial.receive() if self._server else trial.send(" " * TRIAL_BYTES)
        return stream

    def _agree(self, works: bool) -> bool:
        """A word over TCP ends the other's wait for RDMA, so a content client lets the server speak first."""
        if works and not self._server:
            theirs = self.receive()
            self.send({"works": works})
        else:
            self.send({"works": works})
            theirs = self.receive()
        return works and bool(theirs["works"])

    def send(self, message: Any) -> None:
        body = json.dumps(message, separators=(",", ":")).encode()
        header = HEADER.pack(MESSAGE, 0, len(body))
        self._write(header + self._sign(header) + body + self._sign(body))

    def receive(self) -> Any:
        block, _, length = self.receive_header()
        if block != MESSAGE:
            raise LinkError(CORRUPT)
        return self.receive_message(length)

    def receive_message(self, length: int) -> Any:
        body = self._read(length)
        self._verify(body)
        return json.loads(body)

    def send_data(self, block: int, offset: int, data: memoryview) -> None:
        header = HEADER.pack(block, offset, len(data))
        self._write(header + self._sign(header), more=True)
        self._write(data, more=True)
        self._write(self._sign(self._checksum(data)))

    def receive_header(self) -> tuple[int, int, int]:
        header = self._read(HEADER.size)
        self._verify(header)
        return HEADER.unpack(header)

    def receive_data(self, into: memoryview) -> None:
        self._fill(into)
        self._verify(self._checksum(into))

    def shut(self) -> None:
        shut(self._tcp)
        if self.socket is not self._tcp:
            self.socket.close()

    def close(self) -> None:
        self.shut()  # a forked child may hold it too
        self._tcp.close()

    def _checksum(self, data: memoryview) -> bytes:
        return b"" if self._encrypted else struct.pack("!I", zlib.crc32(data))

    def _sign(self, data: bytes) -> bytes:
        self._sent += 1
        return _tag(self._sending_key, self._sent, data)

    def _verify(self, data: bytes, otherwise: str = CORRUPT) -> None:
        self._received += 1
        if not hmac.compare_digest(self._read(TAG), _tag(self._receiving_key, self._received, data)):
            raise LinkError(otherwise)

    def _write(self, data: bytes | memoryview, *, more: bool = False) -> None:
        flags = getattr(socket, "MSG_NOSIGNAL", 0) | (getattr(socket, "MSG_MORE", 0) if more else 0)
        with _as_link_error():
            self.socket.sendall(data, 0 if self._encrypted else flags)

    def _read(self, size: int) -> bytes:
        data = bytearray(size)
        self._fill(memoryview(data))
        return bytes(data)

    def _fill(self, view: memoryview) -> None:
        receive, flags = self.socket.recv_into, 0 if self._encrypted else socket.MSG_WAITALL
        with _as_link_error():
            while size := len(view):
                count = receive(view, size, flags)
                if not count:
                    raise LinkError("The link was closed.")
                view = view[count:]


def _host(address: tuple[str, int]) -> str:
    """Without IPv6's zone, and as IPv4 if that is what it stands for."""
    host = address[0].partition("%")[0]
    return host.rpartition(":")[2] if "." in host else host


def _tag(key: bytes, number: int, data: bytes) -> bytes:
    return hashlib.blake2b(data, key=key, salt=struct.pack("!Q", number), digest_size=TAG).digest()


class Door:
    """Listens, and lets in only those who know the secret. A stranger neither delays them nor is noticed."""

    def __init__(self, host: str, secret: bytes, tls: ssl.SSLContext | None = None) -> None:
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=1024, dualstack_ipv6=both)
        self.port: int = self._listener.getsockname()[1]
        self._secret, self._tls = secret, tls
        self._knocking: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        self._admitted: SimpleQueue[tuple[Channel, Any] | None] = SimpleQueue()
        threading.Thread(target=self._accept, daemon=True).start()

    def next(self, timeout: float | None = None) -> tuple[Channel, Any]:
        """A connection and its first message. Raises queue.Empty after the timeout."""
        admitted = self._admitted.get(timeout=timeout)
        if admitted is None:
            raise LinkError("The link was closed.")
        return admitted

    def close(self) -> None:
        shut(self._listener)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                with suppress(ConnectionError):
                    sock = self._listener.accept()[0]
                    threading.Thread(target=self._admit, args=(sock,), daemon=True).start()
        self._admitted.put(None)

    def _admit(self, sock: socket.socket) -> None:
        try:
            sock.settimeout(HANDSHAKE_SECONDS)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            with self._knocks(sock):
                if isinstance(sock, ssl.SSLSocket):
                    sock.do_handshake()
                channel = Channel(sock)
                channel.shake_hands(self._secret, server=True)
            self._admitted.put((channel, channel.receive()))
        except (OSError, LinkError):
            sock.close()

    @contextmanager
    def _knocks(self, sock: socket.socket) -> Iterator[None]:
        with self._lock:
            self._knocking[sock] = None
            for oldest in list(self._knocking)[:-MOST_STRANGERS]:
                shut(oldest)
        try:
            yield
        finally:
            with self._lock:
                del self._knocking[sock]
