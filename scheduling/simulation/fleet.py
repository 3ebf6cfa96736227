"""The clusters and contracts on which a trace is replayed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from federation.catalogue import Card, recognise
from scheduling.placement.snapshot import Limit, NodeView, Owner, Place, Pool, Tuning
from scheduling.policy.weights import weights_of
from scheduling.simulation.trace import Job
from tenants.tiers import Tier

ANY_MODEL = "gpu"  # stands for the model where the fleet file names none
MERGED = "merged"


@dataclass(frozen=True, slots=True)
class Node:
    gpus: int
    gpu_model: str = ANY_MODEL
    switch: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Contract:
    reserved: Mapping[Place, int] = field(default_factory=dict)
    burst: int | None = None  # None sets no ceiling
    quota: int | None = None
    priority: int = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    clusters: Mapping[str, Sequence[Node]]
    homes: Mapping[str, str] = field(default_factory=dict)  # by user, account or tenant
    contracts: Mapping[str, Contract] = field(default_factory=dict)  # by tenant
    tenants: Mapping[str, str] = field(default_factory=dict)  # by user
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for nodes in self.clusters.values() for node in nodes)

    def tenant_of(self, job: Job) -> str:
        if job.user in self.tenants:
            return self.tenants[job.user]
        return job.user if job.user in self.contracts else job.account or job.user

    def owner(self, tenant: str) -> Owner:
        """Each call makes new limits, which count separately."""
        terms = self.contracts.get(tenant, Contract())
        limits = [
            Limit(name="the commitment", gpus=gpus, tier=Tier.GUARANTEED, cluster=cluster, gpu_model=model)
            for (cluster, model, _), gpus in terms.reserved.items()
        ]
        if terms.burst is not None:
            limits.append(Limit(name="the burst ceiling", gpus=terms.burst, tier=Tier.FLEXIBLE))
        if terms.quota is not None:
            limits.append(Limit(name="the quota", gpus=terms.quota))
        entitled = sum(terms.reserved.values()) + (self.gpus if terms.burst is None else terms.burst)
        return Owner(tenant=tenant, priority=terms.priority, entitled=entitled, limits=tuple(limits))

    def pools(self) -> tuple[Pool, ...]:
        """Only GPUs are modelled, so a node has one CPU and 1 GiB for each."""
        places: dict[Place, list[NodeView]] = defaultdict(list)
        for cluster, nodes in self.clusters.items():
            for n, node in enumerate(nodes):
                gpus, switch = node.gpus, node.switch
                view = NodeView(name=str(n), gpus=gpus, cpus=gpus, memory_mb=1024 * gpus, switch=switch)
                places[Place(cluster, node.gpu_model)].append(view)
        return tuple(
            Pool(place=place, nodes=tuple(views), weights=weights_of(views), card=card_of(place.gpu_model))
            for place, views in places.items()
        )

    def merged(self) -> "Fleet":
        """The same nodes and contracts under one controller."""
        contracts = {}
        for tenant, terms in self.contracts.items():
            reserved = Counter[Place]()
            for place, gpus in terms.reserved.items():
                reserved[Place(MERGED, place.gpu_model)] += gpus
            contracts[tenant] = replace(terms, reserved=reserved)
        nodes = [node for nodes in self.clusters.values() for node in nodes]
        return replace(self, clusters={MERGED: nodes}, homes={}, contracts=contracts)


def card_of(gpu_model: str) -> Card:
    return recognise(gpu_model) or Card(name=gpu_model)


def homes_of(jobs: Sequence[Job], fleet: Fleet) -> list[str]:
    """Each job's home. People who have none are dealt out, the busiest first, to even the clusters' loads."""
    sizes = {cluster: sum(node.gpus for node in nodes) for cluster, nodes in fleet.clusters.items()}
    loads, homeless, homes = dict.fromkeys(sizes, 0.0), defaultdict(list), []
    for n, job in enumerate(jobs):
        stated = (fleet.homes.get(name) for name in (job.user, job.account, fleet.tenant_of(job)))
        homes.append(home := next(filter(None, stated), job.cluster if job.cluster in sizes else ""))
        if home:
            loads[home] += job.gpus * job.seconds
        else:
            homeless[job.user or job.account or n].append(n)
    demands = [(sum(jobs[n].gpus * jobs[n].seconds for n in own), own) for own in homeless.values()]
    for work, own in sorted(demands, reverse=True):
        largest = min(max(jobs[n].gpus for n in own), max(sizes.values()))
        home = min(((loads[name] + work) / size, name) for name, size in sizes.items() if size >= largest)[1]
        loads[home] += work
        for n in own:
            homes[n] = home
    return homes
