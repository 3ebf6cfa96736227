"""Asks many nodes at once. It is a process of its own, so that nothing a node does outlasts its time.

It may run on a login host, so it needs only the standard library of Python 3.7.
"""

import base64
import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from typing import Any, Callable, Iterator

COMMAND = (
    "sh -c 'if command -v nvidia-smi >/dev/null; then nvidia-smi -L; exec nvidia-smi -q -x; fi; "
    "PATH=$PATH:/opt/rocm/bin; exec rocm-smi --showuse --showmeminfo vram --showpower --showtemp "
    "--showuniqueid --showproductname --json'"
)
AT_ONCE = 128
MOST_BYTES = 4 << 20
MOST_PACKED_BYTES = 256 << 10
running: "set[int]" = set()  # each ssh


class Failed(Exception):
    pass


@contextlib.contextmanager
def within(seconds: float, stop: Callable[[], object]) -> Iterator[None]:
    """A socket's own time-out starts again with each byte."""

    def end() -> None:
        with contextlib.suppress(OSError):
            stop()

    began, timer = time.monotonic(), threading.Timer(seconds, end)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        end()
        if time.monotonic() - began >= seconds:
            raise Failed(f"gave no answer in {seconds:g} s")


def over_http(scheme: str, host: str, port: int, path: str, seconds: float) -> bytes:
    kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(kind(host, port, timeout=seconds)) as connection:
        connection.connect()
        line = connection.sock
        with within(seconds, lambda: line.shutdown(socket.SHUT_RDWR)):
            connection.request("GET", path, headers={"Accept": "text/plain, */*"})
            response = connection.getresponse()
            if response.status != 200:
                note = ", and redirects aren't followed" * (300 <= response.status < 400)
                raise Failed(f"answered {response.status}{note}")
            body = response.read(MOST_BYTES + 1)
            if response.length and len(body) <= MOST_BYTES:
                raise Failed("cut its answer short")
            return body


def over_ssh(host: str, port: int, seconds: float) -> bytes:
    options = ["-nT", "-oBatchMode=yes", "-oLogLevel=ERROR", *(["-p", str(port)] if port else [])]
    # The far end keeps the time too: nvidia-smi hangs on a card that has failed.
    argv = ["ssh", *options, "--", host, f"timeout -k 1 {seconds:g} {COMMAND}"]
    ssh = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    assert ssh.stdout
    assert ssh.stderr
    running.add(ssh.pid)

    def stop() -> None:
        if ssh.returncode is None:
            os.killpg(ssh.pid, signal.SIGKILL)

    with ssh, within(seconds, stop):
        try:
            body = ssh.stdout.read(MOST_BYTES + 1)
            # With a card lost, nvidia-smi fails and still describes the rest.
            if len(body) < 1000 and ssh.wait():
                words = (ssh.stderr.read(2000) or body).decode(errors="replace").split()
                raise Failed("could not be read: " + " ".join(words)[-200:])
            return body
        finally:
            running.discard(ssh.pid)


def ask(target: Any, seconds: float) -> "dict[str, str]":
    scheme, host, port, path = target
    try:
        body = (
            over_ssh(host, port, seconds) if scheme == "ssh" else over_http(scheme, host, port, path, seconds)
        )
    except Failed as error:
        return {"error": str(error)}
    except socket.timeout:
        return {"error": f"gave no answer in {seconds:g} s"}
    except OSError as error:
        return {"error": f"could not be reached: {error.strerror or type(error).__name__}"}
    except (http.client.HTTPException, ValueError):
        return {"error": "did not answer in HTTP"}
    packed = zlib.compress(body, 1)
    if len(body) > MOST_BYTES or len(packed) > MOST_PACKED_BYTES:
        return {"error": "sent too much"}
    return {"body": base64.b64encode(packed).decode()}


def main() -> None:
    request = json.load(sys.stdin)
    waiting, answers = list(request["targets"].items()), {}

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                name, target = waiting.pop()
                answers[name] = ask(target, request["each"])

    deadline = time.monotonic() + request["all"]
    threads = [threading.Thread(target=work, daemon=True) for _ in waiting[:AT_ONCE]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    waiting.clear()
    print(json.dumps(dict(answers)), flush=True)
    for pid in list(running):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
