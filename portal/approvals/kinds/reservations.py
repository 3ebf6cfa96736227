import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from django.utils import timezone
from django.utils.translation import gettext as _

from portal.approvals.effects import Change, Effect, Size, figure
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask, project_of
from scheduling.actions.contracts import CAPACITY_LOCK
from scheduling.actions.planning import term_of
from scheduling.actions.reserving import book_reservation
from scheduling.models import Reservation
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused
from tenants.locks import lock_until_commit
from tenants.models.approvals import Approval, Kind


@dataclass(frozen=True, kw_only=True)
class ReservationAsk(Ask):
    """Nothing is set aside while it waits."""

    kind = Kind.RESERVATION

    gpus: int
    gpu_model: str
    ends: datetime
    starts: datetime | None = None
    cluster: str = ""
    name: str = ""

    def checked(self, actor: Actor, approval: Approval) -> Self:
        term_of(self.starts, self.ends, timezone.now())
        audit.assign(Reservation(), {"name": self.name, "gpu_model": self.gpu_model, "gpus": self.gpus})
        return replace(self, gpu_model=self.gpu_model.lower())

    def lock(self, approval: Approval) -> None:
        lock_until_commit(CAPACITY_LOCK)

    def subject(self) -> str:
        asked = self.as_json()
        return "/".join(str(asked[name])[:60] for name in ("gpus", "gpu_model", "cluster", "starts", "ends"))

    def title(self, approval: Approval) -> str:
        words = {"gpus": self.gpus, "model": self.gpu_model.upper(), "whom": project_of(approval).slug}
        return _("Reservation of %(gpus)s %(model)s GPUs for %(whom)s") % words

    def _booking(self, now: datetime) -> dict[str, Any]:
        """One that is approved after its start gets the rest of its time."""
        starts = self.starts if self.starts and self.starts > now else None
        place = {"gpus": self.gpus, "gpu_model": self.gpu_model, "cluster": self.cluster}
        return place | {"starts": starts, "ends": self.ends}

    def desk(self, approval: Approval, facts: Facts) -> Approval.Desk:
        within_ceiling = not self.effect(approval, facts, staff=False).obstacle
        return Approval.Desk.OWNERS if within_ceiling else Approval.Desk.STAFF

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        booking = self._booking(facts.now)
        try:
            row = facts.planner.plan(project_of(approval), **booking)
        except Refused as refusal:
            return Effect(obstacle=str(refusal), field=refusal.field)
        place = {"gpus": row.gpus, "model": row.gpu_model.upper(), "cluster": row.cluster.name}
        changes = (
            Change(_("Reserved"), "", _("%(gpus)s %(model)s GPUs on %(cluster)s") % place),
            Change.of(_("Starts"), "", booking["starts"] or _("On approval")),
            Change.of(_("Ends"), "", row.ends),
        )
        hours = math.ceil(row.gpus * (row.ends - row.starts) / timedelta(hours=1))
        notes = [_("That is %s GPU-hours, in whole nodes.") % figure(hours)]
        try:
            facts.planner.check_ceiling(row)
        except Refused as refusal:
            if not staff:
                return Effect(changes, obstacle=str(refusal), field=refusal.field)
            notes.append(_("It passes the contract's burst ceiling, which only staff can allow."))
        return Effect(changes, tuple(notes), size=Size(hours, of=row.gpu_model))

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        book_reservation(actor, project_of(approval), name=self.name, **self._booking(facts.now))
