"""The processes of the handoff's benchmark: a job, a checkpointing job, and the ends of a raw copy."""

import importlib
import json
import mmap
import os
import socket
import sys
import time
from pathlib import Path

from moorage_handoff import Handoff

STEP_SECONDS = 0.1
REGIONS = 10  # in which the changing part lies, in other places at each step


def _filled(megabytes: int) -> bytearray:
    return bytearray(os.urandom(2**20)) * megabytes


def _change(state: bytearray, share: float, step: int) -> None:
    """One byte a page is as much a change as all of them."""
    part = len(state) // REGIONS
    length = int(part * share)
    for region in range(REGIONS):
        start = region * part + step * 7 * length % (part - length + 1)
        count = len(range(start, start + length, mmap.PAGESIZE))
        state[start : start + length : mmap.PAGESIZE] = bytes([step % 251]) * count


def job(megabytes: int, share: float) -> None:
    state = _filled(megabytes)
    for step in Handoff(state=state).steps():
        time.sleep(STEP_SECONDS)
        _change(state, share, step)  # last, like an optimiser's step, so that no round can have carried it


def cuda_job(megabytes: int, share: float) -> None:
    torch = importlib.import_module("torch")
    state = torch.randn(REGIONS, megabytes * 2**18 // REGIONS, device="cuda")
    part = state.shape[1]
    length = int(part * share)
    for step in Handoff(state=state).steps():
        start = step * 7 * length % (part - length + 1)
        time.sleep(STEP_SECONDS)
        state[:, start : start + length] += 1


def save(megabytes: int) -> None:
    state = _filled(megabytes)
    print(time.monotonic(), flush=True)
    with open("checkpoint", "wb") as file:
        file.write(state)
        os.fsync(file.fileno())
    os._exit(0)


def load() -> None:
    state = Path("checkpoint").read_bytes()
    print(time.monotonic(), len(state))


def raw_receive(megabytes: int) -> None:
    state = memoryview(_filled(megabytes))
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        with server.accept()[0] as link:
            while True:
                left = state
                while left:
                    count = link.recv_into(left, len(left), socket.MSG_WAITALL)
                    if not count:
                        return
                    left = left[count:]
                link.sendall(b".")


def raw_send(megabytes: int, port: int) -> None:
    """The second copy is timed, so that TCP's window has grown."""
    state = _filled(megabytes)
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            started = time.monotonic()
            link.sendall(state)
            link.recv(1)
        print(time.monotonic() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(json.loads, sys.argv[2:]))
