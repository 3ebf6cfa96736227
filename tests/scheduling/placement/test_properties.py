"""Random fleets and queues, against a checker that shares no code with the scheduler."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from scheduling.placement.cycle import decide
from scheduling.placement.snapshot import Limit, Owner, Queued, Window
from scheduling.placement.verdicts import verdicts_of, why_waiting
from scheduling.sbatch import Shape
from tenants.tiers import Tier
from tests.scheduling.placement.making import HOUR, NOW, job, node, pool, running, snapshot

MODELS = ("h100", "l40s", "mi300x", "prototype")
STRENGTH = {Tier.RECLAIMABLE: 0, Tier.FLEXIBLE: 1, Tier.GUARANTEED: 2}
SEEDS = range(300)


def _maybe(draw, chance, value, otherwise=None):
    return value if draw.random() < chance else otherwise


def _pools(draw):
    for cluster in "abc":
        site = {
            "region": draw.choice(("eu", "us")),
            "volumes": frozenset(draw.sample("xy", draw.randint(0, 2))),
            "online": draw.random() > 0.1,
            "closed": _maybe(draw, 0.1, "cordoned", ""),
        }
        for model in draw.sample(MODELS, 2):
            nodes = [
                node(f"{model}-{n}", draw.choice((4, 8, 8)), up=draw.random() > 0.1, switch=draw.choice("st"))
                for n in range(draw.randint(1, 4))
            ]
            starts = NOW + draw.uniform(-2, 4) * HOUR
            window = Window(frozenset({draw.choice(nodes).name}), starts, starts + 1.5 * HOUR)
            yield pool(cluster, model, nodes, windows=_maybe(draw, 0.4, (window,), ()), **site)


def _owners(draw, pools):
    institution = Limit(name="institution", gpus=draw.randint(16, 64))
    for tenant in "tuv":
        cluster, model, _ = draw.choice(pools).place
        contract = (
            Limit(
                name="commitment",
                gpus=draw.randint(1, 12),
                tier=Tier.GUARANTEED,
                cluster=cluster,
                gpu_model=model,
            ),
            Limit(name="burst", gpus=draw.randint(0, 40), tier=Tier.FLEXIBLE),
            *_maybe(draw, 0.5, [institution], []),
        )
        for project in "pq":
            scope = draw.choice(({}, {"cluster": "a"}, {"gpu_model": "h100"}))
            limits = (*contract, Limit(name="quota", gpus=draw.randint(2, 32), **scope))
            yield Owner(tenant=tenant, project=project, priority=draw.choice((10, 90)), limits=limits)


def _kind(draw, pools):
    gpus = draw.choice((0, 1, 1, 1, 2, 4, 8, 12))
    shape = Shape(
        nodes=_maybe(draw, 0.1 * (gpus > 1), 2, 1),
        gpus=gpus,
        gpus_per_node=min(gpus, 1),
        cpus=max(gpus, 1) * draw.choice((1, 8, 20)),
        memory_per_cpu_mb=draw.choice((1024, 8192, 20_000)),
    )
    return job(
        shape=shape,
        tier=draw.choice(list(Tier)),
        gpu_model=_maybe(draw, 0.2, draw.choice(MODELS), ""),
        vendor=_maybe(draw, 0.1, "amd", ""),
        gpu_memory_gb=_maybe(draw, 0.1, 60, 0),
        precision=_maybe(draw, 0.1, "fp64", ""),
        cluster=_maybe(draw, 0.1, "b", ""),
        regions=_maybe(draw, 0.2, frozenset({"eu"})),
        volumes=_maybe(draw, 0.2, frozenset("x"), frozenset()),
        exclude=_maybe(draw, 0.1, frozenset({draw.choice(pools).nodes[0].name}), frozenset()),
    )


def _world(seed):
    draw = random.Random(seed)
    pools = list(_pools(draw))
    owners, kinds = list(_owners(draw, pools)), [_kind(draw, pools) for _ in range(12)]
    busy = [
        running(
            each, 2, on=n, hours=draw.uniform(0, 5), tier=draw.choice(list(Tier)), owner=draw.choice(owners)
        )
        for each in pools
        for n, view in enumerate(each.nodes)
        for _ in range(draw.randint(0, view.gpus // 2) * (draw.random() < 0.6))
    ]
    jobs = [
        replace(
            draw.choice(kinds),
            id=str(n),
            owner=draw.choice(owners),
            seconds=draw.uniform(0.1, 4) * HOUR,
            submitted=NOW - draw.choice((0, 60, 5 * HOUR)),
            queued=_maybe(draw, 0.1, Queued(place=draw.choice(pools).place, since=NOW - 1, movable=True)),
        )
        for n in range(40)
    ]
    return snapshot(pools, jobs, busy)


@pytest.fixture(scope="module")
def cycles():
    return [(seed, world, decide(world, NOW)) for seed, world in zip(SEEDS, map(_world, SEEDS), strict=True)]


def _starting(decisions):
    """With those that a cluster's own queue is about to start."""
    return [each for each in decisions if each.nodes]


def test_the_worlds_reach_every_step_and_preemption(cycles):
    decisions = [each for _, _, decided in cycles for each in decided]
    assert (
        min(Counter(each.step for each in decisions)[s] for s in ("start", "commit", "recall", "wait")) > 50
    )
    assert sum(each.chosen.score.preempts for each in _starting(decisions)) > 50
    assert sum(len(each.nodes) > 1 for each in decisions) > 50


