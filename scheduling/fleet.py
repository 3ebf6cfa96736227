"""Reading the fleet and the contracts into the frozen values that the pure cores take."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime

from django.db.models import BigIntegerField, F, Sum
from django.db.models.functions import Greatest
from django_scopes import scopes_disabled

from federation.models import Cluster, Node
from federation.slurm.records import NodeState
from scheduling.models import Attempt, Commitment, TierPolicy
from scheduling.placement.choice import Choice, Verdict, choose
from scheduling.placement.snapshot import Allowance, Need, NodeView, Pool
from scheduling.policy.tiers import DEFAULT_TIMES, TierTimes
from scheduling.policy.weights import UNITS_PER_GPU, weights_of
from tenants.models import Tenant
from tenants.standing import Standing, standing
from tenants.tiers import Tier

Place = tuple[str, str]  # a cluster's name and a GPU model


def tier_times() -> dict[Tier, TierTimes]:
    edited = {
        Tier(row.tier): TierTimes(
            row.default_minutes, row.max_minutes, row.grace_seconds, row.min_run_seconds
        )
        for row in TierPolicy.objects.all()
    }
    return DEFAULT_TIMES | edited


def committed_gpus(tenant: Tenant, now: datetime) -> Counter[Place]:
    committed: Counter[Place] = Counter()
    in_force = Commitment.objects.filter(contract__tenant=tenant, starts__lte=now, ends__gt=now)
    for cluster, model, gpus in in_force.values_list("cluster__name", "gpu_model", "gpus"):
        committed[cluster, model] += gpus
    return committed


def _units_asked_for(**which: object) -> Counter[Place]:
    """By work that runs, or would start if there were room."""
    attempts = Attempt.objects.filter(ended_at=None, **which).exclude(
        state=Attempt.State.QUEUED, deferred=True
    )
    asked = Greatest("units", F("gpus_held") * UNITS_PER_GPU, output_field=BigIntegerField())
    sums = attempts.order_by().values_list("cluster__name", "gpu_model").annotate(total=Sum(asked))
    return Counter({(cluster, model): int(units) for cluster, model, units in sums})


def _view(node: Node) -> NodeView:
    features = frozenset(node.features)
    return NodeView(
        name=node.name, gpus=node.gpus, cpus=node.cpus, memory_mb=node.memory_mb, features=features
    )


class Fleet:
    """One look at the fleet, which counts what is placed through it."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.times = tier_times()
        self.clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
        self._standings: dict[int, Standing] = {}
        self._allowances: dict[int, Allowance] = {}
        self._in_use: dict[tuple[int, Tier], Counter[Place]] = defaultdict(Counter)
        by_cluster = defaultdict(list)
        for node in Node.objects.all():
            by_cluster[node.cluster_id].append(node)
        with scopes_disabled():  # everyone's waiting jobs stand between a new one and an idle GPU
            waiting = _units_asked_for(state=Attempt.State.QUEUED)
        self.pools: list[Pool] = []
        for cluster in self.clusters.values():
            self._add_pools(cluster, by_cluster[cluster.pk], waiting)

    def _add_pools(self, cluster: Cluster, nodes: list[Node], waiting: Counter[Place]) -> None:
        by_model = defaultdict(list)
        for node in nodes:
            if node.gpu_model or not node.gpus:
                by_model[node.gpu_model].append(node)
        for model, members in by_model.items():
            idle = sum(node.gpus - len(node.busy) for node in members if node.state == NodeState.UP)
            pool = Pool(
                cluster=cluster.name,
                gpu_model=model,
                nodes=tuple(map(_view, members)),
                weights=weights_of(members if model else nodes),
                online=cluster.online,
                closed="" if cluster.membership == Cluster.Membership.OPEN else cluster.membership,
                pyxis=cluster.pyxis,
                max_array_size=cluster.max_array_size,
                spare_gpus=max(0, idle - waiting[cluster.name, model] // UNITS_PER_GPU),
            )
            self.pools.append(pool)

    def standing(self, tenant: Tenant) -> Standing:
        if tenant.pk not in self._standings:
            self._standings[tenant.pk] = standing(tenant, self.now)
        return self._standings[tenant.pk]

    def allowance(self, tenant: Tenant) -> Allowance:
        if tenant.pk not in self._allowances:
            for tier in (Tier.GUARANTEED, Tier.FLEXIBLE):
                self._in_use[tenant.pk, tier] = _units_asked_for(
                    workload__project__tenant=tenant, workload__tier=tier
                )
            self._allowances[tenant.pk] = Allowance(
                burst=self.standing(tenant).burst,
                committed=committed_gpus(tenant, self.now),
                guaranteed_in_use=self._in_use[tenant.pk, Tier.GUARANTEED],
                flexible_in_use=self._in_use[tenant.pk, Tier.FLEXIBLE],
            )
        return self._allowances[tenant.pk]

    def choose(self, tenant: Tenant, need: Need) -> Choice:
        return choose(need, self.allowance(tenant), self.pools)

    def take(self, tenant: Tenant, need: Need, chosen: Verdict) -> None:
        place = chosen.cluster, chosen.gpu_model
        self._in_use[tenant.pk, need.tier][place] += chosen.units
        for index, pool in enumerate(self.pools):
            if (pool.cluster, pool.gpu_model) == place and pool.spare_gpus and need.shape.gpus:
                self.pools[index] = replace(pool, spare_gpus=max(0, pool.spare_gpus - need.gpus_at_once))
