"""The emulator as a part of the sandbox."""

import hashlib
import hmac
import sys
from pathlib import Path

from portal.sandbox.ports import HOST
from portal.sandbox.service import Service

USER = "moorage"
SECRET = "sandbox"


class Bmc(Service):
    def __init__(self, root: Path, port: int, secret_key: str) -> None:
        super().__init__(root, "bmc", [port])
        self.root, self.port = root, port
        self.url = f"http://{HOST}:{port}"
        self.password = hmac.new(secret_key.encode(), b"bmc", hashlib.sha256).hexdigest()[:20]

    @property
    def login(self) -> dict[str, str | bool]:
        """The secret with which a site worker signs in."""
        return {"user": USER, "password": self.password, "allow_http": True}

    def launch(self) -> None:
        self.spawn([sys.executable, "-P", "-m", "portal.sandbox.bmc.server", self.root])
