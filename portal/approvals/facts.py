"""What the effects of some requests rest on. Each part is read once for them all, if any of them needs it."""

from collections.abc import Collection
from functools import cached_property

from django.utils import timezone

from federation.models import Volume, VolumeGrant
from federation.models.folders import ProjectFolder
from inference.models import Endpoint
from inference.reading.budgets import Window, windows_of
from scheduling.actions.planning import Planner
from scheduling.models import Quota
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from scheduling.reading.terms import quotas_at
from tenants.models import Institution, Membership, Project
from tenants.models.approvals import Approval, Kind


class Facts:
    def __init__(self, approvals: Collection[Approval]) -> None:
        self.now = timezone.now()
        self._approvals = approvals
        self._tenants = {approval.tenant_id for approval in approvals}

    def _projects(self, kind: Kind) -> set[Project]:
        return {each.project for each in self._approvals if each.project and each.kind == kind}

    def _asked(self, kind: Kind, name: str) -> set[str]:
        return {each.asked[name] for each in self._approvals if each.kind == kind}

    @cached_property
    def members(self) -> set[tuple[int, int]]:
        """The tenant and user of each requester who still has a role."""
        requesters = {approval.requester_id for approval in self._approvals}
        roles = Membership.objects.filter(tenant__in=self._tenants, user__in=requesters, user__is_active=True)
        return set(roles.values_list("tenant", "user"))

    @cached_property
    def taken_slugs(self) -> set[tuple[int, str]]:
        taken = Project.objects.filter(tenant__in=self._tenants, slug__in=self._asked(Kind.PROJECT, "slug"))
        return set(taken.values_list("tenant", "slug"))

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.now)

    @cached_property
    def quotas(self) -> list[Quota]:
        return list(quotas_at(self.now).filter(tenant__in=self._tenants))

    @cached_property
    def institutions(self) -> dict[tuple[int, str], Institution]:
        rows = Institution.objects.filter(tenant__in=self._tenants).select_related("tenant")
        return {(row.tenant_id, row.slug): row for row in rows}

    @cached_property
    def windows(self) -> dict[int, tuple[Window, Window]]:
        return windows_of(self._projects(Kind.BUDGET), self.now)

    @cached_property
    def planner(self) -> Planner:
        return Planner(Diary(self.fleet), self._projects(Kind.RESERVATION))

    @cached_property
    def shared_models(self) -> dict[str, Endpoint]:
        shared = Endpoint.unscoped.filter(tenant=None, retired_at=None)
        rows = shared.filter(name__in=self._asked(Kind.MODEL, "model")).prefetch_related("tenants")
        return {row.name: row for row in rows}

    @cached_property
    def regional(self) -> set[int]:
        """The tenants that keep to some regions, or have a project that does."""
        narrowed = Project.objects.filter(tenant__in=self._tenants).exclude(regions=[])
        whole = {approval.tenant_id for approval in self._approvals if approval.tenant.regions}
        return whole.union(narrowed.values_list("tenant", flat=True))

    @cached_property
    def volumes(self) -> dict[str, Volume]:
        return {row.name: row for row in Volume.objects.filter(name__in=self._asked(Kind.STORAGE, "volume"))}

    @cached_property
    def grants(self) -> set[tuple[int, int]]:
        grants = VolumeGrant.objects.filter(project__in=self._projects(Kind.STORAGE))
        return set(grants.values_list("project", "volume"))

    @cached_property
    def folders(self) -> dict[tuple[int, int], ProjectFolder]:
        rows = ProjectFolder.objects.filter(project__in=self._projects(Kind.STORAGE))
        return {(row.project_id, row.volume_id): row for row in rows}
