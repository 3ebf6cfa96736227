"""A running sandbox, used only through its public command."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from tests.support import stack
from tests.support.waiting import until

PORTS = 40


def run_moorage(*arguments, env=None, stdin=None):
    command = [sys.executable, "-m", "portal.cli", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | (env or {}), input=stdin, capture_output=True, text=True, timeout=280
    )


class Sandbox:
    def __init__(self, folder: Path):
        self.folder = folder
        self.info = json.loads(self.control("info", "--json"))
        self.url = self.info["url"]
        self.staff_token = self.info["staff_token"]

    def control(self, *arguments):
        done = run_moorage("sandbox", *arguments, "--dir", self.folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def last_words(self):
        logs = (self.folder / "logs" / f"{name}.log" for name in ("worker", "beat", "site-hq"))
        return "\n".join(f"{log.name}: {log.read_text(errors='replace')[-1500:]}" for log in logs)

    def portal(self, tenant):
        return self.url.replace("127.0.0.1", f"{tenant}.localhost")

    def run(self, *arguments, token=None, stdin=None):
        """As staff, unless given a token."""
        env = {"MOORAGE_URL": self.url, "MOORAGE_TOKEN": token or self.staff_token}
        return run_moorage(*arguments, env=env, stdin=stdin)

    def json(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def token(self, email, tenant):
        return self.json("token", "create", "--user", email, "--tenant", tenant)["token"]

    def slurm(self, cluster, *command):
        env = os.environ | {"SLURM_CONF": self.info["clusters"][cluster]["slurm_conf"]}
        return subprocess.run(
            command, env=env, cwd=self.folder, capture_output=True, text=True, check=True
        ).stdout

    def workload_when(self, workload_id, *states):
        shown = {}

        def arrived():
            shown.update(self.json("workload", "show", workload_id))
            return shown["state"] in states

        until(arrived, f"{workload_id} to be {states}", explain=lambda: shown)
        return shown


@contextmanager
def running_sandbox():
    with stack.open_folder() as root:
        folder = root / "sandbox"
        try:
            up = "sandbox", "up", "--detach", "--dir", folder, "--port", stack.free_ports(PORTS)
            done = run_moorage(*up, env={"HF_ENDPOINT": settings.REAL_HUB})
            assert done.returncode == 0, done.stderr
            yield Sandbox(folder)
        finally:
            run_moorage("sandbox", "down", "--dir", folder)
