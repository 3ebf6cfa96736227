"""The REST API, over the standard library's HTTP client, which starts faster than any other."""

import http.client
import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import click

from portal.cli import saved_login

TIMEOUT_SECONDS = 120
TRIES = 3
LONGEST_PAUSE_SECONDS = 60


class Away(click.ClickException):
    """Worth trying again."""


class Unwelcome(click.ClickException):
    """The token is no good."""


class FileBytes(bytes):
    """A body that is a file of any kind. Other bytes are sent as a site file."""


def new_key() -> str:
    """An idempotency key, which makes it safe to send a submission again."""
    return os.urandom(16).hex()


def given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def segment(text: str, *, slashes: bool = False) -> str:
    """A user's text as one part of a path. Only a route that expects them may be given its slashes."""
    if not text.strip("./"):
        raise click.ClickException(f"{text!r} is not a name.")
    return quote(text if slashes else text.replace("/", " "), safe="", errors="replace")


def _connect_to(address: tuple[str, int], *rest: Any) -> socket.socket:
    # Browsers know that *.localhost is this machine, but many resolvers don't.
    host, port = address
    return socket.create_connection(("localhost" if host.endswith(".localhost") else host, port), *rest)


def _credentials() -> tuple[str, str]:
    """The environment comes first. A saved token goes only to the address that gave it."""
    url, token = (os.environ.get(name, "").strip() for name in ("MOORAGE_URL", "MOORAGE_TOKEN"))
    if not token and (saved := saved_login.load()) and url.rstrip("/") in ("", saved["url"]):
        return saved["url"], saved["token"]
    if not url or not token:
        raise click.ClickException(
            "Set MOORAGE_URL and MOORAGE_TOKEN, or run `moorage login URL`. "
            "`moorage sandbox info` shows a sandbox's."
        )
    return url, token


class Client:
    def __init__(self, url: str = "", token: str = "", *, timeout: float = TIMEOUT_SECONDS) -> None:
        url, self._token = (url, token) if url else _credentials()
        if not (self._token.isascii() and self._token.isprintable()):
            raise click.ClickException("MOORAGE_TOKEN is not a token. Copy it again.")
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            self._connection = kind(parts.hostname or "\n", parts.port, timeout=timeout)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise click.ClickException(f"MOORAGE_URL is {url!r}. Write it as https://HOST.") from None
        setattr(self._connection, "_create_connection", _connect_to)  # noqa: B010
        self._url = url
        self._prefix = parts.path.rstrip("/").removesuffix("/api/v1") + "/api/v1/"

    def open(
        self, method: str, path: str, query: Mapping[str, object], body: object = None, key: str = ""
    ) -> http.client.HTTPResponse:
        """A request is sent again only if that is harmless: it reads, or it has an idempotency key."""
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        if isinstance(body, FileBytes):
            headers["Content-Type"] = "application/octet-stream"
        elif body is not None:
            headers["Content-Type"] = "application/yaml" if isinstance(body, bytes) else "application/json"
        if key:
            headers["Idempotency-Key"] = quote(key, errors="replace")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        target = f"{self._prefix}{path}?{urlencode(given(query), doseq=True, errors='replace')}"
        for tries_left in reversed(range(TRIES if method == "GET" or key else 1)):
            try:
                self._connection.request(method, target, data, headers)
                response = self._connection.getresponse()
                break
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                if not tries_left:
                    raise click.ClickException(f"Moorage at {self._url} did not answer: {error}") from None
                time.sleep(0.3)
        if response.status == 429 and (pause := response.getheader("Retry-After", "")).isdecimal():
            seconds = min(int(pause), LONGEST_PAUSE_SECONDS)
            click.echo(f"Note: too many requests. Waiting {seconds} s.", err=True)
            self.hang_up()
            time.sleep(seconds)
            return self.open(method, path, query, body, key)
        if response.status == 401:
            raise Unwelcome(self._complaint(response))
        if response.status >= 300:
            raise (Away if response.status == 503 else click.ClickException)(self._complaint(response))
        return response

    def _complaint(self, response: http.client.HTTPResponse) -> str:
        try:
            return json.loads(response.read())["error"]["message"]
        except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException):
            return f"{self._url} answered {response.status} {response.reason}. Is MOORAGE_URL right?"

    def pieces(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        try:
            while piece := response.read(1 << 16):
                yield piece
        except (OSError, http.client.HTTPException) as error:
            raise click.ClickException(f"The answer from {self._url} was cut short: {error}") from None

    def call(self, method: str, path: str, /, body: object = None, *, key: str = "", **query: object) -> Any:
        data = b"".join(self.pieces(self.open(method, path, query, body, key)))
        try:
            return json.loads(data) if data else None
        except ValueError:
            raise click.ClickException(
                f"{self._url} did not answer as Moorage does. Is MOORAGE_URL right?"
            ) from None

    def hang_up(self) -> None:
        self._connection.close()

    def get(self, path: str, /, **query: Any) -> Any:
        return self.call("GET", path, **query)

    def post(self, path: str, body: object = None, **options: Any) -> Any:
        return self.call("POST", path, body, **options)

    def all(self, path: str, /, **query: object) -> list[dict[str, Any]]:
        """Every page's rows."""
        page = self.get(path, limit=1000, **query)
        rows = page["results"]
        while page["next"]:
            cursor = dict(parse_qsl(urlsplit(page["next"]).query))["cursor"]
            page = self.get(path, limit=1000, cursor=cursor, **query)
            rows += page["results"]
        return rows
