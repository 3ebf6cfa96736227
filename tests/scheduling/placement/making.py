"""Small snapshots, in few words."""

from collections import defaultdict
from dataclasses import replace

from federation.catalogue import Card, recognise
from scheduling.placement.cycle import decide
from scheduling.placement.snapshot import (
    LEVEL,
    Holding,
    Need,
    NodeView,
    Owner,
    Place,
    Pool,
    Running,
    Snapshot,
    Waiting,
)
from scheduling.policy.weights import UNITS_PER_GPU, weights_of
from scheduling.sbatch import Shape
from tenants.tiers import Tier

NOW, HOUR = 1_000_000.0, 3600
ANYONE = Owner(tenant="anyone")


def node(name, gpus=8, **fields):
    return NodeView(**{"name": name, "gpus": gpus, "cpus": 8 * gpus, "memory_mb": gpus << 16} | fields)


def pool(cluster, model="h100", nodes=1, reservation="", **fields):
    """Nodes are named like h100-0."""
    views = tuple(node(f"{model}-{n}") for n in range(nodes)) if isinstance(nodes, int) else tuple(nodes)
    card = recognise(model) or Card(name=model)
    return Pool(
        place=Place(cluster, model, reservation), nodes=views, weights=weights_of(views), card=card, **fields
    )


def job(name="job", gpus=1, *, owner=ANYONE, hours=1, waited=0, deadline=None, tasks=1, queued=None, **need):
    shape = Shape(gpus=gpus, gpus_per_node=min(gpus, 1), cpus=max(gpus, 1))
    return Waiting(
        id=name,
        owner=owner,
        need=Need(**{"shape": shape, "tier": Tier.FLEXIBLE} | need),
        seconds=hours * HOUR,
        submitted=NOW - waited,
        deadline=deadline,
        tasks=tasks,
        queued=queued,
    )


def running(where, gpus=8, *, on=0, hours=1, tier=Tier.FLEXIBLE, owner=ANYONE):
    ends = NOW + hours * HOUR
    held = Holding(where.nodes[on].name, gpus, gpus, 1024, LEVEL[tier], ends)
    return held, Running(
        owner=owner, tier=tier, place=where.place, gpus=gpus, units=gpus * UNITS_PER_GPU, ends=ends
    )


def snapshot(pools, jobs, busy=(), **fields):
    holdings = defaultdict(tuple)
    for held, run in busy:
        holdings[run.place.cluster] += (held,)
    made = Snapshot(
        pools=tuple(pools), waiting=tuple(jobs), holdings=holdings, running=tuple(r for _, r in busy)
    )
    return replace(made, **fields)


def cycle(pools, jobs, busy=(), **fields):
    """By id, in the order of their turns."""
    return {each.job.id: each for each in decide(snapshot(pools, jobs, busy, **fields), NOW)}


def one(pools, waiting, busy=(), **fields):
    return cycle(pools, [waiting], busy, **fields)[waiting.id]


def outcome(decision):
    """Such as "start hq"."""
    return "wait" if decision.step == "wait" else f"{decision.step} {decision.chosen.pool.place.cluster}"
