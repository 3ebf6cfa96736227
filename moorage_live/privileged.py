#!/usr/bin/python3 -IS
"""All of a live move that needs root. It is installed by itself, as /usr/local/sbin/moorage-live.

    moorage-live probe    print what this node can do
    moorage-live run      keep one program, as told through the socket that is standard input

The keeper is process 1 of a new PID namespace. It starts the program there, as its caller, and runs CRIU
there too. It takes no process id, so it can't be pointed at anything else. Images stay in a tmpfs that
only root can enter, and only another keeper's, made for the same user, are restored.
"""

from __future__ import annotations

import array
import bisect
import ctypes
import fcntl
import hashlib
import hmac
import json
import os
import re
import resource
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Callable, Iterator, Sequence, Tuple

VERSION = 1  # of what the supervisor and the keeper say to each other
KEY = Path("/etc/moorage/live.key")
HOME = Path("/run/moorage-live")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PLUGINS = ("/usr/lib/criu", "/usr/lib64/criu", "/usr/local/lib/criu", "/usr/lib/*-linux-gnu/criu")
# Ids wrap round to this one. The program stays above it, so that CRIU's own never collide with its.
FIRST_PID = 300
LAST_PID = Path("/proc/sys/kernel/ns_last_pid")
PIECE = 2**20
PAGE = resource.getpagesize()
PASSED_ON = tuple(
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "URG", "XCPU")
)
INSTRUCTIONS = re.compile(
    r"sse|ssse|pni|avx|amx|fma|f16c|bmi|v?aes|sha_|v?pclmul|gfni|popcnt|abm|adx|movbe|movdir|rdrand|rdseed"
    r"|rdtscp|rdpid|xsave|rtm$|cx16|fsgsbase|serialize|waitpkg|clwb|clflushopt"
)
# It holds CRIU at the last moment at which all can be undone. A shell starts far sooner than Python.
HOOK = """#!/bin/sh
trap '' HUP INT QUIT TERM USR1 USR2
case $CRTOOLS_SCRIPT_ACTION in post-dump | post-restore)
    echo >"${0%/*}/held" && read -r _ <"${0%/*}/go" ;;
esac
"""
# CRIU's plugin has no way to be told that the GPUs are others.
CUDA = """#!/bin/sh
case $* in *"--action restore"*) set -- "$@" --device-map {pairs} ;; esac
exec {real} "$@"
"""


class Refused(Exception):
    """Its message is a sentence for the job's owner."""


