"""The terms on which each member's work runs."""

from collections import defaultdict
from collections.abc import Collection

from scheduling.models import Period, Quota
from scheduling.placement.snapshot import Limit, Owner
from scheduling.reading.fleet import Fleet
from scheduling.reading.terms import commitments_in_force, gpus_allowed, quotas_at
from tenants.models import Affiliation, Price, Project
from tenants.models.contracts import effective_by
from tenants.standing import Standing, standings
from tenants.tiers import Tier


def counts(quota: Quota, project_id: int, institution_id: int | None) -> bool:
    """Whether one of the tenant's quotas counts this project's work by a person of this institution."""
    return quota.project_id in (None, project_id) and quota.institution_id in (None, institution_id)


def institutions_of(quotas: Collection[Quota]) -> dict[tuple[int, int | None], int]:
    """By tenant and user, as far as the quotas need to know."""
    wanted = {quota.institution_id for quota in quotas if quota.institution_id}
    rows = Affiliation.objects.filter(institution__in=wanted).values_list("tenant", "user", "institution")
    return {(tenant, user): institution for tenant, user, institution in rows}


class Owners:
    """For some projects, read at once. Their tenants must be in scope."""

    def __init__(self, fleet: Fleet, projects: Collection[Project]) -> None:
        self.projects = {project.pk: project for project in projects}
        tenants, now = {project.tenant for project in projects}, fleet.now
        self._now = now
        self.standings: dict[int, Standing] = standings(tenants, now)
        self._owners: dict[tuple[int, int | None], Owner] = {}

        self._tiers: dict[int, list[Limit]] = {
            pk: [Limit(name="the contract's burst ceiling", gpus=standing.burst, tier=Tier.FLEXIBLE)]
            for pk, standing in self.standings.items()
        }
        # What a commitment has lent to a stand-in comes back, so it doesn't make a request impossible.
        committed = commitments_in_force(now, net=False, contract__tenant__in=tenants)
        for (tenant, cluster, model), gpus in committed.items():
            name = f"the contract's {model} commitment on {cluster}"
            limit = Limit(name=name, gpus=gpus, tier=Tier.GUARANTEED, cluster=cluster, gpu_model=model)
            self._tiers[tenant].append(limit)

        quotas = list(quotas_at(now).filter(tenant__in=tenants))
        self._institutions = institutions_of(quotas)
        self._quotas: dict[int, list[tuple[Quota, Limit]]] = defaultdict(list)
        for quota in quotas:
            if (cap := gpus_allowed(quota, now)) is not None:
                limit = Limit(
                    name=quota.title,
                    gpus=cap,
                    cluster=quota.cluster.name if quota.cluster else "",
                    gpu_model=quota.gpu_model,
                    aliases=fleet.aliases(quota.gpu_model),
                    spent_until=Period(quota.per).around(now)[1].timestamp() if quota.per else None,
                )
                self._quotas[quota.tenant_id].append((quota, limit))

        self._prices: dict[int, dict[tuple[str, Tier], float]] = defaultdict(dict)
        prices = Price.objects.filter(
            effective_by(now), contract__tenant__in=tenants, contract__starts__lte=now, contract__ends__gt=now
        )
        for tenant, model, tier, price in prices.values_list(
            "contract__tenant", "gpu_model", "tier", "per_gpu_hour"
        ):
            self._prices[tenant]["" if model == Price.OTHER_MODELS else model, Tier(tier)] = float(price)

    def standing(self, project_id: int) -> Standing:
        project = self.projects[project_id]
        return self.standings[project.tenant_id].of_project(project, self._now)

    def default_tier(self, project_id: int) -> Tier:
        entitled = {limit.tier for limit in self._tiers[self.projects[project_id].tenant_id] if limit.gpus}
        return next((tier for tier in (Tier.FLEXIBLE, Tier.GUARANTEED) if tier in entitled), Tier.RECLAIMABLE)

    def of(self, project_id: int, user_id: int | None) -> Owner:
        project = self.projects[project_id]
        tenant = project.tenant_id
        institution = self._institutions.get((tenant, user_id))
        if (owner := self._owners.get((project_id, institution))) is None:
            quotas = [
                limit for quota, limit in self._quotas[tenant] if counts(quota, project_id, institution)
            ]
            owner = self._owners[project_id, institution] = Owner(
                tenant=project.tenant.slug,
                project=project.slug,
                priority=self.standings[tenant].priority,
                entitled=sum(limit.gpus for limit in self._tiers[tenant]),
                limits=(*self._tiers[tenant], *quotas),
                prices=self._prices[tenant],
            )
        return owner
