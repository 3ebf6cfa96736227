"""TLS over RDMA, where OpenSSL has no descriptor to read and write by itself."""

from __future__ import annotations

import ssl
import threading

from moorage_handoff.rdma import RdmaSocket

BATCH = 2**18


class TlsStream:
    """One thread may send while another receives."""

    def __init__(self, stream: RdmaSocket, context: ssl.SSLContext, *, server: bool) -> None:
        self._stream, self._arrived = stream, memoryview(bytearray(BATCH))
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server)
        self._lock = threading.Lock()
        while not self._shake_hands():
            if not self._fetch():
                raise ConnectionResetError("the other end left during the TLS handshake")

    def settimeout(self, seconds: float | None) -> None:
        self._stream.settimeout(seconds)

    def sendall(self, data: bytes | memoryview, flags: int = 0) -> None:
        view = memoryview(data)
        while len(view):
            with self._lock:
                view = view[self._tls.write(view[:BATCH]) :]
                records = self._outgoing.read()
            self._stream.sendall(records)

    def recv_into(self, view: memoryview, size: int, flags: int = 0) -> int:
        while True:
            try:
                with self._lock:
                    return self._tls.read(size, view)  # type: ignore[return-value]
            except ssl.SSLWantReadError:
                if not self._fetch():
                    return 0

    def close(self) -> None:
        self._stream.close()

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._stream.sendall(self._outgoing.read())
        return True

    def _fetch(self) -> int:
        count = self._stream.recv_into(self._arrived, BATCH)
        with self._lock:
            return self._incoming.write(self._arrived[:count])
