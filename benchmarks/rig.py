"""A fresh sandbox with two tenants, and the means to drive it through Moorage or straight through Slurm."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil

from portal.sandbox import processes

T = TypeVar("T")

CLUSTER = "hq"
SITE = """
tiers:
  flexible: {grace_seconds: 0, min_run_seconds: 0}
  reclaimable: {grace_seconds: 0, min_run_seconds: 0}
tenants:
  - slug: bench
    contracts:
      - {reference: B, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, reserved: {a100: 8}, burst: 8}
    projects: [{slug: main, members: {member@bench.example: member}}]
  - slug: spare
    contracts: [{reference: S, starts: 2020-01-01, ends: 2090-01-01, currency: EUR}]
    projects: [{slug: main, members: {member@spare.example: member}}]
"""


def wait_for(condition: Callable[[], T | None], pause: float = 0.02, patience: float = 300) -> T:
    deadline = time.monotonic() + patience
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("The sandbox did not do what was expected of it.")
        time.sleep(pause)
    return value


def moorage(*arguments: str, env: dict[str, str] | None = None, stdin: str = "") -> Any:
    command: list[str | Path] = [Path(sys.executable).with_name("moorage"), *arguments, "--json"]
    done = subprocess.run(command, env=os.environ | (env or {}), input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


class Rig:
    def __init__(self, folder: Path, start_seconds: float) -> None:
        self.folder, self.start_seconds = folder, start_seconds
        info = moorage("sandbox", "info", "--dir", str(folder / "sandbox"))
        staff = {"MOORAGE_URL": info["url"], "MOORAGE_TOKEN": info["staff_token"]}
        moorage("apply", "-", "--wait", env=staff, stdin=SITE)
        token = moorage("token", "create", "--user", "member@bench.example", "--tenant", "bench", env=staff)
        self.member = staff | {"MOORAGE_TOKEN": token["token"]}
        headers = {"Authorization": f"Bearer {token['token']}"}
        self.api = httpx.Client(
            base_url=f"{info['url']}/api/v1/", headers=headers, timeout=300, trust_env=False
        )
        self.slurm_env = os.environ | {"SLURM_CONF": info["clusters"][CLUSTER]["slurm_conf"]}

    def slurm(self, *command: str) -> str:
        done = subprocess.run(command, env=self.slurm_env, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    def memory_mb(self) -> float:
        """Proportional set size, so that pages that processes share are counted once."""
        services = (processes.recorded(path) for path in (self.folder / "sandbox/run").iterdir())
        total = 0
        for process in processes.with_descendants(filter(None, services)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 1e6


@contextmanager
def rig(port: int) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="moorage-bench-") as name:
        where = ("--dir", f"{name}/sandbox")
        try:
            began = time.monotonic()
            moorage("sandbox", "up", "--detach", "--port", str(port), *where)
            yield Rig(Path(name), time.monotonic() - began)
        finally:
            moorage("sandbox", "down", *where)
