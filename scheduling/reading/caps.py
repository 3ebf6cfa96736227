"""Quotas and burst ceilings, and the place in Slurm where each job counts against them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scheduling.models import Attempt, Quota, Share
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.fleet import Fleet
from scheduling.reading.jobs import Job, jobs_of
from scheduling.reading.owners import counts, institutions_of
from scheduling.reading.terms import gpus_allowed, quotas_at
from tenants import slurm_names
from tenants.models import Project, Tenant
from tenants.standing import standings
from tenants.tiers import Tier


class SlotKey(NamedTuple):
    cluster: int
    account: str = ""
    unix_user: str = ""
    partition: str = ""

    @classmethod
    def of(cls, share: Share) -> "SlotKey":
        return cls(share.cluster_id, share.account, share.unix_user, share.partition)


@dataclass(frozen=True, eq=False)
class Cap:
    tenant: Tenant
    quota: Quota | None  # None for the burst ceiling
    gpus: int | None  # None while it counts GPU-hours, and some are left
    partitions: frozenset[tuple[int, str]] = frozenset()  # by cluster, those where its model is

    @property
    def name(self) -> str:
        return self.quota.title if self.quota else "the contract's burst ceiling"

    @property
    def shared(self) -> bool:
        return self.quota is None or not self.quota.per

    @property
    def by_member(self) -> bool:
        """Slurm can't limit an account's use of one partition, or some of its users together."""
        return self.quota is not None and bool(self.quota.gpu_model or self.quota.institution_id)

    @cached_property
    def account(self) -> str:
        if self.quota is None:
            return ""
        project = self.quota.project
        return project.slurm_account if project else slurm_names.tenant_account(self.tenant.slug)

    def reaches(self, cluster: int, partition: str | None = None) -> bool:
        if self.quota is None:
            return True
        there = partition is None or not self.quota.gpu_model or (cluster, partition) in self.partitions
        return there and self.quota.cluster_id in (None, cluster)

    def held_by(self, attempt: Job) -> int:
        return attempt.gpus_held * UNITS_PER_GPU if self.quota else attempt.units_held

    def asked_by(self, attempt: Job) -> int:
        return attempt.gpus * UNITS_PER_GPU if self.quota else attempt.units


class Caps:
    """Every tenant's. Read it outside any scope."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        tenants = list(Tenant.objects.exclude(state=Tenant.State.OFFBOARDED))
        standing, quotas = (
            standings(tenants, fleet.now),
            list(quotas_at(fleet.now).filter(tenant__in=tenants)),
        )
        self.institutions = institutions_of(quotas)
        self.all = [Cap(tenant, None, standing[tenant.pk].burst) for tenant in tenants]
        self.all += [Cap(q.tenant, q, gpus_allowed(q, fleet.now), self._partitions(q)) for q in quotas]
        self.by_tenant: dict[int, list[Cap]] = defaultdict(list)
        for cap in self.all:
            self.by_tenant[cap.tenant.pk].append(cap)

    def _partitions(self, quota: Quota) -> frozenset[tuple[int, str]]:
        """A job in the partition of all nodes may land on the model, so it counts too."""
        return frozenset(
            (self.fleet.clusters[cluster].pk, partition)
            for cluster, model in (self.fleet.aliases(quota.gpu_model) if quota.gpu_model else ())
            for partition in (slurm_names.model_partition(model), slurm_names.ALL_PARTITION)
        )

    def counts(self, cap: Cap, project_id: int, user_id: int | None) -> bool:
        """The project is one of the cap's tenant's."""
        institution = self.institutions.get((cap.tenant.pk, user_id))
        return cap.quota is None or counts(cap.quota, project_id, institution)

    @cached_property
    def _accounts(self) -> dict[int, str]:
        """Of the projects at work. Only limits on members need them."""
        projects = Project.objects.filter(pk__in={attempt.project_id for attempt in self.attempts})
        return {project.pk: project.slurm_account for project in projects.select_related("tenant")}

    def _slot(self, cap: Cap, attempt: Job) -> SlotKey | None:
        cluster = attempt.cluster_id
        if cap.quota is None:
            return SlotKey(cluster) if attempt.tier == Tier.FLEXIBLE else None
        if not (
            self.counts(cap, attempt.project_id, attempt.user_id) and cap.reaches(cluster, attempt.partition)
        ):
            return None
        if not cap.by_member:
            return SlotKey(cluster, cap.account)
        member = self._accounts[attempt.project_id], attempt.unix_user, attempt.partition
        return SlotKey(cluster, *member) if attempt.unix_user else None

    @cached_property
    def attempts(self) -> list[Job]:
        """Those that hold or want GPUs on a cluster that hasn't been given up, the oldest first."""
        live = Attempt.objects.filter(ended_at=None, cluster__given_up_at=None, cluster__in=self.fleet.names)
        return jobs_of(
            live.exclude(waiting=0, units_held=0, gpus_held=0).order_by("workload__created_at", "pk")
        )

    @cached_property
    def counted(self) -> dict[Cap, list[tuple[SlotKey, Job]]]:
        counted: dict[Cap, list[tuple[SlotKey, Job]]] = {cap: [] for cap in self.all}
        for attempt in self.attempts:
            for cap in self.by_tenant[attempt.tenant_id]:
                if slot := self._slot(cap, attempt):
                    counted[cap].append((slot, attempt))
        return counted

    def holding(self, cap: Cap) -> list[Job]:
        """A move's two attempts count once: as its source until its destination has started."""
        attempts = [attempt for _, attempt in self.counted[cap] if attempt.gpus_held]
        relieved = {attempt.relieves_id for attempt in attempts}
        return [attempt for attempt in attempts if attempt.pk not in relieved]