def test_every_job_gets_one_decision_in_words(cycles):
    for seed, world, decisions in cycles[:100]:
        assert sorted(each.job.id for each in decisions) == sorted(each.id for each in world.waiting), seed
        for each in decisions:
            if not each.job.queued:
                assert {verdict.cluster for verdict in verdicts_of(each, world.pools)} == set("abc"), seed
                assert each.chosen or why_waiting(each, world.pools).endswith("."), seed
            assert each.starts is None or each.starts >= NOW, seed


def test_a_job_gets_all_that_it_asked_for(cycles):
    for seed, _, decisions in cycles:
        for each in _starting(decisions):
            shape, got = (
                each.job.need.shape,
                [sum(column) for column in zip(*each.chosen.fit.pieces, strict=True)],
            )
            assert got == [shape.gpus, shape.cpus, shape.cpus * shape.memory_per_cpu_mb], seed
            assert len(set(each.nodes)) == len(each.nodes) >= shape.nodes, seed


def test_no_node_is_oversubscribed_unless_by_weaker_work_that_can_be_preempted(cycles):
    for seed, world, decisions in cycles:
        on = {(p.place.cluster, view.name): [] for p in world.pools for view in p.nodes}
        for cluster, holdings in world.holdings.items():
            for held in holdings:
                on[cluster, held.node].append((held.level, held.gpus, held.cpus, held.memory_mb))
        for each in _starting(decisions):
            for name, piece in zip(each.nodes, each.chosen.fit.pieces, strict=True):
                on[each.chosen.pool.place.cluster, name].append((STRENGTH[each.job.need.tier], *piece))
        for each in _starting(decisions):
            for view in (view for view in each.chosen.pool.nodes if view.name in each.nodes):
                uses = on[each.chosen.pool.place.cluster, view.name]
                peers = [use[1:] for use in uses if use[0] >= STRENGTH[each.job.need.tier]]
                # A job in a cluster's queue may itself be preempted by what this cycle sends.
                stronger = any(use[0] > STRENGTH[each.job.need.tier] for use in uses)
                if not (each.step == "wait" and stronger):
                    for n, has in enumerate((view.gpus, view.cpus, view.memory_mb)):
                        assert sum(use[n] for use in peers) <= has, seed


def _counts(limit, owner, tier, place):
    scope = limit.cluster in ("", place.cluster) and limit.gpu_model in ("", place.gpu_model)
    return limit in owner.limits and scope and limit.tier in (None, tier)


def _billed(decision):
    """Its GPUs, or its share of a node's CPUs and memory: these nodes have 8 CPUs and 64 GiB for each GPU."""
    shape = decision.job.need.shape
    return max(shape.gpus, shape.cpus / 8, shape.cpus * shape.memory_per_cpu_mb / 65536)


def test_no_quota_burst_ceiling_or_commitment_is_passed(cycles):
    for seed, world, decisions in cycles:
        uses = [(run.owner, run.tier, run.place, run.gpus, run.gpus) for run in world.running]
        new = [
            (d.job.owner, d.job.need.tier, d.chosen.pool.place, d.job.need.shape.gpus, _billed(d))
            for d in decisions
            if d.step in ("start", "recall")
        ]
        for owner, tier, place, gpus, _ in new:
            limits = [limit for limit in owner.limits if _counts(limit, owner, tier, place)]
            assert tier != Tier.GUARANTEED or any(limit.name == "commitment" for limit in limits), seed
            for limit in (limit for limit in limits if limit.tier or gpus):
                # Weaker work is evicted from a quota for guaranteed work.
                rivals = [use for use in uses + new if tier != Tier.GUARANTEED or use[1] == tier]
                used = sum(use[4 if limit.tier else 3] for use in rivals if _counts(limit, *use[:3]))
                assert used <= limit.gpus + 0.01, (seed, limit.name)


def test_nothing_starts_into_a_booked_window_or_on_a_node_that_is_down(cycles):
    for seed, _, decisions in cycles:
        for each in _starting(decisions):
            assert all(view.up for view in each.chosen.pool.nodes if view.name in each.nodes), seed
            for window in each.chosen.pool.windows:
                overlaps = window.starts < NOW + each.job.seconds and window.ends > NOW
                assert not (overlaps and window.nodes & set(each.nodes)), seed


def test_nothing_is_sent_past_a_filter(cycles):
    for seed, _, decisions in cycles:
        for each in (each for each in decisions if each.step != "wait"):
            need, there = each.job.need, each.chosen.pool
            assert not there.closed, seed
            assert there.online or (each.step == "commit" and need.cluster), seed
            assert need.cluster in ("", there.place.cluster), seed
            assert need.gpu_model in ("", there.place.gpu_model), seed
            assert need.regions is None or there.region in need.regions, seed
            assert need.volumes <= there.volumes, seed
            assert not need.exclude & set(each.nodes), seed
            if need.shape.gpus:
                assert need.vendor in ("", there.card.vendor), seed
                assert need.gpu_memory_gb <= there.card.memory_gb, seed
                assert not need.precision or need.precision in there.card.precisions, seed


def test_sharing_one_need_object_or_asking_for_estimates_changes_no_decision(cycles):
    for seed, world, decisions in cycles[:100]:
        apart = tuple(
            replace(each, need=replace(each.need), owner=replace(each.owner)) for each in world.waiting
        )
        again = decide(replace(world, waiting=apart), NOW, estimates=False)
        assert [(d.job.id, d.step, d.nodes) for d in again] == [
            (d.job.id, d.step, d.nodes) for d in decisions
        ], seed
