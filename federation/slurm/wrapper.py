"""Calling the wrapper on a cluster: as a person, or within the cluster's rules as root."""

import json
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from federation.slurm.access import Access
from federation.slurm.errors import NotReady, Rejected, Unreachable, Unreadable
from federation.slurm.launch import complaint
from federation.slurm.shell import Shell

WRAPPER_SOURCE = Path(__file__).with_name("as_user.py")
FIRST_PERSON_UID = 1000
NOBODY_UID = 65534

# Given names, the uids that their accounts must have, where that is known.
Uids = Callable[[Collection[str]], Mapping[str, int]]


class Wrapper:
    def __init__(self, cluster: str, access: Access, shell: Shell, timeout: float, uids: Uids) -> None:
        self._cluster = cluster
        self._access = access
        self._shell = shell
        self._timeout = timeout
        self._uids = uids
        self._expected: dict[str, int | None] = {}

    def expect(self, names: Collection[str]) -> None:
        """Look their uids up now, so that other threads need no database."""
        if unknown := set(names) - self._expected.keys():
            self._expected |= dict.fromkeys(unknown) | dict(self._uids(unknown))

    def people(self, names: Collection[str]) -> tuple[frozenset[str], dict[str, str]]:
        """The names that have a person's account on the cluster, and why any account is the wrong one."""
        if self._access.shared_user or not names:
            return frozenset(names) & {self._access.shared_user}, {}
        reply = self._shell.run(("getent", "passwd", "--", *names), timeout=self._timeout)
        if reply.status not in (0, 2):  # 2 says that some were not found
            raise Unreachable(f"getent: {complaint(reply.errors)}")
        entries = (line.split(":") for line in reply.output.splitlines())
        found = {e[0]: int(e[2]) for e in entries if FIRST_PERSON_UID <= int(e[2]) != NOBODY_UID}
        self.expect(found)
        wrong = {
            name: f"The Unix account {name} on {self._cluster} has the uid {uid}, and should have "
            f"{self._expected[name]}, so nothing runs as it. Staff can put that right."
            for name, uid in found.items()
            if self._expected[name] not in (None, uid)
        }
        return frozenset(found.keys() - wrong.keys()), wrong

    @property
    def _as_itself(self) -> tuple[str, ...]:
        if self._access.ssh_host:
            return (self._access.wrapper,)
        return (sys.executable, "-I", "-S", str(WRAPPER_SOURCE))

    @property
    def as_root(self) -> tuple[str, ...]:
        access = self._access
        return ("sudo", "--non-interactive", "--", access.wrapper, "provide", access.provision_rules)

    def _call(
        self, argv: tuple[str, ...], who: str, request: Mapping[str, object], timeout: float
    ) -> list[dict[str, Any]]:
        reply = self._shell.run(argv, stdin=json.dumps(request), timeout=timeout)
        if reply.status and not reply.output and reply.errors.startswith(("sudo:", "Sorry,")):
            raise NotReady(f"Moorage may not act as {who} on {self._cluster}: {complaint(reply.errors)}")
        if not reply.output and "moorage-as-user: unknown action" in reply.errors:
            raise Rejected(f"The wrapper on {self._cluster} can't do this yet. Staff can install the new one")
        if not reply.output:
            raise Unreachable(f"The wrapper failed: {complaint(reply.errors)}")
        try:
            return [json.loads(line) for line in reply.output.splitlines()]
        except (ValueError, RecursionError) as error:
            raise Unreadable("The wrapper's answer was cut short") from error

    def as_user(self, user: str, request: Mapping[str, object], timeout: float) -> list[dict[str, Any]]:
        if self._access.shared_user:
            return self._call(self._as_itself, user, request, timeout)
        present, wrong = self.people([user])
        if user not in present:
            raise NotReady(wrong.get(user, f"{self._cluster} has no person's Unix account named {user}"))
        argv = ("sudo", "--non-interactive", f"--user={user}", "--", self._access.wrapper)
        return self._call(argv, user, request, timeout)

    def provide(self, request: Mapping[str, object], extra_seconds: float = 0) -> dict[str, Any]:
        if not (self._access.shared_user or self._access.provision_rules):
            raise Rejected(f"Staff haven't set {self._cluster} up to make accounts and folders")
        argv = self._as_itself if self._access.shared_user else self.as_root
        return self._call(argv, "root", request, self._timeout + extra_seconds)[0]
