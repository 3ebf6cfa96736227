"""Streams over RDMA: librdmacm's rsockets, called through ctypes."""

from __future__ import annotations

import _thread
import ctypes
import errno
import functools
import ipaddress
import math
import os
import resource
import select
import socket
import struct
import time
import weakref
from ctypes import byref, c_int, c_size_t, c_ssize_t, c_void_p
from typing import Any

DEVICES = "/dev/infiniband/rdma_cm"
BUFFER_BYTES = 2**20
LAST_WORDS_SECONDS = 1.0  # TCP's end may overtake data that is still on its way
POLL_NANOSECONDS = 250_000_000
F_SETFL = 4
BROKEN = select.POLLERR | select.POLLHUP | select.POLLNVAL

_libc = ctypes.CDLL(None, use_errno=True)


class _Poll(ctypes.Structure):
    _fields_ = (("fd", c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))


@functools.lru_cache(maxsize=None)
def _library() -> Any:
    library = ctypes.CDLL("librdmacm.so.1", use_errno=True)
    for function in library.rsend, library.rrecv:
        function.argtypes, function.restype = (c_int, c_void_p, c_size_t, c_int), c_ssize_t
    library.rpoll.argtypes = (c_void_p, ctypes.c_ulong, c_int)
    return library


def _is_local(host: str) -> bool:
    """Then the other end is on this node, or behind a tunnel that only carries TCP."""
    return ipaddress.ip_address(host).is_loopback


def usable(host: str) -> bool:
    """Whether it is worth trying from this address of ours."""
    if os.environ.get("HANDOFF_TRANSPORT") == "tcp" or _is_local(host):
        return False
    try:
        return os.access(DEVICES, os.R_OK | os.W_OK) and bool(_library())
    except (OSError, AttributeError):
        return False


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _poll(*awaited: tuple[int, int]) -> list[int]:
    """Waits a moment. A timer ends it: once rpoll's own timeout has run out, rdma-core 44 spins for ever."""
    timer = _checked(_libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC))
    try:
        _checked(_libc.timerfd_settime(timer, 0, struct.pack("4l", 0, 0, 0, POLL_NANOSECONDS), None))
        polls = (_Poll * (len(awaited) + 1))(*(_Poll(*each) for each in (*awaited, (timer, select.POLLIN))))
        if _library().rpoll(polls, len(polls), -1) < 0 and ctypes.get_errno() != errno.EINTR:
            _checked(-1)
        return [poll.revents for poll in polls[:-1]]
    finally:
        os.close(timer)


def _family(host: str) -> int:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _sockaddr(host: str, port: int) -> bytes:
    start, address = struct.pack("H", _family(host)) + struct.pack("!H", port), ipaddress.ip_address(host)
    return start + (bytes(4) + address.packed + bytes(4) if ":" in host else address.packed + bytes(8))


def _release(number: int, pid: int) -> None:
    """In a thread, because it waits for the other end. A forked child must leave it to its parent."""
    if os.getpid() == pid:
        _thread.start_new_thread(_library().rclose, (number,))


class _Handle:
    """Closed when the last thread lets go of it: librdmacm would free it under one that still waits."""

    def __init__(self, number: int) -> None:
        self.number = _checked(number)
        weakref.finalize(self, _release, number, os.getpid()).atexit = False
        _checked(_library().rfcntl(number, F_SETFL, os.O_NONBLOCK))


def _new(host: str) -> _Handle:
    handle = _Handle(_library().rsocket(_family(host), socket.SOCK_STREAM, 0))
    # Buffers are locked in memory, so under a limit they keep their small default.
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY:
        for option in socket.SO_SNDBUF, socket.SO_RCVBUF:
            _library().rsetsockopt(handle.number, socket.SOL_SOCKET, option, byref(c_int(BUFFER_BYTES)), 4)
    return handle


