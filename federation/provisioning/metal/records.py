"""Each host's SSH key, and how far its installation got. This is what keeps a rerun from wiping it again."""

import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from federation.provisioning.metal.settings import InstallError


class Stage(StrEnum):
    NEW = "new"
    INSTALLING = "installing"  # its disk may have been written
    BOOTING = "booting"
    INSTALLED = "installed"


@dataclass(slots=True)
class Record:
    path: Path
    private_key: str = field(repr=False)
    public_key: str
    token: str = field(repr=False)  # in its image's address, which a resumed run must serve again
    stage: Stage = Stage.NEW

    @classmethod
    def fresh(cls, folder: Path, name: str) -> "Record":
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
        public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        return cls(folder / f"{name}.json", private.decode(), public.decode(), secrets.token_hex(16))

    @classmethod
    def kept(cls, folder: Path, name: str) -> "Record | None":
        path = folder / f"{name}.json"
        try:
            values = json.loads(path.read_bytes())
            return cls(path, **values | {"stage": Stage(values["stage"])})
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError):
            advice = f"Restore it, or delete it if {name} may be taken for a machine that was never installed"
            raise InstallError(f"{path} can't be read. {advice}.") from None

    def reach(self, stage: Stage) -> None:
        """On the disk before it returns, since the next step may be to power the machine on."""
        self.stage = stage
        if stage == Stage.INSTALLED:  # only the host needs it now
            self.private_key = ""
        values = {name: value for name, value in asdict(self).items() if name != "path"}
        draft = self.path.with_name(f".{self.path.name}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(values, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InstallError(
                "Another installation of this cluster is running. Wait for it to end."
            ) from None
        yield
    finally:
        os.close(descriptor)
