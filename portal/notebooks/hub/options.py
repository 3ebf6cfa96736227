"""All that the hub is told."""

import hashlib
import hmac
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from portal.notebooks.names import SHORTEST_SECRET


class Misconfigured(Exception):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    moorage_url: str
    url: str  # the hub's own, as browsers know it
    secret: str = field(repr=False)
    host: str
    port: int
    folder: Path

    @property
    def domain(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def local_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def origin_of(self, user: str) -> str:
        return self.url.replace("://", f"://{user}.", 1)

    def cookie(self, name: str) -> str:
        """With the prefix, one notebook can't plant a cookie on the hub, or on another."""
        return f"{'__Host-' if self.secure else ''}moorage-{name}"

    def key(self, purpose: str) -> bytes:
        """Worked out, so that a restart signs nobody out."""
        return hmac.new(self.secret.encode(), purpose.encode(), hashlib.sha256).digest()


def _url(name: str) -> str:
    url = os.environ.get(name, "").strip().rstrip("/").lower()
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and not parts.path and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise Misconfigured(f"set {name} to a scheme and a host, such as https://example.net.")
    return url.removesuffix(":443" if parts.scheme == "https" else ":80")


def from_environment(host: str, port: int, folder: Path) -> Options:
    moorage_url, url = _url("MOORAGE_URL"), _url("MOORAGE_HUB_URL")
    if len(secret := os.environ.get("MOORAGE_HUB_SECRET", "")) < SHORTEST_SECRET:
        raise Misconfigured(
            f"set MOORAGE_HUB_SECRET to Moorage's own, of {SHORTEST_SECRET} characters or more."
        )
    return Options(moorage_url=moorage_url, url=url, secret=secret, host=host, port=port, folder=folder)