class RdmaSocket:
    """It lives no longer than its lifeline, a silent TCP connection to the same process. RDMA itself never
    tells an end that only listens that the other's node, or the link, is gone."""

    def __init__(self, handle: _Handle, lifeline: socket.socket, timeout: float | None) -> None:
        self._handle: _Handle | None = handle
        self._lifeline, self._timeout = lifeline, timeout
        self._dead_at = math.inf

    @classmethod
    def listen(cls, host: str, lifeline: socket.socket, timeout: float) -> tuple[RdmaSocket, int]:
        """Also returns its port."""
        library, handle, address = _library(), _new(host), _sockaddr(host, 0)
        _checked(library.rbind(handle.number, address, len(address)))
        _checked(library.rlisten(handle.number, 1))
        bound = ctypes.create_string_buffer(128)
        _checked(library.rgetsockname(handle.number, bound, byref(c_int(len(bound)))))
        return cls(handle, lifeline, timeout), struct.unpack_from("!H", bound.raw, 2)[0]

    def accept(self) -> RdmaSocket:
        handle = self._open()
        self._wait(select.POLLIN)
        accepted = _Handle(_library().raccept(handle.number, None, None))
        return RdmaSocket(accepted, self._lifeline, self._timeout)

    @classmethod
    def connect(cls, host: str, port: int, lifeline: socket.socket, timeout: float) -> RdmaSocket:
        library, handle, address = _library(), _new(host), _sockaddr(host, port)
        made = cls(handle, lifeline, timeout)
        if library.rconnect(handle.number, address, len(address)) and ctypes.get_errno() != errno.EINPROGRESS:
            _checked(-1)
        if made._wait(select.POLLOUT) & BROKEN:
            code = c_int()
            library.rgetsockopt(
                handle.number, socket.SOL_SOCKET, socket.SO_ERROR, byref(code), byref(c_int(4))
            )
            raise OSError(code.value, os.strerror(code.value or errno.ECONNREFUSED))
        return made

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def sendall(self, data: bytes | memoryview, flags: int = 0) -> None:
        if not len(data):
            return
        if isinstance(data, bytes) or data.readonly:
            held: Any = bytes(data)
            start, size = ctypes.cast(held, c_void_p).value or 0, len(held)
        else:
            held = ctypes.c_char.from_buffer(data)
            start, size = ctypes.addressof(held), data.nbytes
        sent = 0
        while sent < size:
            sent += self._transfer(_library().rsend, select.POLLOUT, start + sent, size - sent)

    def recv_into(self, view: memoryview, size: int, flags: int = 0) -> int:
        held = ctypes.c_char.from_buffer(view)
        return self._transfer(_library().rrecv, select.POLLIN, ctypes.addressof(held), min(size, view.nbytes))

    def close(self) -> None:
        """From any thread."""
        self._handle = None

    def _open(self) -> _Handle:
        handle = self._handle
        if handle is None:
            raise ConnectionAbortedError("the RDMA connection was closed")
        return handle

    def _transfer(self, function: Any, event: int, address: int, size: int) -> int:
        ready = 0
        while True:
            handle = self._open()
            count: int = function(handle.number, address, size, socket.MSG_DONTWAIT)
            if count > 0 or (count == 0 and event == select.POLLIN):
                return count
            if count and ctypes.get_errno() not in (errno.EAGAIN, errno.EINTR):
                _checked(count)
            if ready & BROKEN:
                raise ConnectionResetError("the RDMA connection failed")
            ready = self._wait(event)

    def _wait(self, event: int) -> int:
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while True:
            handle, lifeline = self._open(), self._lifeline.fileno()
            watched = [(lifeline, select.POLLIN)] if self._dead_at == math.inf and lifeline >= 0 else []
            ready, *stirred = _poll((handle.number, event), *watched)
            if ready:
                return ready
            now = time.monotonic()
            if any(stirred) or lifeline < 0:
                self._dead_at = min(self._dead_at, now + LAST_WORDS_SECONDS)
            if now > self._dead_at:
                raise ConnectionResetError("the other end left the RDMA connection")
            if now > deadline:
                raise TimeoutError("the RDMA connection timed out")
