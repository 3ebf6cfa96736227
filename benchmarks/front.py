"""A gateway with its own PostgreSQL, Redis, worker and clock, in front of one engine. All policy is on."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

from benchmarks.rig import wait_for
from portal.sandbox import application
from portal.sandbox.ports import HOST
from portal.sandbox.postgres import Postgres
from portal.sandbox.redis import Redis

MODEL = "bench"
SITE = """
tenants:
  - slug: bench
    contracts: [{reference: B, starts: 2020-01-01, ends: 2090-01-01, currency: EUR}]
    projects:
      - {slug: main, token_budgets: {day: 999999999, week: 999999999}}
models:
  - {name: bench, url: "%s", tenants: [bench], concurrency: 4096, cost: {input: 0.1, output: 0.3}}
"""
SEED = """
import sys
from django_scopes import scopes_disabled
from inference.actions.keys import create_key
from portal.sitefile.applying import apply_site
from tenants.access import Actor
from tenants.models import User

staff = Actor(User.objects.create_superuser("staff@bench.example"))
with scopes_disabled():
    apply_site(staff, sys.stdin.buffer.read())
    print(create_key(staff, staff.project("main"), requests_per_minute=10**7, tokens_per_minute=10**9)[1])
"""
MOORAGE = (sys.executable, "-m", "portal.cli")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).status_code == 200
    return False


@contextmanager
def running(
    command: Sequence[str | Path], *, env: dict[str, str] | None = None, ready_at: str = ""
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=os.environ | (env or {}), stdout=subprocess.DEVNULL) as process:
        try:
            if ready_at:
                wait_for(lambda: process.poll() is not None or answers(ready_at), pause=0.2)
            yield process
        finally:
            process.terminate()


@dataclass(frozen=True)
class Front:
    folder: Path
    port: int
    key: str
    pid: int
    database: str

    def ask(self, query: str) -> tuple[int, ...]:
        with psycopg.connect(self.database) as connection:
            return tuple(int(value or 0) for value in connection.execute(query).fetchone() or ())

    def booked(self, calls: int) -> None:
        """Wait for the ledger to have as many."""
        wait_for(lambda: self.ask("SELECT sum(calls) FROM inference_spending")[0] >= calls, pause=0.5)


@contextmanager
def front(engine_port: int) -> Iterator[Front]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="moorage-bench-")))
        folder.chmod(0o755)
        postgres = Postgres(folder, free_port(), secrets.token_hex(16))
        redis = Redis(folder, free_port(), secrets.token_hex(16))
        for store in (postgres, redis):
            cleanup.callback(store.stop)
            store.start()
        port = free_port()
        settings = application.settings(folder, port, secrets.token_hex(16), postgres.url, redis.url)

        def manage(*arguments: str, stdin: str = "") -> str:
            command = [*MOORAGE, "manage", *arguments, "--verbosity=0"]
            return subprocess.check_output(command, env=os.environ | settings, input=stdin, text=True)

        manage("migrate")
        key = manage("shell", "--command", SEED, stdin=SITE % f"http://{HOST}:{engine_port}/v1").strip()
        for name in ("worker", "beat"):
            cleanup.enter_context(running([*MOORAGE, "serve", name], env=settings))
        serve, health = [*MOORAGE, "serve", "gateway", f"--port={port}"], f"http://{HOST}:{port}/healthz"
        gateway = cleanup.enter_context(running(serve, env=settings, ready_at=health))
        yield Front(folder, port, key, gateway.pid, postgres.url)
