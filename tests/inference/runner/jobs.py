"""The runner as a job's script, and a gateway's side of its connections."""

import http.client
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from inference import engines
from inference.runner import bundle, proof, status
from scheduling.sbatch import read_job
from tests.support.waiting import until

SECRET = "a secret"
BEARER = {"Authorization": f"Bearer {proof.engine_key(SECRET)}"}
# Name an old Python here to try the runner on it.
PYTHON = os.environ.get("MOORAGE_TEST_RUNNER_PYTHON", sys.executable)
FAKE_ENGINE = f'exec {sys.executable} -IS {Path(__file__).with_name("fake_engine.py")} "$@"'


def model_plan(source, **changes):
    usual = {
        "name": "tiny",
        "engine": "llama.cpp",
        "task": "generate",
        "revision": "",
        "file": "",
        "image": "",
    }
    sizes = {"arguments": [], "context": 256, "concurrency": 2, "gpus": 1, "start_seconds": 80, "size": 0}
    return engines.model_plan(source=str(source), **usual | sizes | changes)


def service_plan(command="llama-server", **changes):
    usual = {"health_path": "/health", "image": "", "mounts": [], "start_seconds": 80}
    return engines.service_plan(command=command, **usual | changes)


class Job:
    def __init__(self, folder, plan, environment, hold):
        self.folder = folder
        folder.mkdir()
        if hold:  # the engine waits to listen until this file is gone
            (folder / "hold").touch()
        (folder / "script").write_text(read_job(bundle.script(plan)).script)
        (folder / "script").chmod(0o700)
        self.opened = ExitStack()
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [folder / "script"], cwd=folder, env=environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def status(self):
        path = self.folder / status.FILE
        return status.read(path.read_bytes()) if path.exists() else None

    @property
    def starts(self):
        return [json.loads(line) for line in self.read("starts").splitlines()]

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def wait(self, condition, what):
        return until(condition, what, explain=lambda: self.log, pause=0.02)

    def reach(self, phase, detail=""):
        def reached():
            ended, now = self.process.poll() is not None, self.status
            arrived = now and now.phase == phase and detail in now.detail
            assert arrived or not ended, self.log
            return arrived and now

        return self.wait(reached, f"{phase} {detail}")

    def failure(self):
        assert self.process.wait(80) == 1, self.log
        assert self.status.phase == status.FAILED
        return self.status.detail

    def stop(self):
        self.opened.close()
        self.process.terminate()
        return self.process.wait(30)

    def dial(self):
        return self.opened.enter_context(socket.create_connection(("127.0.0.1", self.status.port), 60))

    def connect(self, purpose=proof.TALK, then=b""):
        """None if the runner refuses."""
        link = self.dial()
        line, nonce = proof.greeting(purpose)
        link.sendall(line)
        reply = proof.countersign(SECRET, nonce, heard(link))
        if reply is None:
            return None
        link.sendall(reply + then)
        return link

    def watch(self):
        """Each change of condition."""
        with self.connect(proof.WATCH).makefile() as lines:
            last = None
            for line in lines:
                if line != last:
                    yield line.strip()
                last = line

    def request(self, method, path, body=None, headers=BEARER):
        connection = http.client.HTTPConnection("replica")
        connection.sock = self.connect()
        connection.request(method, path, body, headers)
        self.opened.callback(connection.close)
        return self.opened.enter_context(connection.getresponse())


def heard(link):
    try:
        return link.recv(65536)
    except ConnectionResetError:
        return b""


class Node:
    """Where jobs run: a PATH with stand-ins for the engines, and a root for the weight cache."""

    def __init__(self, folder):
        self.folder, self.bin, self.jobs = folder, folder / "bin", []
        self.bin.mkdir()
        (self.bin / "python3").symlink_to(PYTHON)
        for name in ("llama-server", "vllm"):
            self.install(name, FAKE_ENGINE)
        self.model = folder / "model"
        self.model.mkdir()
        (self.model / "tiny.gguf").write_text("GGUF")
        self.environment = {
            "PATH": f"{self.bin}:{os.defpath}",
            "MOORAGE_SECRET": SECRET,
            "MOORAGE_RUNNER_HOST": "127.0.0.1",
            "MOORAGE_WEIGHTS_DIR": str(folder / "weights"),
        }

    def install(self, name, commands):
        (self.bin / name).write_text(f"#!/bin/bash\n{commands}\n")
        (self.bin / name).chmod(0o755)

    def run(self, plan=None, *, hold=False, **environment):
        folder = self.folder / f"job-{len(self.jobs)}"
        variables = self.environment | environment
        self.jobs.append(Job(folder, plan or model_plan(self.model), variables, hold))
        return self.jobs[-1]

    def serve(self, plan=None, **environment):
        job = self.run(plan, **environment)
        job.reach(status.READY)
        return job
