"""One start of an engine or a service, and the thread that checks its health."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import tempfile
import threading
import time
import urllib.parse
from typing import Dict, List, Set

from inference.runner import ports, proof
from inference.runner.children import Child
from inference.runner.plan import PORT, SOCKET, THREADS, WEIGHTS, Failure, Plan
from inference.runner.relay import Address

CHECK_TIMEOUT = 5
STOP_SECONDS = 5
MARK = "MOORAGE_ENGINE_ID"
PORT_TAKEN = re.compile(r"address already in use|EADDRINUSE|couldn't bind", re.IGNORECASE)


class Engine:
    def __init__(self, plan: Plan, secret: str, weights: str) -> None:
        self.plan, self.secret, self.weights = plan, secret, weights
        self.has_answered = False
        self.misses = 0  # checks that have failed since the last that passed
        self.complaint = "it isn't listening"
        self.neighbour_has_port = False
        self._stopped = False
        self._mark = os.urandom(16).hex()
        self._own_sockets: Set[str] = set()
        # Only its owner can enter the folder, so nobody else can reach a socket in it.
        self._folder = tempfile.mkdtemp(prefix="moorage-", dir="/tmp") if SOCKET in plan.command else ""
        self.port = 0 if self._folder else ports.free_port()
        self.address: Address = f"{self._folder}/engine.sock" if self._folder else (ports.HOST, self.port)
        try:
            variables = self._variables()
            # Users' programs may rely on TERM, and srun doesn't pass a signal mask on.
            shielded = not (plan.service or plan.notebook or plan.image)
            self.child = Child(self._argv(variables), {**os.environ, **variables}, shielded)
        except Failure:
            self._remove_folder()
            raise
        threading.Thread(target=self._keep_checking, daemon=True).start()

    def lost_its_port(self) -> bool:
        if self.neighbour_has_port or not (self.port and self.child.has_ended()):
            return self.neighbour_has_port
        return any(map(PORT_TAKEN.search, self.child.output()))

    def stop(self, seconds: float = STOP_SECONDS) -> None:
        self._stopped = True
        self.child.stop(seconds if self.has_answered else 0.5)
        self._remove_folder()

    def _remove_folder(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _variables(self) -> Dict[str, str]:
        variables = {**dict(self.plan.environment), MARK: self._mark}
        variables[self.plan.key_variable] = proof.engine_key(self.secret)
        if self.plan.service:
            variables.update(PORT=str(self.port), HOST=ports.HOST)
            variables["OPENAI_API_KEY"] = proof.gateway_key(self.secret)
        if self.plan.notebook:
            variables["JUPYTER_RUNTIME_DIR"] = self._folder  # where its kernels' sockets go
        return variables

    def _argv(self, variables: Dict[str, str]) -> List[str]:
        plan = self.plan
        values = {WEIGHTS: self.weights, PORT: self.port, SOCKET: self.address, THREADS: _threads()}
        argv = [*(str(values.get(word, word)) for word in plan.command), *plan.arguments]
        if not plan.image:
            return argv
        step = ["srun", "--nodes=1", "--ntasks=1", "--export=ALL", "--unbuffered"]
        if os.environ.get("SLURM_CPUS_PER_TASK"):
            # From 22.05 on, a step doesn't inherit this.
            step.append(f"--cpus-per-task={os.environ['SLURM_CPUS_PER_TASK']}")
        # Unless they are named, the image's own values of these variables win.
        step += [f"--container-image={plan.image}", f"--container-env={','.join(variables)}"]
        mounts = self._mounts()
        return [*step, *([f"--container-mounts={','.join(mounts)}"] if mounts else []), *argv]

    def _mounts(self) -> List[str]:
        mounts = list(self.plan.mounts)
        if self.weights:
            folder = self.weights if os.path.isdir(self.weights) else os.path.dirname(self.weights)
            if re.search("[,:]", folder):
                raise Failure("Pyxis can't mount the weights, since their path has a comma or a colon in it.")
            mounts.append(f"{folder}:{folder}:ro")
        return [*mounts, f"{self._folder}:{self._folder}"] if self._folder else mounts

    def _keep_checking(self) -> None:
        began = time.monotonic()
        while not self._stopped:
            complaint = self._check()
            self.complaint = complaint or self.complaint
            self.misses = self.misses + 1 if complaint else 0
            self.has_answered = self.has_answered or not complaint
            eager = min(0.05 + (time.monotonic() - began) / 50, 1)
            time.sleep(self.plan.check_seconds if self.has_answered else eager)

    def _check(self) -> str:
        """What is wrong, if anything. Nothing is sent to a port before it is known to be the engine's."""
        if self.port:
            found = ports.listeners(self.port)
            if not found <= self._own_sockets:
                self._own_sockets = found & ports.held_by_this_job(self._mark)
            foreign = found - self._own_sockets
            # Looked at again, because a socket that has just closed is in nobody's hands either.
            self.neighbour_has_port = bool(foreign and foreign & ports.listeners(self.port))
            if foreign or not found:
                return "another process has its port" if self.neighbour_has_port else "it isn't listening"
        try:
            return self._ask()
        except socket.timeout:
            return f"its health check got no answer in {CHECK_TIMEOUT} seconds"
        except (ConnectionRefusedError, FileNotFoundError):
            return "it isn't listening"
        except (OSError, http.client.HTTPException):
            return "its health check got no HTTP answer"

    def _ask(self) -> str:
        with contextlib.closing(http.client.HTTPConnection(ports.HOST, self.port or None)) as connection:
            connection.sock = socket.socket(socket.AF_INET if self.port else socket.AF_UNIX)
            connection.sock.settimeout(CHECK_TIMEOUT)
            connection.sock.connect(self.address)
            if not self.plan.health_path:
                return ""
            path = urllib.parse.quote(os.fsencode(self.plan.health_path), "/?=&%:")
            bearer = {"Authorization": f"Bearer {proof.engine_key(self.secret)}", "Connection": "close"}
            connection.request("GET", path, headers=bearer)
            with connection.getresponse() as response:
                response.read(65536)
                return "" if 200 <= response.status < 400 else f"{path} answers {response.status}"


def _threads() -> int:
    usable = len(os.sched_getaffinity(0))
    given = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("MOORAGE_CPUS", "")
    return max(1, min(usable, int(given))) if given.isdigit() else usable