def libc(function: str, *arguments: Any) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def prctl(option: int, value: int) -> None:
    libc("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def tell(sock: socket.socket, message: Any, fds: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    sock.sendmsg([struct.pack("!I", len(body))], rights)
    sock.sendall(body)


def hear(sock: socket.socket) -> tuple[Any, list[int]]:
    head, rights, _, _ = sock.recvmsg(4, socket.CMSG_SPACE(4 * 250), socket.MSG_CMSG_CLOEXEC)
    if len(head) != 4 or int.from_bytes(head, "big") > 16 * PIECE:
        raise EOFError
    fds = [fd for _, kind, data in rights if kind == socket.SCM_RIGHTS for fd in array.array("i", data)]
    return json.loads(exactly(sock, int.from_bytes(head, "big"))), fds


def exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


# What the node can do


def output(*command: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        options: Any = {"stdin": subprocess.DEVNULL, "env": {"PATH": PATH}, "cwd": "/", "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout
    return None


def hardware(gpus: bool) -> dict[str, Any]:
    """The part of the abilities that anyone can read."""
    line = re.search(r"^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    flags = [f for f in line[2].split() if line[1] != "flags" or INSTRUCTIONS.match(f)] if line else []
    chip = driver = ""
    if gpus and (listed := output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")):
        chip, _, driver = listed.splitlines()[0].rpartition(", ")
    elif gpus:
        for path in Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties"):
            with suppress(OSError):
                if target := re.search(r"gfx_target_version ([1-9]\d*)", path.read_text()):
                    chip, driver = f"AMD gfx {target[1]}", "amdgpu"
    node = os.uname()
    found = {"machine": node.machine, "kernel": node.release, "cpu_flags": sorted(flags)}
    return {"why_not": "", **found, "criu": "", "gpu": chip, "gpu_driver": driver, "key": ""}


def read_key() -> bytes:
    try:
        with KEY.open("rb") as file:
            facts, key = os.fstat(file.fileno()), file.read().strip()
    except OSError as error:
        raise Refused(f"The node's key, {KEY}, can't be read: {error.strerror}.") from None
    if facts.st_uid != os.geteuid() or facts.st_mode & 0o077 or len(key) < 32:
        raise Refused(f"The node's key, {KEY}, must be root's alone, and at least 32 bytes long.")
    return key


def plugins_folder() -> Path | None:
    """CRIU loads from only one, and builds of it differ on which."""
    found = (path for folder in PLUGINS for path in Path("/").glob(f"{folder[1:]}/*_plugin.so"))
    return next((path.parent for path in found), None)


def check_gpu(driver: str) -> None:
    plugin = "amdgpu_plugin.so" if driver == "amdgpu" else "cuda_plugin.so"
    if not ((folder := plugins_folder()) and (folder / plugin).exists()):
        raise Refused(f"The node's CRIU lacks {plugin}, which carries the GPU's state.")
    if driver == "amdgpu":
        return
    if int(driver.partition(".")[0]) < 555 or not shutil.which("cuda-checkpoint", path=PATH):
        raise Refused("The node needs cuda-checkpoint, and NVIDIA's driver 555 or later.")
    if "MIG" in (output("nvidia-smi", "-L") or ""):
        raise Refused("The GPU is split by MIG, whose state cuda-checkpoint can't carry.")


def abilities(gpus: bool) -> dict[str, Any]:
    found = hardware(gpus)
    try:
        found["key"] = hmac.digest(read_key(), b"fingerprint", "sha256").hex()[:16]
        version = re.search(r"Version: ((\d+)\.(\d+)\S*)", output("criu", "--version") or "")
        found["criu"] = version[1] if version else ""
        if not version or (int(version[2]), int(version[3])) < (3, 17):
            raise Refused("The node needs CRIU 3.17 or later.")
        if output("criu", "--no-default-config", "check", "--feature", "mem_dirty_track") is None:
            raise Refused("The node's kernel can't track changed pages for CRIU. Run `criu check` there.")
        if found["gpu"]:
            check_gpu(found["gpu_driver"])
    except Refused as error:
        found["why_not"] = str(error)
    return found


# Who is asking


class Caller:
    """The process at the other end of the socket, as the kernel knows it."""

    def __init__(self, sock: socket.socket) -> None:
        pid, self.uid, self.gid = struct.unpack(
            "iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        self.groups = list(array.array("I", sock.getsockopt(socket.SOL_SOCKET, 59, 1024)))  # SO_PEERGROUPS
        if not self.uid or str(self.uid) != os.environ.get("SUDO_UID"):
            raise Refused("moorage-live serves only the user who ran it through sudo, and never root.")
        self.limits = [resource.prlimit(pid, number) for number in range(16)]
        ancestor = os.getppid()
        while ancestor not in (0, pid):
            ancestor = int(Path(f"/proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()[1])
        if not ancestor or Path(f"/proc/{pid}/cgroup").read_text() != Path("/proc/self/cgroup").read_text():
            raise Refused("moorage-live is not inside its caller's job. Give its sudo rule !pam_session.")

    def fork(self, work: Callable[[], object]) -> int:
        """Does the work in a child that has given up root for good."""
        if pid := os.fork():
            return pid
        try:
            for number, limit in enumerate(self.limits):
                resource.setrlimit(number, limit)
            os.setgroups(self.groups)
            os.setresgid(self.gid, self.gid, self.gid)
            os.setresuid(self.uid, self.uid, self.uid)
            prctl(4, 0)  # not dumpable: it has a copy of the keeper's memory
            work()
        except BaseException as error:
            os.write(2, f"moorage-live: {error}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def open(self, wanted: Sequence[tuple[str, int, int]]) -> list[int]:
        """Opens each path with its flags, at its position, with the caller's rights and no others."""
        ours, theirs = socket.socketpair()

        def work() -> None:
            for path, flags, position in wanted:
                try:
                    tell(theirs, "", [fd := reopen(path, flags, position)])
                    os.close(fd)
                except OSError as error:
                    tell(theirs, f"{path} can't be opened at the destination: {error.strerror}.")

        with ours:
            with theirs:
                child = self.fork(work)
            answers = [hear(ours) for _ in wanted]
        os.waitpid(child, 0)
        for why, _ in answers:
            if why:
                raise Refused(why)
        return [fds[0] for _, fds in answers]


def reopen(path: str, flags: int, position: int) -> int:
    flags &= ~(os.O_CREAT | os.O_TRUNC | os.O_TMPFILE | os.O_NOFOLLOW)
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
    if re.match(r"/proc/\d", os.readlink(f"/proc/self/fd/{fd}")):
        raise OSError(0, "it describes a process")
    if not flags & os.O_PATH:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        if 0 < position < 2**63:
            os.lseek(fd, position, os.SEEK_SET)
    return fd


# The stream between two keepers


class Link:
    """It passes through the user's hands. So its frames are numbered, and signed with a key that holds
    for one user, one direction and one meeting."""

    def __init__(self, sock: socket.socket, key: bytes, uid: int, *, sending: bool) -> None:
        self.socket, self.bytes, self._buffer = sock, 0, memoryview(bytearray(PIECE))
        sock.sendall(ours := os.urandom(16))
        theirs = exactly(sock, 16)
        meeting = b"%d:%d:" % (VERSION, uid) + (ours + theirs if sending else theirs + ours)
        keys = [hmac.digest(key, way + meeting, "sha256") for way in (b"out", b"back")]
        self._keys, self._counts = keys if sending else keys[::-1], [0, 0]
        self.send(b"")
        self.receive("The two nodes have different keys, or the user has different ids on them.")

    def _tag(self, way: int, data: bytes | memoryview) -> bytes:
        self._counts[way] += 1
        salt = struct.pack("!Q", self._counts[way])
        return hashlib.blake2b(data, key=self._keys[way], salt=salt, digest_size=16).digest()

    def send(self, data: bytes | memoryview) -> None:
        self.socket.sendall(b"".join((struct.pack("!I", len(data)), self._tag(0, data), data)))
        self.bytes += len(data)

    def receive(self, otherwise: str = "The stream was changed on its way.") -> bytes:
        size, tag = struct.unpack("!I16s", exactly(self.socket, 20))
        if size > PIECE or not hmac.compare_digest(tag, self._tag(1, data := exactly(self.socket, size))):
            raise Refused(otherwise)
        return data

    def send_all(self, read_into: Callable[[memoryview], int]) -> None:
        while size := read_into(self._buffer):
            self.send(self._buffer[:size])
        self.send(b"")

    def pump(self, sock: socket.socket) -> None:
        """Joins CRIU here to CRIU there, until both have hung up."""

        def forward() -> None:
            try:
                self.send_all(sock.recv_into)
            except OSError:
                with suppress(OSError):
                    self.socket.shutdown(socket.SHUT_RDWR)

        thread = threading.Thread(target=forward, daemon=True)
        thread.start()
        with sock:
            try:
                for data in iter(self.receive, b""):
                    sock.sendall(data)
            finally:
                sock.shutdown(socket.SHUT_RDWR)
                thread.join()


# CRIU's images: eight bytes of magic, then protocol buffers, each after its length


def decode(data: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    at = key = value = shift = 0
    while at < len(data):
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] > 127:
            continue
        if key:
            fields.setdefault(key >> 3, []).append(data[at : at + value] if key & 7 else value)
            at += value if key & 7 else 0
        elif value & 7 not in (0, 2):
            raise Refused("CRIU's images are in a form that moorage-live doesn't know.")
        key, value, shift = 0 if key else value, 0, 0
    return fields


def encode(fields: dict[int, list[Any]]) -> bytes:
    def number(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    return b"".join(
        number(key << 3) + number(v) if isinstance(v, int) else number(key << 3 | 2) + number(len(v)) + v
        for key, values in fields.items()
        for v in values
    )


def entries(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(8)
        while size := file.read(4):
            yield file.read(int.from_bytes(size, sys.byteorder))


def rewrite(path: Path, messages: Sequence[bytes]) -> None:
    path.write_bytes(path.read_bytes()[:8] + b"".join(struct.pack("I", len(m)) + m for m in messages))


FILE, UNIX_SOCKET = 1, 5
# Pipes, eventfd, epoll, signalfd, a GPU plugin's, timerfd and memfd: none gains by being made by root.
HARMLESS = (2, 6, 7, 9, 16, 17, 18)
KINDS = {
    3: "a named pipe",
    4: "a network socket",
    5: "a named socket",
    8: "an inotify watch",
    11: "a terminal",
}


def check_credentials(images: Path, caller: Caller) -> None:
    for path in images.glob("core-*.img"):
        for thread in decode(next(entries(path))).get(5, ()):  # a zombie has none
            held = decode(decode(thread)[10][0])
            groups = {held[n][0] for n in (2, 4, 6, 8)}.union(held.get(14, ()))
            powers = [word for n in (9, 10, 11, 19) for word in held.get(n, ())]
            if {held[n][0] for n in (1, 3, 5, 7)} != {caller.uid} or any(powers) or held[13][0] & ~16:
                raise Refused("A process of the job has another user's id, or capabilities.")
            if strange := groups - {caller.gid, *caller.groups}:
                raise Refused(f"The job is in group {min(strange)}, but its owner isn't at the destination.")


def open_files(images: Path, uid: int) -> list[dict[str, Any]]:
    """Those that have a path. Refuses whatever CRIU would have to open or make with root's rights."""
    deleted, files = set(), []
    for remap in map(decode, entries(images / "remap-fpath.img")):
        ghost = decode(next(entries(images / f"ghost-file-{remap[2][0]:x}.img"), b""))
        if remap.get(3) != [1] or ghost.get(1) != [uid] or not stat.S_ISREG(ghost[3][0]):
            raise Refused("The program holds something deleted that isn't a plain file of its own.")
        deleted.add(remap[1][0])
    for entry in map(decode, entries(images / "files.img")):
        kind, number = entry[1][0], entry[2][0]
        if kind == FILE:
            file = decode(entry[3][0])
            facts = {"flags": file[2][0], "position": file[3][0], "size": file.get(8, [None])[0]}
            more = {"build": file.get(11, []), "deleted": number in deleted}
            files.append({"id": number, "path": os.fsdecode(file[6][0]), **facts, **more})
        elif kind == UNIX_SOCKET and re.match(rb"\Z|\0cuda-uvmfd-", decode(entry[16][0])[11][0]):
            continue
        elif kind not in HARMLESS:
            what = KINDS.get(kind, "a special file")
            raise Refused(f"The program has {what} open, which can't be moved. Use handoff or checkpoint.")
    return files


def rename_files(images: Path) -> None:
    """No path of the user's choosing is left for CRIU to follow. It gets descriptors under these names,
    and makes deleted files anew there."""
    messages = list(entries(images / "files.img"))
    for index, entry in enumerate(map(decode, messages)):
        if entry[1] == [FILE]:
            file = {**decode(entry[3][0]), 6: [os.fsencode(HOME / f"file-{entry[2][0]}")]}
            messages[index] = encode({**entry, 3: [encode(file)]})
    rewrite(images / "files.img", messages)


Spans = Sequence[Tuple[int, int]]
IN_PARENT, LAZY, PRESENT = 1, 2, 4


def page_runs(path: Path) -> list[list[int]]:
    """Each has a start, an end, and where its pages are."""
    runs: list[list[int]] = []
    for run in map(decode, list(entries(path))[1:]):
        start, place = run[1][0], run[4][0] & ~LAZY
        if not runs or runs[-1][1:] != [start, place]:
            runs.append([start, start, place])
        runs[-1][1] += run.get(5, run[2])[0] * PAGE
    return runs


def overlap(ones: Spans, others: Spans) -> Iterator[tuple[int, int]]:
    """Both are in order."""
    for start, end in ones:
        at = max(0, bisect.bisect(others, (start, start)) - 1)
        while at < len(others) and others[at][0] < end:
            if others[at][1] > start:
                yield max(start, others[at][0]), min(end, others[at][1])
            at += 1


def mark_lazy(path: Path, runs: list[list[int]], spans: Spans) -> None:
    messages = [next(entries(path))]
    for start, end, place in runs:
        edges = [start, *(edge for span in overlap([(start, end)], spans) for edge in span), end]
        for index, (low, high) in enumerate(zip(edges, edges[1:])):
            for at in range(low, high, 2**28):  # CRIU counts a run's bytes in an int
                pages = [min(2**28, high - at) // PAGE]  # 4.2 reads the second, wider field
                messages.append(encode({1: [at], 2: pages, 4: [place | LAZY * (index % 2)], 5: pages}))
    rewrite(path, messages)


def defer_pages(rounds: list[Path]) -> bool:
    """Has the pages that never changed after the first round loaded once the program has resumed.

    Left to itself, CRIU defers only those of the last round, and its daemon can't follow one round to
    another. So the pages are marked in both, and the daemon is given the first round as if it were the last.
    """
    first, last, deferred = rounds[0], rounds[-1], False
    for memory in last.glob("mm-*.img"):
        name = memory.name.replace("mm-", "pagemap-")
        runs = [page_runs(images / name) for images in rounds]
        spans = [(start, end) for start, end, place in runs[0] if place == PRESENT and end - start >= PIECE]
        for later in runs[1:]:
            spans = list(overlap(spans, [(start, end) for start, end, place in later if place == IN_PARENT]))
        areas = map(decode, decode(next(entries(memory))).get(14, ())) if spans else ()
        # Private and anonymous, and neither locked nor huge.
        able = [(area[1][0], area[2][0]) for area in areas if area[6][0] & 0x42023 == 0x22]
        spans = [(start, end) for start, end in overlap(spans, able) if end - start >= 16 * PAGE]
        if not (first / name).exists():  # it was born later, but the daemon looks for it
            shutil.copy(next(first.glob("pagemap-*.img")), first / name)
        mark_lazy(first / name, runs[0], spans)
        mark_lazy(last / name, runs[-1], spans)
        os.link(memory, first / memory.name)
        deferred |= bool(spans)
    for name in ("inventory.img", "pstree.img"):
        os.link(last / name, first / name)
    return deferred


# The keeper


class Criu:
    def __init__(self, verb: str, images: Path, *options: str, fds: Sequence[int] = ()) -> None:
        self._log = images / f"{verb}.log"
        command = ["criu", verb, "--no-default-config", "-D", str(images), "-v1", *options]
        if plugins := plugins_folder():
            command += ["--libdir", str(plugins)]
        with self._log.open("w") as log:
            streams: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "pass_fds": fds}
            path = f"{images.parent}:{PATH}"
            self.process = subprocess.Popen(command, env={"PATH": path}, restore_signals=False, **streams)

    def finish(self) -> None:
        if self.process.wait():
            errors = re.findall(r"Error \(.*?\): (.*)", self._log.read_text(errors="replace"))
            told = [error.rstrip(".") for error in errors if "TCP_" not in error][:2]
            raise Refused(f"CRIU's {self._log.stem} failed: {'; '.join(told) or 'it gave no reason'}.")

    def reach(self, fd: int) -> None:
        """Waits until it, or its hook, has written to the descriptor."""
        while not (select.select([fd], [], [], 0.1)[0] and os.read(fd, 1)):
            if self.process.poll() is not None:
                self.finish()
                raise Refused("CRIU ended too soon.")


class Keeper:
    def __init__(self, control: socket.socket, caller: Caller, logs: list[int]) -> None:
        self._control, self._caller, self._logs = control, caller, logs
        self._speaking = threading.Lock()
        self._allowed: tuple[str, ...] = ("start", "meet")
        self._program = self._round = 0
        self._folder = HOME / "move"
        self._link: Link
        self._fifos: list[int] = []
        self._holder: Criu | None = None
        self._loader: Criu | None = None
        self._stopper: threading.Thread | None = None
        self._thaw = threading.Event()

    def serve(self) -> None:
        requests: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._listen, args=(requests,), daemon=True).start()
        while True:
            request, fds = requests.get()
            try:
                if (verb := request.pop("verb")) not in self._allowed:
                    raise Refused(f"moorage-live can't {verb} now.")
                before, self._allowed = self._allowed, ("end",) if self._fifos else ()
                answer, then = getattr(self, f"do_{verb}")(*fds, **request)
                self._allowed = then or before
            except (EOFError, ConnectionError):
                answer = {"error": "The link was closed.", "link": True}
            except Exception as error:
                answer = {"error": str(error) if isinstance(error, Refused) else f"moorage-live: {error!r}"}
            self._say(answer)

    def _say(self, message: dict[str, Any]) -> None:
        with self._speaking:
            tell(self._control, message)

    def _listen(self, requests: SimpleQueue[Any]) -> None:
        """When the caller goes, so does process 1, and the kernel ends all else in the namespace."""
        try:
            while True:
                request, fds = hear(self._control)
                number = request.get("signal")
                if number is None:
                    requests.put((request, fds))
                # One that reached the keeper was sent to the whole job, and the program has it already.
                elif number in PASSED_ON and self._program and not signal.sigtimedwait([number], 0.2):
                    os.kill(self._program, number)
        finally:
            os._exit(0)

    def _keep(self, program: int) -> None:
        def wait() -> None:
            try:
                status = os.waitpid(program, 0)[1]
                self._say({"exit": -os.WTERMSIG(status) if os.WIFSIGNALED(status) else status >> 8})
            finally:
                os._exit(0)

        self._program = program
        threading.Thread(target=wait, daemon=True).start()

    def _processes(self) -> list[int]:
        found = [self._program]
        for pid in found:
            with suppress(OSError):
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    found += map(int, children.read_text().split())
        return found

    def _check_namespaces(self) -> None:
        """CRIU would make them anew as root."""
        ours = {
            name: os.readlink(f"/proc/1/ns/{name}") for name in ("user", "mnt", "net", "ipc", "uts", "pid")
        }
        for pid in self._processes():
            for name, namespace in ours.items():
                with suppress(FileNotFoundError, ProcessLookupError):
                    if os.readlink(f"/proc/{pid}/ns/{name}") != namespace:
                        raise Refused("The program has made namespaces of its own, as a container does.")

    def _keep_stopped(self, pids: list[int]) -> None:
        """CRIU holds them, whatever signals come. These stops, which a SIGCONT cancels, are for its death."""
        number = signal.SIGSTOP
        while True:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            if number == signal.SIGCONT:
                return
            number = signal.SIGCONT if self._thaw.wait(0.2) else signal.SIGSTOP

    def _next_images(self) -> tuple[Path, list[str]]:
        self._round += 1
        (images := self._folder / str(self._round)).mkdir()
        return images, ["--prev-images-dir", f"../{self._round - 1}"] if self._round > 1 else []

    def _write_script(self, name: str, text: str) -> None:
        (self._folder / name).write_text(text)
        (self._folder / name).chmod(0o700)

    # Each verb answers, and names those that may follow it.

    def do_start(self, *, argv: list[str], environment: dict[str, str], directory: str, umask: int) -> Any:
        def work() -> None:
            for fd, target in zip((os.open(os.devnull, os.O_RDONLY), *self._logs), range(3)):
                os.dup2(fd, target)
            os.setsid()
            os.chdir(directory)
            os.umask(umask)
            prctl(36, 1)  # a subreaper: its orphans stay in its tree, and so move with it
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.execvpe(argv[0], argv, environment)

        LAST_PID.write_text(str(FIRST_PID))
        self._keep(self._caller.fork(work))
        return {}, ("measure", "meet")

    def do_measure(self) -> Any:
        total = 0
        for pid in self._processes():
            with suppress(OSError):
                sizes = re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())
                total += 1024 * sum(map(int, sizes))
        return {"bytes": total}, ()

    def do_meet(self, fd: int) -> Any:
        self._folder.mkdir()
        self._allowed, self._round = ("end",), 0
        self._write_script("hook", HOOK)
        for name in ("held", "go"):
            os.mkfifo(self._folder / name)
            self._fifos.append(os.open(self._folder / name, os.O_RDWR))
        self._link = Link(socket.socket(fileno=fd), read_key(), self._caller.uid, sending=bool(self._program))
        return {}, ("copy", "freeze", "end") if self._program else ("take",)

    def _dump(self, verb: str, *options: str) -> tuple[Criu, Path]:
        self._check_namespaces()
        images, parent = self._next_images()
        self._link.send(verb.encode())
        self._link.receive()  # its page server is there
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PIECE)
            pages = ["--page-server", "--ps-socket", str(theirs.fileno()), "--track-mem", *parent]
            tree = ["--tree", str(self._program), "--manage-cgroups=ignore", "--leave-running"]
            self._holder = criu = Criu(verb, images, *tree, *pages, *options, fds=[theirs.fileno()])
        try:
            self._link.pump(ours)
        except (EOFError, OSError):
            raise EOFError from None
        return criu, images

    def do_copy(self) -> Any:
        before = self._link.bytes
        self._dump("pre-dump")[0].finish()
        return {"bytes": self._link.bytes - before}, ()

    def do_freeze(self) -> Any:
        before = self._link.bytes
        criu, images = self._dump("dump", "--action-script", f"{self._folder}/hook", "--ghost-limit", "1G")
        criu.reach(self._fifos[0])
        self._thaw.clear()
        self._stopper = threading.Thread(target=self._keep_stopped, args=(self._processes(),), daemon=True)
        self._stopper.start()
        self._check_namespaces()
        return {"bytes": self._link.bytes - before, "files": open_files(images, self._caller.uid)}, (
            "ship",
            "end",
        )

    def do_ship(self) -> Any:
        before, paths = self._link.bytes, list((self._folder / str(self._round)).glob("*.img"))
        logs = [os.fstat(fd).st_ino for fd in self._logs]
        self._link.send(json.dumps([self._program, logs]).encode())
        for path in paths:
            self._link.send(path.name.encode())
            with path.open("rb") as file:
                self._link.send_all(file.readinto)
        self._link.send(b"")
        return {"bytes": self._link.bytes - before}, ("end",)

    def do_take(self, *, lazily: bool) -> Any:
        verb = b""
        while verb != b"dump":
            LAST_PID.write_text("1")
            images, parent = self._next_images()
            ours, theirs = socket.socketpair()
            with theirs:
                options = ["--ps-socket", str(theirs.fileno()), *parent, *["--auto-dedup"] * bool(parent)]
                server = Criu("page-server", images, *options, fds=[theirs.fileno()])
            verb = self._link.receive()
            self._link.send(b"")
            self._link.pump(ours)
            server.finish()
        self._root, self._pipes = json.loads(self._link.receive())
        for name in iter(self._link.receive, b""):
            with (images / os.path.basename(name.decode())).open("xb") as file:
                file.writelines(iter(self._link.receive, b""))
        self._images = images
        rounds = [self._folder / str(number + 1) for number in range(self._round)]
        if lazily and len(rounds) > 1 and defer_pages(rounds):
            options = ["--work-dir", str(images), "--status-fd", str(self._fifos[0])]
            self._loader = Criu("lazy-pages", rounds[0], *options, fds=self._fifos[:1])
        check_credentials(images, self._caller)
        self._files = [file for file in open_files(images, self._caller.uid) if not file["deleted"]]
        rename_files(images)
        return {"files": self._files}, ("restore",)

    def do_restore(self, *, paths: list[str], gpus: str) -> Any:
        if len(paths) != len(self._files) or not re.fullmatch(r"(GPU-[0-9a-f-]{36}[=,]?)*", gpus):
            raise Refused("moorage-live needs a path for each file, and GPUs by their UUIDs.")
        if gpus:
            real = shutil.which("cuda-checkpoint", path=PATH)
            self._write_script("cuda-checkpoint", CUDA.format(pairs=gpus, real=real))
        # CRIU makes that one the program's root.
        paths = ["/" if file["path"] == "/" else path for path, file in zip(paths, self._files)]
        fds = self._caller.open([(path, f["flags"], f["position"]) for path, f in zip(paths, self._files)])
        given = {f"{str(HOME)[1:]}/file-{file['id']}": fd for file, fd in zip(self._files, fds)}
        given.update({f"pipe:[{inode}]": fd for inode, fd in zip(self._pipes, self._logs)})
        options = [f"--inherit-fd=fd[{fd}]:{name}" for name, fd in given.items()]
        options += [
            "--restore-detached",
            "--manage-cgroups=ignore",
            "--action-script",
            f"{self._folder}/hook",
        ]
        options.append("--lazy-pages" if self._loader else "--auto-dedup")
        if self._loader:
            self._loader.reach(self._fifos[0])
        self._holder = Criu("restore", self._images, *options, fds=list(given.values()))
        for fd in fds:
            os.close(fd)
        self._holder.reach(self._fifos[0])
        pids = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if pid > FIRST_PID]
        LAST_PID.write_text(str(max(pids)))
        for pid in pids:
            self._limit(pid)
        return {}, ("resume",)

    def _limit(self, pid: int) -> None:
        """It came with the limits of its old job."""
        for number, (_, most) in enumerate(self._caller.limits):
            if most >= 0:
                soft, hard = (most if n < 0 else min(n, most) for n in resource.prlimit(pid, number))
                resource.prlimit(pid, number, (soft, hard))

    def do_resume(self) -> Any:
        assert self._holder
        os.write(self._fifos[1], b"\n")
        self._holder.finish()
        self._keep(self._root)
        return {}, ("end",)

    def do_end(self) -> Any:
        """At a source, lets the program go on. At a destination, waits until it has all of its pages."""
        if not self._program:
            os._exit(0)
        self._thaw.set()
        if self._stopper:
            self._stopper.join()
        if self._holder:
            os.write(self._fifos[1], b"\n")
            self._holder.process.wait()
        if self._loader and self._loader.process.wait():
            os.kill(-1, signal.SIGKILL)  # it would read zeros in place of what is missing
            self._loader.finish()
        for fd in self._fifos:
            os.close(fd)
        self._fifos, self._holder, self._loader = [], None, None
        shutil.rmtree(self._folder)
        return {}, ("measure", "meet")


def enter_namespaces() -> None:
    """Returns in process 1, which has a /proc and a tmpfs of its own, and sees the node's later mounts."""
    HOME.mkdir(exist_ok=True)
    libc("unshare", 0x20000000 | 0x20000)  # CLONE_NEWPID | CLONE_NEWNS
    if keeper := os.fork():
        os.waitpid(keeper, 0)
        os._exit(0)
    prctl(1, signal.SIGKILL)  # when its parent dies
    prctl(38, 1)  # no new privileges: nothing in the tree can become anyone else
    os.setsid()
    libc("mount", None, b"/", None, ctypes.c_ulong(0x84000), None)  # MS_REC | MS_SLAVE
    libc("mount", b"proc", b"/proc", b"proc", ctypes.c_ulong(14), None)
    libc("mount", b"moorage-live", bytes(HOME), b"tmpfs", ctypes.c_ulong(6), b"mode=700,size=100%")
    os.chdir(HOME)


def is_own_pipe(fd: int, uid: int) -> bool:
    """CRIU opens it again as root, so a mere handle on somebody's named pipe won't do."""
    return os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:") and os.fstat(fd).st_uid == uid


def run() -> None:
    control = socket.socket(fileno=0)
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # CRIU inherits this, and so outlasts a SIGTERM
    os.umask(0o077)
    # The caller chose the limits that it came with, and mustn't be able to cut root's work short by them.
    for name in ("CPU", "FSIZE", "DATA", "AS"):
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (resource.RLIM_INFINITY,) * 2)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2**16, 2**16))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hello, logs = hear(control)
    found = abilities(bool(hello.get("gpus")))
    try:
        caller = Caller(control)
        if hello.get("version") != VERSION:
            raise Refused("The node's moorage-live is of another release. Deploy the cluster again.")
        if len(logs) != 2 or not all(is_own_pipe(fd, caller.uid) for fd in logs):
            raise Refused("moorage-live needs two pipes of its caller's for the program's output.")
        if not found["why_not"]:
            enter_namespaces()
    except (Refused, OSError) as error:
        found["why_not"] = str(error) if isinstance(error, Refused) else f"moorage-live can't start: {error}."
    tell(control, found)
    if not found["why_not"]:
        Keeper(control, caller, logs).serve()


def main(arguments: list[str]) -> int:
    if arguments == ["probe"]:
        print(json.dumps(abilities(gpus=True)))
    elif arguments == ["run"] and stat.S_ISSOCK(os.fstat(0).st_mode):
        run()
    else:
        print("Usage: moorage-live probe. Only a job's supervisor uses moorage-live run.", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
