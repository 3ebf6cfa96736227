"""The keeper's verbs."""

from __future__ import annotations

import os
import shutil
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from moorage_live.keeper import guards, pagemaps, seal
from moorage_live.keeper.caller import Caller
from moorage_live.keeper.criu import Criu, map_gpus
from moorage_live.keeper.wire import PASSED_ON, Refused, hear, tell

MOVE = Path(guards.HOME, "move")
IMAGES, PAGES = MOVE / "images", MOVE / "pages"
# Ids wrap round to this one. The program stays above it, so that CRIU's own never collide with its.
FIRST_PID, LAST_PID = 300, Path("/proc/sys/kernel/ns_last_pid")
# What may follow each verb, once that has succeeded. So may `end`, always.
FOLLOWS = {
    "": ("start", "pages", "take"),
    **dict.fromkeys(("start", "copy", "end"), ("copy", "freeze")),
    "pages": ("pages", "take"),
    **dict.fromkeys(("take", "give"), ("give", "restore")),
    "restore": ("resume",),
}


class Keeper:
    def __init__(self, control: socket.socket, caller: Caller) -> None:
        self._control, self._caller = control, caller
        self._speaking = threading.Lock()
        self._program = self._restored = self._round = 0
        self._given: dict[str, int] = {}
        self._holder: Criu | None = None
        self._loader: Criu | None = None

    def serve(self) -> None:
        requests: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._listen, args=(requests,), daemon=True).start()
        last = ""
        while True:
            request, fds = requests.get()
            try:
                if (verb := request.pop("verb")) not in (*FOLLOWS.get(last, ()), "end"):
                    raise Refused(f"moorage-live can't {verb} now.")
                PAGES.mkdir(parents=True, exist_ok=True)
                answer, last = getattr(self, f"do_{verb}")(*fds, **request) or {}, verb
            except Exception as error:
                why = str(error) if isinstance(error, Refused) else f"moorage-live: {error!r}"
                answer, last = {"error": why}, "failed"
            handed = answer.pop("fds", [])
            self._say(answer, handed)
            for fd in (*fds, *handed):
                os.close(fd)

    def _say(self, message: dict[str, Any], fds: list[int]) -> None:
        with self._speaking:
            tell(self._control, message, fds)

    def _listen(self, requests: SimpleQueue[Any]) -> None:
        """When the caller goes, so does process 1, and the kernel ends all else in the namespace."""
        try:
            while True:
                request, fds = hear(self._control)
                if (number := request.get("signal")) is None:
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
                self._say({"exit": -os.WTERMSIG(status) if os.WIFSIGNALED(status) else status >> 8}, [])
            finally:
                os._exit(0)

        self._program = program
        threading.Thread(target=wait, daemon=True).start()

    def _dump(self, verb: str, fd: int) -> Criu:
        guards.check_namespaces()
        options = ["--page-server", f"--ps-socket={fd}", "--track-mem", "--leave-running", "--ghost-limit=1G"]
        options += [f"--prev-images-dir=../{self._round}"] * bool(self._round)
        self._round += 1
        (images := MOVE / str(self._round)).mkdir()
        return Criu(verb, images, *options, pid=self._program, fds=[fd])

    def do_start(self, *logs: int, **command: Any) -> None:
        LAST_PID.write_text(str(FIRST_PID))
        self._keep(self._caller.run(logs, **command))

    def do_copy(self, fd: int) -> None:
        self._dump("pre-dump", fd).finish()

    def do_freeze(self, fd: int) -> dict[str, Any]:
        """CRIU then holds the program, whatever signals it gets. The images follow the pages."""
        self._holder = self._dump("dump", fd)
        self._holder.reach(b"post-dump")
        guards.check_namespaces()
        files = guards.take_out_paths(images := MOVE / str(self._round), self._caller.uid)
        with open(fd, "wb", 2**18, closefd=False) as stream:
            seal.send(images, stream, self._caller.uid)
        self._holder.check_alive()  # from here on, the supervisor keeps the program stopped too
        return {"files": files}

    def do_pages(self, *, number: int) -> dict[str, Any]:
        return {"fds": [pagemaps.open_pages(PAGES, number)]}

    def do_take(self, fd: int) -> None:
        IMAGES.mkdir()
        (IMAGES / "parent").symlink_to(PAGES)
        with open(fd, "rb", closefd=False) as stream:
            seal.receive(IMAGES, stream, self._caller.uid)
        guards.check_credentials(IMAGES, self._caller)

    def do_give(self, *fds: int, names: list[str]) -> None:
        for name, fd in zip(names, fds):
            self._given[guards.name_for_criu(name, fd, self._caller.uid)] = os.dup(fd)

    def do_restore(self, *, layouts: list[Any], gpus: str) -> None:
        for layout in layouts:
            pagemaps.write_pagemaps(IMAGES, *layout)
        if gpus:
            map_gpus(MOVE, gpus)
        LAST_PID.write_text("1")
        if any(kind == pagemaps.LATE for *_, runs in layouts for kind, _ in runs):
            # The loader can't follow a map to its parent, so it is given the parent.
            for path in (IMAGES / "inventory.img", IMAGES / "pstree.img", *IMAGES.glob("mm-*.img")):
                os.link(path, PAGES / path.name)
            self._loader = Criu("lazy-pages", PAGES, f"--work-dir={IMAGES}")
            self._loader.reach(b"")
        options = [f"--inherit-fd=fd[{fd}]:{name}" for name, fd in self._given.items()]
        options.append("--lazy-pages" if self._loader else "--auto-dedup")
        self._holder = Criu("restore", IMAGES, *options, fds=list(self._given.values()))
        while self._given:
            os.close(self._given.popitem()[1])
        self._restored = self._holder.reach(b"post-restore")
        pids = [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if pid > FIRST_PID]
        LAST_PID.write_text(str(max(pids)))
        for pid in pids:
            self._caller.limit(pid)

    def do_resume(self) -> None:
        holder, self._holder = self._holder, None
        assert holder
        if self._loader:
            self._loader.check_alive()
        holder.finish()
        self._keep(self._restored)

    def do_end(self) -> None:
        """At a source, lets the program go on. At a destination, waits until it has all of its pages."""
        holder, loader, self._holder, self._loader, self._round = self._holder, self._loader, None, None, 0
        if not self._program:
            os._exit(0)
        if holder:
            with suppress(Refused):
                holder.finish()
        try:
            if loader:
                loader.finish()
        except Refused:
            os.kill(-1, signal.SIGKILL)  # it would read zeros in place of what is missing
            raise
        shutil.rmtree(MOVE)
