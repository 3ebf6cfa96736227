"""Runs CRIU. A dump or a restore goes through its RPC, which waits for an answer at each step."""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Sequence

from moorage_live.keeper.protobuf import decode, encode
from moorage_live.keeper.wire import Refused

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PLUGINS = ("/usr/lib/criu", "/usr/lib64/criu", "/usr/local/lib/criu", "/usr/lib/*-linux-gnu/criu")
REQUESTS, GO_ON = {"dump": 1, "restore": 2}, encode({1: [6], 3: [1]})


def output(*command: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        options: Any = {"stdin": subprocess.DEVNULL, "env": {"PATH": PATH}, "cwd": "/", "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout
    return None


@lru_cache
def find_plugins() -> list[Path]:
    """CRIU loads from only one folder, and builds of it differ on which."""
    return next(filter(None, (sorted(Path("/").glob(f"{each[1:]}/*_plugin.so")) for each in PLUGINS)), [])


def map_gpus(folder: Path, pairs: str) -> None:
    """CRIU's plugin has no way to be told that the GPUs are others, so the program that it calls is."""
    if not re.fullmatch(r"(GPU-[0-9a-f-]{36}[=,]?)+", pairs):
        raise Refused("moorage-live needs GPUs by their UUIDs.")
    more = f'case $* in *"--action restore"*) set -- "$@" --device-map {pairs} ;; esac'
    real, script = shutil.which("cuda-checkpoint", path=PATH), folder / "cuda-checkpoint"
    script.write_text(f'#!/bin/sh\n{more}\nexec {real} "$@"\n')
    script.chmod(0o700)


class Criu:
    def __init__(self, verb: str, images: Path, *options: str, pid: int = 0, fds: Sequence[int] = ()) -> None:
        self._log, self._waits = images / f"{verb}.log", False
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(0.1)
        self._images, talk = os.open(images, os.O_PATH), str(theirs.fileno())
        words = [verb, "-D", str(images), "--status-fd", talk, *["--tree", str(pid)] * bool(pid)]
        if verb in REQUESTS:
            words = ["swrk", talk]
            asked = encode({1: [self._images], 2: [pid], 12: [1]})  # the last is to be told of each step
            self._socket.send(encode({1: [REQUESTS[verb]], 2: [asked]}))
        words += ["--no-default-config", "--manage-cgroups=ignore", "-o", str(self._log), *options]
        words += [f"--libdir={plugin.parent}" for plugin in find_plugins()[:1]]
        with theirs, self._log.open("w") as log:
            streams: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            more: Any = {"env": {"PATH": f"{images.parent}:{PATH}"}, "pass_fds": [int(talk), *fds]}
            self._process = subprocess.Popen(["criu", *words], restore_signals=False, **streams, **more)

    def _next_message(self) -> bytes:
        """Empty when CRIU has ended. The processes that it was restoring may hold the socket even then."""
        waits, self._waits = self._waits, False
        with suppress(ConnectionError):
            if waits:
                self._socket.send(GO_ON)
            while True:
                over = self._process.poll() is not None
                with suppress(socket.timeout):
                    return self._socket.recv(2**16)
                if over:
                    break
        return b""

    def reach(self, step: bytes | None) -> int:
        """Lets it work until it waits at that step, and returns the pid that it names. None is its end."""
        for message in iter(self._next_message, b""):
            notice = decode(decode(message).get(5, [b""])[0])
            self._waits = bool(notice)
            if notice.get(1, [b""])[0] == step:
                return notice.get(2, [0])[0]
        if self._process.wait() or step is not None:
            errors = re.findall(r"Error \(.*?\): (.*)", self._log.read_text(errors="replace"))
            told = [error.rstrip(".") for error in errors if "TCP_" not in error][:2]
            raise Refused(f"CRIU's {self._log.stem} failed: {'; '.join(told) or 'it gave no reason'}.")
        return 0

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise Refused(f"CRIU's {self._log.stem} ended too soon.")

    def finish(self) -> None:
        try:
            self.reach(None)
        finally:
            self._socket.close()
            os.close(self._images)
