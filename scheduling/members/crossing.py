"""Which work can go to a member, and what a member's offer is to placement."""

from collections.abc import Iterable, Mapping
from typing import Any

from federation.models import Cluster
from scheduling.demands import Demands
from scheduling.models import Workload
from scheduling.placement.snapshot import NodeView
from tenants.models import Project
from tenants.tiers import Tier

MOST_NODES = 2000  # of a model, so that no offer can slow every cycle
NO_END = 2**33  # a member doesn't say when its GPUs come free
REACHED_FROM_HERE = (Workload.Kind.NOTEBOOK, Workload.Kind.REPLICA, Workload.Kind.LOAN)


def shut_to(project: Project, cluster: Cluster) -> str:
    """Why none of the project's work may go to the cluster."""
    if cluster.loop:
        return "work would go round a loop of federations"
    if cluster.is_moorage and not cluster.is_open_to(project.tenant.slug):
        return "staff have not opened this other Moorage to the tenant"
    return ""


def _what_stays(workload: Workload, demands: Demands) -> str:
    cases = {
        "a notebook, a model, a service, an evaluation or a loan": (
            workload.kept or workload.kind in REACHED_FROM_HERE
        ),
        "guaranteed work": workload.tier == Tier.GUARANTEED or workload.reservation_id,
        "movable work": workload.movable,
        "work that needs a volume or a folder": demands.volumes or demands.local_directory,
        "work that chooses its nodes": demands.nodelist or demands.constraint,
        # Slurm would start these when it chose, and nothing here could hold them to their quotas.
        "an array": workload.array,
        "work with --begin": demands.begins_later,
    }
    return next((f"{what} can't go to another Moorage" for what, applies in cases.items() if applies), "")


def _too_long(workload: Workload, member: Cluster) -> str:
    minutes = member.offer["minutes"] if member.offer else {}
    tiers = [Tier.RECLAIMABLE] if workload.tier == Tier.RECLAIMABLE else [Tier.FLEXIBLE, Tier.GUARANTEED]
    longest = min(minutes.get(tier, NO_END) for tier in tiers)
    return f"a job may take at most {longest} minutes" if (workload.minutes or 0) > longest else ""


def bars(
    workload: Workload, demands: Demands, project: Project, members: Iterable[Cluster]
) -> tuple[tuple[str, str], ...]:
    """The members that it can't go to, each with the reason."""
    stays = _what_stays(workload, demands)
    reasons = ((m.name, stays or shut_to(project, m) or _too_long(workload, m)) for m in members)
    return tuple((name, why) for name, why in reasons if why)


def nodes_of(member: Cluster, pool: Mapping[str, Any]) -> tuple[NodeView, ...]:
    """Stand-ins, as large as the member's own. The last may be a part of one, with its share of CPUs."""
    size = pool["node_gpus"]
    return tuple(
        NodeView(
            name=f"{member.name}/{pool['gpu_model']}/{number}",
            gpus=(gpus := min(size, pool["gpus"] - first)),
            cpus=max(1, pool["node_cpus"] * gpus // size),
            memory_mb=pool["node_memory_mb"] * gpus // size,
        )
        for number, first in enumerate(range(0, pool["gpus"], size)[:MOST_NODES])
    )


def holdings_of(member: Cluster) -> list[list[object]]:
    """What isn't free, as an `Occupancy` has it. The member's own placement knows the real shapes."""
    holdings: list[list[object]] = []
    for pool in member.offer["pools"] if member.offer else ():
        left = {"": pool["gpus"] - pool["free"], Tier.RECLAIMABLE.value: pool["free"] - pool["idle"]}
        for node in reversed(nodes_of(member, pool)):
            room = node.gpus
            for tier in left:
                if (gpus := min(room, left[tier])) > 0:
                    share = node.cpus * gpus // node.gpus, node.memory_mb * gpus // node.gpus
                    holdings.append([node.name, gpus, *share, tier, 0, NO_END])
                    room, left[tier] = room - gpus, left[tier] - gpus
    return holdings
