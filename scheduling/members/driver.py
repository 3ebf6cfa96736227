"""What a member's site worker asks of it. Nothing that comes back is used before it has been checked."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from federation.actions.members import own_identity
from federation.credentials import connect_member
from federation.members.client import Declined
from federation.models import Cluster
from federation.slurm.errors import Unreachable
from scheduling.members import wire
from scheduling.models import Attempt

Json = dict[str, Any]


class Member:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self._client = cluster, connect_member(cluster)
        self._prefix = f"{own_identity()}:{cluster.pk}:"
        project = self._client.access.project
        self._project = {"project": project} if project else {}

    def key_of(self, attempt: Attempt) -> str:
        """Its idempotency key, which is the same after any crash."""
        return f"{self._prefix}{attempt}"

    def attempt_in(self, key: str) -> str:
        """As `str(attempt)` gives it."""
        return key.removeprefix(self._prefix)

    def _read(self, form: Any, method: str, path: str, **request: Any) -> Json:
        """A refusal to answer says nothing of any job. Nor does an answer from some other Moorage."""
        try:
            answer = wire.checked(form, self._client.call(method, path, **request))
        except Declined as error:
            raise Unreachable(f"It answered {error.status}: {error}") from None
        known = self.cluster.offer and self.cluster.offer["identity"]
        sent = Attempt.objects.filter(cluster=self.cluster, ended_at=None, sent_at__isnull=False)
        if known and known != answer["identity"] and sent.exists():
            raise Unreachable("Its access file leads to another Moorage than the one that has its work")
        return answer

    def offer(self) -> Json:
        region = {"region": self.cluster.region} if self.cluster.region else {}
        return self._read(wire.OfferSerializer, "GET", "offer/", query=self._project | region)

    def work(
        self, attempts: Collection[Attempt], *, others: bool = False, since: datetime | None = None
    ) -> dict[str, Json]:
        """By key. With `others`, also whatever else of ours goes on there, or has ended `since`."""
        keys = [self.key_of(attempt) for attempt in attempts]
        found: dict[str, Json] = {}
        more = {"prefix": self._prefix} | ({"since": since.isoformat()} if since else {}) if others else {}
        for first in range(0, max(len(keys), others), wire.MOST_KEYS):
            body = self._project | {"keys": keys[first : first + wire.MOST_KEYS]} | ({} if first else more)
            listed = self._read(wire.TakenSerializer, "POST", "offer/work/", body=body)["workloads"]
            found |= {work["key"]: work for work in listed if work["key"].startswith(self._prefix)}
        return found

    def submit(self, attempt: Attempt, request: Mapping[str, object]) -> str:
        """Returns the member's id for it. After an Unreachable, the member may or may not have it."""
        body = {**request, "idempotency_key": self.key_of(attempt)}
        return wire.checked(wire.AcceptedSerializer, self._client.call("POST", "workloads/", body))["id"]

    def cancel(self, remote_id: str) -> None:
        try:
            self._client.call("POST", f"workloads/{remote_id}/cancel/")
        except Declined as error:
            if error.status not in (404, 409):  # it is gone, or has ended by itself
                raise

    def output(self, remote_id: str, stream: str, offset: int, limit: int) -> Json:
        query = {"stream": stream, "offset": offset, "limit": limit}
        piece = self._client.call("GET", f"workloads/{remote_id}/logs/", query=query)
        return wire.checked(wire.PieceSerializer, piece)
