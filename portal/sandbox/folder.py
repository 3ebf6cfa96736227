"""The one folder in which a sandbox lives, and what it remembers between starts."""

import fcntl
import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from portal.sandbox.errors import SandboxError
from portal.sandbox.files import write_file

DEFAULT_PORT = 8400
# What Slurm's files take without quoting, and leaves room below it for a socket's 107 bytes.
FIT_FOR_SLURM = re.compile(r"[A-Za-z0-9_./-]{1,44}")


def _secret() -> str:
    return secrets.token_hex(32)


def _typable_secret() -> str:
    groups = ("".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(4)) for _ in range(3))
    return "-".join(groups)


@dataclass(frozen=True)
class Login:
    url: str
    email: str
    role: str


@dataclass(frozen=True)
class State:
    port: int = DEFAULT_PORT
    secret_key: str = field(default_factory=_secret)
    postgres_password: str = field(default_factory=_secret)
    redis_password: str = field(default_factory=_secret)
    mariadb_password: str = field(default_factory=_secret)
    staff_token: str = field(default_factory=lambda: f"mg_{secrets.token_urlsafe(32)}")
    password: str = field(default_factory=_typable_secret)
    logins: tuple[Login, ...] = ()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._state = self.path / "sandbox.json"
        # The name by which the services know the folder. It never changes, since databases store it.
        self.root = self.path
        if not FIT_FOR_SLURM.fullmatch(str(self.path)):
            digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:12]
            self.root = Path(f"/tmp/moorage-{os.geteuid()}-{digest}")

    def is_sandbox(self) -> bool:
        """False for a missing or empty folder. Any other that isn't this user's sandbox is refused."""
        if not self.path.exists():
            return False
        if not self.path.is_dir():
            raise SandboxError(f"{self.path} is a file. Give --dir a new or empty folder.")
        if self.path.stat().st_uid != os.geteuid():
            raise SandboxError(
                f"{self.path} belongs to another user. Run as that user, or give another --dir."
            )
        if not any(self.path.iterdir()):
            return False
        self.read()
        return True

    def create(self) -> None:
        if not self.is_sandbox():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)

    def read(self) -> State:
        try:
            values = json.loads(self._state.read_text())
            return State(**{**values, "logins": tuple(Login(**login) for login in values["logins"])})
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            raise SandboxError(
                f"{self.path} is not a sandbox, and is not empty. Give --dir a new or empty folder."
            ) from None

    def write(self, state: State) -> None:
        write_file(self._state, json.dumps(asdict(state), indent=2), 0o600)

    @contextmanager
    def locked(self, say: Callable[[str], None]) -> Iterator[None]:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("Waiting for another `moorage sandbox` command on this folder")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def link(self) -> None:
        if self.root == self.path:
            return
        try:
            self.root.symlink_to(self.path)
        except FileExistsError:
            if not self._is_linked():
                raise SandboxError(
                    f"{self.root} is in the way of the sandbox's short link to {self.path}. "
                    "Remove it, or give --dir a short path without spaces."
                ) from None

    def unlink(self) -> None:
        if self._is_linked():
            self.root.unlink()

    def _is_linked(self) -> bool:
        return (
            self.root.is_symlink()
            and self.root.lstat().st_uid == os.geteuid()
            and self.root.readlink() == self.path
        )
