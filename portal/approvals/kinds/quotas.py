import math
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from django.utils import timezone
from django.utils.translation import gettext as _

from federation.actions.clusters import find_cluster
from portal.approvals.effects import Change, Effect, Size, figure
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask
from scheduling.actions.quotas import draft_quota, set_quota
from scheduling.actions.sharing import SHARES_LOCK
from scheduling.models import Quota
from scheduling.reading.fleet import Fleet
from scheduling.reading.terms import allowed, used_so_far
from tenants.access import Actor
from tenants.errors import NotFound, Refused
from tenants.locks import lock_until_commit
from tenants.models import Institution, Project, Tenant
from tenants.models.approvals import Approval, Kind


@dataclass(frozen=True, kw_only=True)
class QuotaAsk(Ask):
    """Without a project it is for an institution, or else the whole tenant, and only an owner asks."""

    kind = Kind.QUOTA

    amount: Decimal
    per: str = ""
    gpu_model: str = ""
    cluster: str = ""
    institution: str = ""

    def authorise(self, actor: Actor, approval: Approval) -> None:
        if approval.project:
            super().authorise(actor, approval)
        elif not actor.can("manage_tenant", approval.tenant):
            raise Refused(_("Name a project. Only an owner asks for the whole tenant."), "project")

    def checked(self, actor: Actor, approval: Approval) -> Self:
        if self.institution and approval.project:
            raise Refused(_("A quota is a project's or an institution's, and not both."), "institution")
        try:
            cluster = find_cluster(self.cluster) if self.cluster else None
        except NotFound as error:
            raise Refused(str(error), "cluster") from None
        quota = draft_quota(Fleet(timezone.now()), self.amount, self.per, self.gpu_model)
        return replace(self, gpu_model=quota.gpu_model, cluster=cluster.name if cluster else "")

    def lock(self, approval: Approval) -> None:
        lock_until_commit(SHARES_LOCK)

    def subject(self) -> str:
        return "/".join([self.institution, self.per, self.gpu_model, self.cluster])

    def _measure(self) -> str:
        measure = _("GPU-hours a %s") % self.per if self.per else _("GPUs at once")
        narrowed = ", ".join(filter(None, [self.gpu_model, self.cluster]))
        return f"{measure} ({narrowed})" if narrowed else measure

    def title(self, approval: Approval) -> str:
        whom = approval.project.slug if approval.project else self.institution or _("the whole tenant")
        words = {"amount": figure(self.amount), "measure": self._measure(), "whom": whom}
        return _("%(amount)s %(measure)s for %(whom)s") % words

    def _holder(self, approval: Approval, facts: Facts) -> Project | Institution | Tenant | None:
        if self.institution:
            return facts.institutions.get((approval.tenant_id, self.institution))
        return approval.project or approval.tenant

    def _alike(self, holder: Project | Institution | Tenant, facts: Facts) -> Quota | None:
        for quota in facts.quotas:
            kind = (quota.holder, quota.per, quota.gpu_model, quota.cluster.name if quota.cluster else "")
            if kind == (holder, self.per, self.gpu_model, self.cluster):
                return quota
        return None

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        holder = self._holder(approval, facts)
        if holder is None:
            return Effect(obstacle=_("There is no institution %s.") % self.institution, field="institution")
        if self.cluster and self.cluster not in facts.fleet.clusters:
            return Effect(obstacle=_("There is no cluster %s.") % self.cluster, field="cluster")
        quota, notes = self._alike(holder, facts), []
        changes = (
            Change(self._measure(), figure(quota.amount) if quota else _("No limit"), figure(self.amount)),
        )
        if (outer := self._alike(approval.tenant, facts)) and outer != quota and allowed(outer) < self.amount:
            notes.append(_("The whole tenant's quota of %s still applies.") % figure(allowed(outer)))
        if quota is None:
            return Effect(changes, (_("There is no such quota now, so this adds a limit."), *notes))
        if quota.amount == self.amount:
            return Effect(changes, obstacle=_("That is its quota already."), field="amount")
        notes.append(_("%s are used.") % figure(used_so_far(quota, facts.now)))
        if allowed(quota) != quota.amount:
            notes.append(_("An override of %s stands in for it until it expires.") % figure(allowed(quota)))
        more = math.ceil(self.amount - quota.amount)
        return Effect(changes, tuple(notes), size=Size(more, self.per, self.gpu_model) if more > 0 else None)

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        holder = self._holder(approval, facts)
        assert holder is not None
        set_quota(actor, holder, self.amount, per=self.per, cluster=self.cluster, gpu_model=self.gpu_model)
