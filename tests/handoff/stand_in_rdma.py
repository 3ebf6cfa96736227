"""Stands in for librdmacm. Its rsockets copy the C library's sockets call for call, so those do the work."""

import ctypes
import errno
import os
import signal
from types import SimpleNamespace

from moorage_handoff import channel, rdma

CALLS = "socket bind listen accept connect send recv poll fcntl close setsockopt getsockopt getsockname"
MEGABYTE = 2**20


def install(fault):
    """What is sent goes into the file rdma-NAME too."""
    libc = ctypes.CDLL(None, use_errno=True)
    for function in libc.send, libc.recv:
        function.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        function.restype = ctypes.c_ssize_t
    library = SimpleNamespace(**{f"r{name}": getattr(libc, name) for name in CALLS.split()})
    record = os.open(f"rdma-{os.environ['NAME']}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    sockets, spoiled = [], []

    def refuse(*_):
        ctypes.set_errno(errno.ENODEV)
        return -1

    def one_socket_only(*arguments):
        sockets.append(arguments)
        return libc.socket(*arguments) if len(sockets) == 1 else refuse()

    def send(number, address, size, flags):
        data = ctypes.string_at(address, size)
        if fault == "loses-large" and size > 4096:
            return size
        if fault == "garbles" or (fault == "flips" and is_under_way() and not spoiled):
            spoiled.append(True)
            data = data[:-1] + bytes([data[-1] ^ 1])
        if fault == "dies" and is_under_way():
            os.kill(os.getpid(), signal.SIGKILL)
        count = libc.send(number, data, size, flags)
        os.write(record, data[: max(count, 0)])
        return count

    def is_under_way():
        return os.fstat(record).st_size > MEGABYTE

    library.rsend = send
    if fault == "once":
        library.rsocket = one_socket_only
    elif hasattr(library, fault):
        setattr(library, fault, refuse)
    channel.RDMA_SECONDS = 1 if fault == "loses-large" else 60
    rdma._library, rdma.DEVICES, rdma._is_local = lambda: library, os.devnull, lambda host: False
