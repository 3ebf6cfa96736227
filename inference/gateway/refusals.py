"""Saying no, in OpenAI's shape."""

import math
from collections.abc import Sequence

import orjson

Headers = Sequence[tuple[bytes, bytes]]

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        code: str | None,
        message: str,
        *,
        param: str | None = None,
        kind: str = "",
        retry_after: float | None = None,
        headers: Headers = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = kind or TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.error = {"message": message, "type": kind, "param": param, "code": code}
        self.headers = list(headers)
        if retry_after is not None:
            self.headers.append((b"retry-after", b"%d" % max(1, math.ceil(retry_after))))

    @property
    def body(self) -> bytes:
        return orjson.dumps({"error": self.error})

    def as_event(self, *, named: bool) -> bytes:
        """For a stream that has begun. Those of /v1/responses name their events."""
        if not named:
            return b"data: %b\n\n" % self.body
        event = {**self.error, "type": "error", "error": self.error}
        return b"event: error\ndata: %b\n\n" % orjson.dumps(event)


def invalid(param: str | None, message: str) -> Refusal:
    return Refusal(400, "invalid_value" if param else "invalid_json", message, param=param)


def unknown_key() -> Refusal:
    message = "The key is missing, wrong, expired or revoked. Send one as `Authorization: Bearer KEY`."
    return Refusal(401, "invalid_api_key", message, headers=[(b"www-authenticate", b"Bearer")])


def closed_account(why: str) -> Refusal:
    return Refusal(403, "account_closed", why.replace("no new work starts", "its keys don't work"))


def unknown_model(name: str) -> Refusal:
    message = f"There is no model {name[:100]!r} that this key can use. /v1/models lists those that it can."
    return Refusal(404, "model_not_found", message, param="model")


def unmetered() -> Refusal:
    message = "Usage can't be recorded just now, so nothing is served. Try again shortly."
    return Refusal(503, "metering_unavailable", message, retry_after=2)


def restarting() -> Refusal:
    return Refusal(503, "restarting", "The gateway is restarting.", retry_after=1)


def from_engine(status: int, body: bytes) -> Refusal:
    """Engines differ in how they put an error."""
    if status in (401, 403) or status < 400:
        return Refusal(502, "engine_error", f"The engine answered the gateway with status {status}.")
    try:
        told = orjson.loads(body)
    except ValueError:
        told = None
    told = told.get("error", told) if isinstance(told, dict) else {}
    fields = told if isinstance(told, dict) else {"message": told}
    texts = {name: value[:4000] for name, value in fields.items() if isinstance(value, str)}
    return Refusal(
        status if status < 600 else 502,
        texts.get("code") or (texts.get("type") if status < 500 else "engine_error"),
        texts.get("message") or texts.get("detail") or f"The engine answered with status {status}.",
        param=texts.get("param"),
        retry_after=1 if status in (429, 503) else None,
    )
