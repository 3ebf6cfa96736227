"""One poll's or one command's requests, under a login that outlasts them."""

import base64
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from federation.hardware.access import Access
from federation.hardware.bmc import BmcError, Declined, Unsure
from federation.hardware.redfish.documents import Document, link, parts, text
from federation.hardware.redfish.wire import Reply, Unusable, Wire

ROOT = "/redfish/v1/"
MOST_REDIRECTS = 3
MOST_PAGES = 20
MOST_MEMBERS = 128
REDIRECTS = (301, 302, 307, 308)
MISSING = (404, 405, 410, 501)
BUSY = (408, 409, 412, 429, 503)
REFUSED = "The BMC refused the login (401). Check the user and the password."


class Busy(BmcError):
    """The BMC answers, but not with this resource just now."""


@dataclass
class Session:
    """A BMC has few of these, and is slow to give one out."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    headers: dict[str, str] | None = field(default=None, repr=False)
    location: str = field(default="", repr=False)


class Visit:
    def __init__(self, access: Access, session: Session, seconds: float) -> None:
        self.access, self._session = access, session
        self.wire = Wire(access, seconds)
        self._read: dict[str, Document] = {}
        self.busy: BmcError | None = None  # why something was passed over that may be there

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.wire.close()

    def hide(self, words: str) -> str:
        for secret in (self._session.headers or {}).values():
            words = words.replace(secret.removeprefix("Basic "), "***")
        return self.access.hide(words)

    def _follow(self, method: str, path: str, headers: Mapping[str, str], data: object = None) -> Reply:
        for _ in range(MOST_REDIRECTS + 1):
            reply = self.wire.send(method, path, headers, data)
            # Only 307 and 308 promise that a change wasn't made.
            if reply.status_code not in (REDIRECTS if method == "GET" else (307, 308)):
                return reply
            path = reply.headers.get("Location", "")
        raise Unusable("The BMC redirects without end.")

    def _log_in(self) -> dict[str, str]:
        login = self.access.login
        if not login.user:
            return {}
        basic = {
            "Authorization": "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
        }
        reply = self._follow("GET", ROOT, {})
        if reply.status_code == 401:
            return basic
        self._read[ROOT] = root = self._document(ROOT, reply)
        if not (sessions := link(root, "Links", "Sessions")):
            return basic
        try:
            reply = self._follow("POST", sessions, {}, {"UserName": login.user, "Password": login.password})
        except Unsure as error:
            raise BmcError(str(error)) from None
        if reply.status_code == 401:
            raise Declined(REFUSED)
        if reply.status_code >= 300 or not (token := reply.headers.get("X-Auth-Token")):
            return basic  # it has no sessions, or none left
        self._session.location = reply.headers.get("Location") or link(reply.json())
        return {"X-Auth-Token": token}

    def credentials(self, stale: dict[str, str] | None = None) -> dict[str, str]:
        session = self._session
        if not session.lock.acquire(timeout=max(0, self.wire.deadline - time.monotonic())):
            raise BmcError("The BMC is slow to answer a login.")
        try:
            if session.headers is None or session.headers is stale:
                session.headers, session.location = None, ""
                session.headers = self._log_in()
            return session.headers
        finally:
            session.lock.release()

    def log_out(self) -> None:
        session = self._session
        with session.lock, suppress(BmcError):
            headers, location = session.headers, session.location
            session.headers, session.location = None, ""
            if headers and location:
                self._follow("DELETE", location, headers)

    def request(
        self, method: str, path: str, data: object = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        used = self.credentials()
        reply = self._follow(method, path, {**used, **(headers or {})}, data)
        if reply.status_code == 401 and "X-Auth-Token" in used:
            reply = self._follow(method, path, {**self.credentials(used), **(headers or {})}, data)
        if reply.status_code == 401:
            raise Declined(REFUSED)
        return reply

    def complaint(self, path: str, reply: Reply) -> str:
        error = reply.json().get("error")
        said = [text(info, "Message", most=2000) for info in parts(error, "@Message.ExtendedInfo")]
        words = self.hide(next(filter(None, said), text(error, "message", most=2000)))[:300]
        return f"The BMC answered {reply.status_code} for {self.hide(path)[:200]}. {words}".strip()

    def _document(self, path: str, reply: Reply) -> Document:
        if reply.status_code != 200:
            lasting = reply.status_code in MISSING or reply.status_code in (400, 403)
            raise (Unusable if lasting else Busy)(self.complaint(path, reply))
        if not (document := reply.json()):
            raise Busy(f"The BMC's answer for {self.hide(path)[:200]} isn't Redfish's JSON.")
        return document

    def get(self, path: str) -> Document:
        self.credentials()
        if not self._read.get(path):
            self._read[path] = self._document(path, self.request("GET", path))
        return self._read[path]

    def find(self, path: str) -> Document:
        """Empty where a link dangles, leaves the BMC or leads to an error."""
        if not path or path in self._read:
            return self._read.get(path, {})
        try:
            return self.get(path)
        except (Unusable, Busy) as error:
            self.busy = error if isinstance(error, Busy) else self.busy
            return self._read.setdefault(path, {})

    def lack(self, words: str) -> BmcError:
        """What wasn't found may have been behind an error that will pass."""
        return self.busy or Declined(words)

    def pages(self, path: str) -> Iterator[Document]:
        seen: set[str] = set()
        while path not in seen and len(seen) < MOST_PAGES and (page := self.find(path)):
            seen.add(path)
            yield page
            path = text(page, "Members@odata.nextLink", most=1000) or text(page, "@odata.nextLink", most=1000)

    def members(self, path: str) -> list[str]:
        found = (link(member) for page in self.pages(path) for member in parts(page, "Members"))
        return list(dict.fromkeys(islice(filter(None, found), MOST_MEMBERS)))

    def each(self, path: str) -> dict[str, Document]:
        """The members of a collection that can be read, by their paths."""
        return {member: found for member in self.members(path) if (found := self.find(member))}
