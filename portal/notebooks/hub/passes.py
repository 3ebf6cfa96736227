"""How a browser that the hub knows becomes known on its owner's host, which can't see the hub's cookies."""

import secrets
import time

from tornado.web import create_signed_value, decode_signed_value

from portal.notebooks.hub.options import Options

TICKET_SECONDS = 30
PASS_DAYS = 14


class Passes:
    def __init__(self, options: Options) -> None:
        self._key = options.key("passes")
        self._tickets: dict[tuple[str, str], tuple[float, str]] = {}

    def ticket(self, user: str, login: str) -> str:
        now, ticket = time.monotonic(), secrets.token_urlsafe(32)
        self._tickets = {key: value for key, value in self._tickets.items() if value[0] > now}
        self._tickets[user, ticket] = now + TICKET_SECONDS, login
        return ticket

    def exchange(self, user: str, ticket: str) -> str:
        """A pass, for a cookie. Empty if the ticket is used, old or another's."""
        until, login = self._tickets.pop((user, ticket), (0.0, ""))
        return create_signed_value(self._key, user, login).decode() if until > time.monotonic() else ""

    def login_of(self, user: str, cookie: str) -> str:
        if not cookie.isascii():
            return ""
        return (decode_signed_value(self._key, user, cookie, PASS_DAYS, min_version=2) or b"").decode()
