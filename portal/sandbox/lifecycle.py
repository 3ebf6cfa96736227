"""What `moorage sandbox` does to a folder: up, down, and stopping or starting one part."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from portal.sandbox import fleet, processes, programs
from portal.sandbox.bmc.state import OF_A_GPU
from portal.sandbox.errors import SandboxError
from portal.sandbox.fetcher import FETCHING
from portal.sandbox.files import make_folder
from portal.sandbox.folder import Folder, State
from portal.sandbox.service import interrupted
from portal.sandbox.slurm_conf import unix_user
from portal.sandbox.stack import Say, Stack

PROGRESS_SECONDS = 2


class Sandbox:
    def __init__(self, path: Path, say: Say) -> None:
        self.folder = Folder(path)
        self.say = say
        # Names the `up` that waits for Ctrl-C.
        self._foreground = self.folder.path / "run/foreground.pid"
        # Present from the end of a whole start until the next `down`.
        self._started = self.folder.path / "run/started"

    def stack(self) -> Stack:
        if not self.folder.is_sandbox():
            raise SandboxError(
                f"There is no sandbox in {self.folder.path}. Run `moorage sandbox up`, or give its --dir."
            )
        stack = Stack(self.folder.root, self.folder.read())
        # The link may have fallen to a cleaner of /tmp while the sandbox ran.
        if Stack(self.folder.path, stack.state).running():
            self.folder.link()
        return stack

    def up(self, port: int | None, detach: bool) -> bool:
        """Start whatever isn't running. Returns whether the caller should go on to `watch`."""
        programs.require_all()
        self.folder.create()
        with self.folder.locked(self.say):
            _catch_signals()
            if not self.folder.is_sandbox():
                self.folder.write(State())
            stack = self.stack()
            running = stack.running()
            if port is not None and port != stack.state.port:
                if running:
                    raise SandboxError(
                        f"The sandbox is already up on port {stack.state.port}. "
                        "Run `moorage sandbox down` first to move it."
                    )
                stack = Stack(self.folder.root, replace(stack.state, port=port))
            was_up = bool(running) and self._started.exists()
            if was_up and len(running) == len(stack.services):
                self.say("The sandbox is already up")
            else:
                self._start(stack, was_up)
            # Last, so that it takes no time from the start.
            stack.fetcher.start()
            if processes.recorded(self._foreground):
                return False
            # Ctrl-C must not end what was left to run on purpose, only what a killed `up` left behind.
            if detach or (was_up and not self._foreground.exists()):
                self._foreground.unlink(missing_ok=True)
                return False
            processes.record(self._foreground, os.getpid())
            return True

    def watch(self) -> None:
        """Wait for a signal and stop everything, or return when another command has done so."""
        fetcher = self.stack().fetcher
        shown, shown_at = fetcher.progress(), time.monotonic()
        while (watcher := processes.recorded(self._foreground)) and watcher.pid == os.getpid():
            if interrupted.is_set():
                self.down()
                return
            if shown.state == FETCHING and time.monotonic() > shown_at + PROGRESS_SECONDS:
                before, shown, shown_at = shown, fetcher.progress(), time.monotonic()
                if shown != before:
                    self.say(shown.detail)
            time.sleep(0.2)

    def down(self) -> None:
        if not self.folder.is_sandbox():
            self.say(f"There is no sandbox in {self.folder.path}, so nothing to stop")
            return
        with self.folder.locked(self.say):
            self.say("Stopping the sandbox")
            watcher = processes.recorded(self._foreground)
            self._stop(self.stack())
        if watcher and watcher.pid != os.getpid():
            processes.wait_until_gone([watcher], 5)
        self.say(f"Stopped. Its data stays in {self.folder.path}")

    def stop_part(self, name: str, kill: bool) -> None:
        stack = self.stack()
        with self.folder.locked(self.say):
            stack.stop_part(name, kill)

    def start_part(self, name: str) -> None:
        stack = self.stack()
        with self.folder.locked(self.say):
            if not stack.running():
                raise SandboxError("The sandbox is down. Run `moorage sandbox up`.")
            stack.start_part(name)

    def inject(self, node: str, kind: str, gpu: int | None, code: int | None) -> None:
        nodes = self.stack().hardware
        if node not in nodes:
            raise SandboxError(f"The sandbox has no node {node!r}. Its nodes are {', '.join(nodes)}.")
        if gpu is not None and kind not in OF_A_GPU:
            raise SandboxError(f"--gpu goes only with {', '.join(OF_A_GPU)}.")
        if code is not None and kind != "xid":
            raise SandboxError("--code goes only with xid.")
        with nodes[node].changed() as hardware:
            if kind == "clear":
                hardware.faults = []
            else:
                hardware.inject(kind, gpu, code)

    def _start(self, stack: Stack, was_up: bool) -> None:
        self.say(f"Starting the sandbox in {self.folder.path}")
        if os.geteuid() == 0:
            self.say(
                f"Note: every member's jobs will run as {unix_user()}, because {unix_user()} started it."
            )
        running = stack.running()
        advice = f"or give --port the first of {fleet.PORT_COUNT} free ports"
        try:
            self.folder.link()
            make_folder(self._started.parent)
            with stack.ports_held(stack.services, advice):
                self.folder.write(stack.state)
                logins = stack.start(self.say)
            self.folder.write(replace(stack.state, logins=logins))
            self._started.touch()
        except BaseException:
            if was_up:
                for service in stack.services:
                    if service not in running:
                        service.stop()
            else:
                self._stop(stack)
            if interrupted.is_set():
                raise SandboxError("Interrupted. What had started has been stopped.") from None
            raise

    def _stop(self, stack: Stack) -> None:
        # Linked even if no daemon runs: a job that outlived them is known by the path it was given.
        self.folder.link()
        self._started.unlink(missing_ok=True)
        stack.stop()
        self._foreground.unlink(missing_ok=True)
        self.folder.unlink()


def _catch_signals() -> None:
    """Turn the ways of being asked to end into a flag, so that no clean-up is ever cut short."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda *_: interrupted.set())
