"""Plays Moorage's part towards programs that call the handoff, for its benchmark and its tests."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

CHECKOUT = Path(__file__).parent.parent
T = TypeVar("T")


def until(condition: Callable[[], T], what: Callable[[], str] = str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(what())
        time.sleep(0.01)
    return found


def certificate() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, now, pem = Ed25519PrivateKey.generate(), datetime.now(UTC), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "move")])
    term = now - timedelta(days=1), now + timedelta(days=1)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, *term).sign(key, None)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + signed.public_bytes(pem)).decode()


def terms(move: int, *, tls: bool = False, **others: Any) -> dict[str, Any]:
    """What both ends of a move are told."""
    secrets = {"secret": os.urandom(32).hex(), "tls": certificate() if tls else None}
    return {"move": move, **secrets, "fabric": ["127.0.0.0/8"], "pause_seconds": 60, **others}


class Job:
    """One attempt: a process a rank, and a control folder. All attempts share `home`."""

    def __init__(
        self,
        home: Path,
        name: str,
        arguments: Sequence[object],
        *,
        ranks: int = 1,
        receive: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        python: str = sys.executable,
    ) -> None:
        self.name, self.folder = name, home / name
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / "orders.json").exists():
            self.order("receive" if receive else "work", **receive or {})
        shared = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(CHECKOUT), os.environ.get("PYTHONPATH")])),
            "NAME": name,
            "WORLD_SIZE": str(ranks),
            "MOORAGE_MOVE_DIR": str(self.folder),
            "MOORAGE_STATE_DIR": str(home / "state"),
            "MOORAGE_RUNNER_HOST": "127.0.0.1",
            **(env or {}),
        }
        self.processes = []
        for rank in range(ranks):
            with (self.folder / f"output-{rank}").open("a") as output:
                command, own = [python, *map(str, arguments)], {**shared, "RANK": str(rank)}
                self.processes.append(
                    subprocess.Popen(command, cwd=home, env=own, stdout=output, stderr=output)
                )

    def order(self, order: str, move: int | None = None, **details: Any) -> None:
        (self.folder / "orders.new").write_text(json.dumps({"order": order, "move": move, **details}))
        (self.folder / "orders.new").replace(self.folder / "orders.json")

    @property
    def status(self) -> dict[str, Any]:
        path = self.folder / "status.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def output(self, rank: int = 0) -> str:
        return (self.folder / f"output-{rank}").read_text()

    def says(self, *words: str, having: str = "word") -> dict[str, Any]:
        def said() -> dict[str, Any]:
            over = self.processes[0].poll() is not None
            status = self.status
            if status.get("word") in words and status.get(having) is not None:
                return status
            if over:
                raise RuntimeError(describe())
            return {}

        def describe() -> str:
            return f"{self.name} never said {words}, but {self.status}:\n{self.output()[-3000:]}"

        return until(said, describe)

    def hand_over(self, destination: "Job", agreed: Mapping[str, Any]) -> dict[str, Any]:
        """A whole move. Returns the source's last status."""
        self.order("send", **agreed, peers=destination.says("ready")["peers"])
        status = self.says("handed_over", having="pause_seconds")
        destination.says("confirmed")
        destination.order("work", agreed["move"])
        self.kill()
        return status

    def signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def wait(self) -> list[int]:
        return [process.wait(120) for process in self.processes]

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        self.wait()
