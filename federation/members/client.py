"""One call to another Moorage. It raises the Slurm driver's errors, which mean the same here."""

import json
import ssl
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import httpx

from federation.members.access import MemberAccess
from federation.slurm.errors import Rejected, Unreachable, Unreadable

MOST_BYTES = 64 * 1024 * 1024
MOST_WORDS = 1000


class Declined(Rejected):
    """The member itself turned the request down, so it changed nothing."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@lru_cache(maxsize=16)
def _trusting(ca_file: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()


class MemberClient:
    def __init__(self, access: MemberAccess, timeout: float) -> None:
        self.access, self._timeout = access, timeout
        self._root = access.url.rstrip("/").removesuffix("/api/v1") + "/api/v1/"

    def _exchange(self, method: str, path: str, **request: Any) -> tuple[int, bytes]:
        """No redirect is followed and no proxy is used, so the token goes only where the access file says."""
        access, body, deadline = self.access, bytearray(), time.monotonic() + self._timeout
        headers = {"Authorization": f"Bearer {access.token}", "Accept": "application/json"}
        with (
            httpx.Client(verify=_trusting(access.ca_file), timeout=self._timeout, trust_env=False) as http,
            http.stream(method, self._root + path, headers=headers, **request) as response,
        ):
            for piece in response.iter_bytes():
                body += piece
                if len(body) > MOST_BYTES or time.monotonic() > deadline:
                    raise Unreachable(f"The answer of {access.url} was too long, or too slow")
            return response.status_code, bytes(body)

    def call(
        self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None
    ) -> Any:
        url = self.access.url
        try:
            status, text = self._exchange(method, path, json=body, params=query)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise Unreachable(f"{url} did not answer: {str(error) or type(error).__name__}") from None
        try:
            answer = json.loads(text)
            if status in (200, 201):
                return answer
            message = "".join(filter(str.isprintable, answer["error"]["message"][:MOST_WORDS]))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Unreadable(f"{url} answered {status}, and not as Moorage does") from None
        if status in (400, 404, 409, 413):
            raise Declined(status, message)
        raise Unreachable(f"{url} answered {status}: {message}")
