"""HTTP to one BMC and to nowhere else, with a deadline on every byte.

sushy's own connector won't do: it sends a POST again after a time-out, which could reset a machine twice,
follows links and redirects to any host, and reads a body of any size for as long as it drips.
"""

import hashlib
import http.client
import io
import json
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from federation.hardware.access import PORTS, Access
from federation.hardware.bmc import BmcError, Declined, Unsure
from federation.hardware.redfish.documents import Document

MOST_BYTES = 4 * 2**20
HEADERS = {"Accept": "application/json", "OData-Version": "4.0", "User-Agent": "Moorage"}
BROKEN = (OSError, http.client.HTTPException, ValueError)


class Unusable(Declined):
    """One resource can't be read, though the BMC answers."""


@dataclass(frozen=True, slots=True)
class Reply:
    """Named as in `requests`, for sushy."""

    status_code: int
    headers: Message = field(repr=False)
    content: bytes = field(repr=False)

    def json(self) -> Document:
        """Empty unless it is a JSON object."""
        try:
            document = json.loads(self.content.decode("utf-8-sig", "replace"), strict=False)
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}


class _Timed(io.RawIOBase):
    """A socket for http.client, whose own time-out starts again with each byte that arrives."""

    def __init__(self, raw: socket.socket) -> None:
        self.raw, self.deadline = raw, 0.0

    def _wind(self) -> None:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.raw.settimeout(left)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._wind()
        return self.raw.recv_into(buffer)

    def sendall(self, data: bytes) -> None:
        self._wind()
        self.raw.sendall(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def close(self) -> None:
        """The wire closes the socket, which outlives each reply."""


@lru_cache(maxsize=64)
def _context(verify: bool, ca_file: str, hour: int) -> ssl.SSLContext:
    """Kept for an hour, because loading the authorities costs more than a poll."""
    if verify:
        try:
            return ssl.create_default_context(cafile=ca_file or None)
        except OSError:
            raise Declined(f"The authorities in {ca_file} can't be read.") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class Wire:
    """One connection, for one thread. It is good for `seconds` in all."""

    def __init__(self, access: Access, seconds: float) -> None:
        self._access, self._seconds = access, seconds
        self.deadline = time.monotonic() + seconds
        self._socket: _Timed | None = None

    def path_of(self, link: str) -> str:
        address = self._access.address
        try:
            parts = urlsplit(urljoin("/redfish/v1/", link))
            scheme = parts.scheme or address.scheme
            there = (scheme, parts.hostname, parts.port or PORTS.get(scheme))
        except ValueError:
            raise Unusable("The BMC gave a link that is no URL.") from None
        if (parts.netloc or parts.scheme) and there != (address.scheme, address.host, address.port):
            raise Unusable("The BMC points to another host, which is not followed.")
        path = "/" + parts.path.lstrip("/") + f"?{parts.query}" * bool(parts.query)
        return quote(path, safe="/?&=$%:@!*'(),;+", errors="replace")

    def _secure(self, raw: socket.socket) -> socket.socket:
        access = self._access
        verify = access.verify and not access.fingerprint
        context = _context(verify, access.login.ca_file, int(time.time() // 3600))
        try:
            secure = context.wrap_socket(raw, server_hostname=access.address.host)
        except ssl.SSLCertVerificationError as error:
            raise Declined(
                f"The BMC's certificate isn't trusted: {error.verify_message}. "
                "Pin its SHA-256, or name its authority."
            ) from None
        shown = hashlib.sha256(secure.getpeercert(binary_form=True) or b"").hexdigest()
        if access.fingerprint and shown != access.fingerprint:
            secure.close()
            raise Declined(f"The BMC's certificate isn't the pinned one: its SHA-256 is {shown}.")
        return secure

    def _connect(self, deadline: float) -> _Timed:
        address, failure = self._access.address, OSError()
        hosts = self._access.resolve()
        for tried, host in enumerate(hosts):
            try:
                share = max(0.001, deadline - time.monotonic()) / (len(hosts) - tried)
                raw = socket.create_connection((host, address.port), share)
            except OSError as error:
                failure = error
                continue
            try:
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                raw.settimeout(max(0.001, deadline - time.monotonic()))
                return _Timed(self._secure(raw) if address.scheme == "https" else raw)
            except BaseException:
                raw.close()
                raise
        raise failure

    def _why(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            if time.monotonic() >= self.deadline:
                return f"The BMC took more than {self._seconds:g} s in all."
            return f"The BMC didn't answer in {self._access.timeout:g} s."
        if isinstance(error, OSError):
            return f"The BMC can't be reached: {error.strerror or 'it hung up'}."
        return "The BMC's answer is cut short, or isn't HTTP."

    @contextmanager
    def _exchange(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[http.client.HTTPResponse]:
        deadline, sent = min(self.deadline, time.monotonic() + self._access.timeout), False
        try:
            self._socket = self._socket or self._connect(deadline)
            self._socket.deadline = deadline
            connection = http.client.HTTPConnection(self._access.address.host, self._access.address.port)
            connection.sock, connection.default_port = self._socket, PORTS[self._access.address.scheme]
            sent = True
            connection.request(method, path, body, {**HEADERS, **headers})
            response = connection.getresponse()
            yield response
            if response.will_close or not response.isclosed():
                self.close()
        except BROKEN as error:
            self.close()
            raise (Unsure if sent and method != "GET" else BmcError)(self._why(error)) from error

    def send(self, method: str, link: str, headers: Mapping[str, str], data: object = None) -> Reply:
        path, body = self.path_of(link), None if data is None else json.dumps(data).encode()
        if body is not None:
            headers = {**headers, "Content-Type": "application/json"}
        if method != "GET":
            self.close()  # on a kept connection that had been dropped, nobody could tell if it arrived
        kept = self._socket is not None
        try:
            with self._exchange(method, path, headers, body) as response:
                content = response.read(MOST_BYTES + 1)
                if response.length and len(content) <= MOST_BYTES:
                    raise http.client.IncompleteRead(b"")
        except BmcError as error:
            if kept and isinstance(error.__cause__, ConnectionError | ssl.SSLError):
                return self.send(method, link, headers)
            error.__cause__, error.__suppress_context__ = None, True  # which may quote a header
            raise
        if len(content) > MOST_BYTES and method == "GET":
            raise Unusable(f"The BMC's answer is larger than {MOST_BYTES // 2**20} MiB.")
        return Reply(response.status, response.headers, content)

    def lines(self, link: str, headers: Mapping[str, str]) -> Iterator[bytes]:
        """Of a stream of events, until the wire's time is up."""
        accept = {**headers, "Accept": "text/event-stream"}
        with self._exchange("GET", self.path_of(link), accept, None) as response:
            if response.status != 200 or response.headers.get_content_type() != "text/event-stream":
                raise Unusable("The BMC sends no events.")
            if timed := self._socket:
                timed.deadline = self.deadline
            while line := response.readline(2**16):
                yield line

    def interrupt(self) -> None:
        """From another thread."""
        self.deadline = 0
        if timed := self._socket:
            with suppress(OSError):
                socket.socket.shutdown(timed.raw, socket.SHUT_RDWR)

    def close(self) -> None:
        if timed := self._socket:
            self._socket = None
            timed.raw.close()
