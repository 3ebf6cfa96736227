"""Asking a provider for JSON. Only hosts that staff named are asked, and no redirect is followed."""

import json
import ssl
import time
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx

from tenants.errors import Unavailable
from tenants.identity.claims import text

SECONDS = 10
MOST_BYTES = 20_000_000
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Unanswered(Unavailable):
    def __init__(self, message: str, http_status: int = 0) -> None:
        super().__init__(message)
        self.http_status = http_status


def origin(url: object) -> str:
    """Empty unless it is an https address, or an http one on this machine."""
    if not isinstance(url, str) or not url.isascii() or not url.isprintable() or set(url) & set(" \\#"):
        return ""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return ""
    safe = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
    if not safe or not parts.hostname or "@" in parts.netloc:
        return ""
    host = parts.netloc.lower()
    return f"{parts.scheme}://{host.removesuffix(':443') if (parts.scheme, port) == ('https', 443) else host}"


@cache
def _authorities() -> ssl.SSLContext:
    """The system's, which is where a site keeps its own."""
    return ssl.create_default_context()


def _read(response: httpx.Response, deadline: float) -> bytes:
    body = bytearray()
    for piece in response.iter_bytes():
        body += piece
        if len(body) > MOST_BYTES or time.monotonic() > deadline:
            raise httpx.ReadError("the answer is too long or too slow")
    return bytes(body)


def fetch(method: str, url: str, **options: Any) -> dict[str, Any]:
    where, deadline = url.partition("?")[0], time.monotonic() + 2 * SECONDS
    try:
        with httpx.stream(method, url, timeout=SECONDS, verify=_authorities(), **options) as response:
            body = _read(response, deadline)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise Unanswered(f"{where} did not answer: {error}.") from None
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError):
        answer = None
    if response.status_code != 200:
        code = text(answer.get("error"))[:60] if isinstance(answer, dict) else ""
        why = f" ({code})" if code else ""
        raise Unanswered(f"{where} answered {response.status_code}{why}.", response.status_code)
    if not isinstance(answer, dict):
        raise Unanswered(f"{where} did not answer with a JSON object.")
    return answer
