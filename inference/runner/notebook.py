"""A notebook's life: listen, find its folder, start JupyterLab behind the relay, and end when it is idle.

JupyterLab and its kernels listen only on sockets in a private folder, and never call the hub.
"""

import contextlib
import json
import os
import signal
import stat
import sys
import time
from typing import NamedTuple, Optional

from inference.runner import children, proof, status
from inference.runner.engine import Engine
from inference.runner.idling import Idleness
from inference.runner.plan import SOCKET, Failure, Plan, from_json
from inference.runner.relay import Relay

TICK = 0.1
LOOK_SECONDS = 15
STOP_SECONDS = 1  # so that its private folder is removed before Slurm's KILL


class Desk(NamedTuple):
    plan: str  # as JSON. Its command lacks the options that `_options` gives
    base_url: str
    folder: str  # the project's, if it has one
    home_folder: str  # otherwise this one, under the user's home
    idle_seconds: float  # 0 is for ever
    folder_seconds: float = 45  # a new project's folder may still be on its way


class Signalled(Exception):
    """Slurm is ending the job."""


class Session:
    def __init__(self, desk: Desk, secret: str) -> None:
        self.desk, self.secret = desk, secret
        self.signalled = False
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "signalled", True))
        self.relay = Relay(secret, os.environ.get("MOORAGE_RUNNER_HOST", ""))
        self.engine: Optional[Engine] = None

    def run(self) -> int:
        try:
            folder = self._folder()
            engine = self._start(folder)
            self.relay.engine = engine.address
            self._report(status.READY, folder)
            self.relay.say(proof.READY)
            self._report(status.DRAINING, self._serve(engine))
            return 0
        except Signalled:
            return 128 + signal.SIGTERM  # a job that exits with 0 in its grace time isn't seen as preempted
        except (Failure, OSError) as failure:
            self._report(status.FAILED, str(failure))
            return 1
        finally:
            self.relay.say(proof.DRAINING)
            if self.engine:
                self.engine.stop(STOP_SECONDS)
            children.kill_all()

    def _folder(self) -> str:
        desk = self.desk
        if desk.folder:
            self._report(status.FETCHING, "Waiting for the project's folder.")
            deadline = time.monotonic() + desk.folder_seconds
            while time.monotonic() < deadline:
                if os.path.isdir(desk.folder) and os.access(desk.folder, os.R_OK | os.X_OK):
                    return desk.folder
                self._pause()
        folder = os.path.join(os.path.expanduser("~"), desk.home_folder)
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise Failure(
                f"There is nowhere to keep its files: {folder} can't be made ({error.strerror}). "
                "Ask for storage for the project."
            ) from None
        return folder

    def _options(self, plan: Plan, folder: str) -> Plan:
        user = self.desk.base_url.strip("/").rpartition("/")[2]
        options = {
            # With the files, or one project's tabs would reopen in another's folder.
            "LabApp.workspaces_dir": os.path.join(folder, ".jupyter-workspaces", user),
            "ServerApp.sock": SOCKET,
            "ServerApp.base_url": self.desk.base_url,
            "ServerApp.root_dir": folder,
            "ServerApp.open_browser": "False",
            "ServerApp.allow_root": "True",
            "ServerApp.allow_remote_access": "True",  # of the Host header, which is the hub's
            "ServerApp.trust_xheaders": "True",
            # Anyone on the node could read a kernel's output from a TCP port.
            "KernelManager.transport": "ipc",
        }
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        return plan._replace(command=(*plan.command, *words), mounts=(*plan.mounts, f"{folder}:{folder}"))

    def _start(self, folder: str) -> Engine:
        self._report(status.STARTING, "Starting JupyterLab.")
        if os.stat(folder).st_mode & stat.S_ISGID:
            os.umask(0o007)  # so that the rest of the project can work on what is saved
        plan = self._options(from_json(self.desk.plan), folder)
        engine = self.engine = Engine(plan, self.secret, "")
        deadline = time.monotonic() + plan.start_seconds
        while not engine.has_answered:
            if engine.child.has_ended():
                self._await_signal()
                ending, words = engine.child.ending(), engine.child.last_words()
                raise Failure(f"JupyterLab {ending} as it was starting: {words}")
            if time.monotonic() > deadline:
                raise Failure(
                    f"JupyterLab wasn't ready in {plan.start_seconds:g} seconds: {engine.complaint}."
                )
            self._pause()
        return engine

    def _serve(self, engine: Engine) -> str:
        """Returns why it is over."""
        limit, key = self.desk.idle_seconds, proof.engine_key(self.secret)
        idleness = Idleness(str(engine.address), self.desk.base_url, key, engine.child.process.pid)
        looked_at = time.monotonic()
        while not engine.child.has_ended():
            self._pause()
            if limit and time.monotonic() > looked_at + min(LOOK_SECONDS, limit / 4):
                if idleness.seconds(self.relay.written_at) > limit:
                    return f"It was stopped after {limit / 60:.4g} min of sitting idle."
                looked_at = time.monotonic()
        self._await_signal()
        if engine.child.process.returncode:
            raise Failure(f"JupyterLab {engine.child.ending()}. Its workload's output may say why.")
        return "It was shut down from JupyterLab."

    def _pause(self) -> None:
        time.sleep(TICK)
        children.reap_orphans()
        if self.signalled:
            raise Signalled

    def _await_signal(self) -> None:
        """When Slurm ends a job, JupyterLab may hear a moment before the runner does."""
        for _ in range(5):
            self._pause()

    def _report(self, phase: str, detail: str) -> None:
        with contextlib.suppress(OSError):
            said = f"Ready, in {detail}" if phase == status.READY else detail
            os.write(1, f"moorage: {status.tidy(said)}\n".encode())
        status.write(status.FILE, status.Status(self.relay.port, phase, detail))


def main(desk: str) -> None:
    secret = os.environ.pop("MOORAGE_SECRET", "")
    if not secret:
        sys.exit("MOORAGE_SECRET is not set. This script is for Moorage to submit.")
    children.adopt_orphans()
    os._exit(Session(Desk(**json.loads(desk)), secret).run())
