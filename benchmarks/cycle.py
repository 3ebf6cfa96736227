"""One cycle of the global scheduler, with estimates, at two sizes: python -m benchmarks.cycle"""

import gc
import random
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations

import click

from federation.catalogue import recognise
from portal.cli.output import print_table
from scheduling.placement.cycle import decide
from scheduling.placement.decision import Step
from scheduling.placement.shapes import lay_out
from scheduling.placement.snapshot import (
    LEVEL,
    Distance,
    Holding,
    Limit,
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
MODELS = ("h100", "a100", "l40s", "mi300x")
SIZES = {1: 50, 2: 15, 4: 15, 8: 13, 16: 5, 32: 2}
TIERS = {Tier.GUARANTEED: 1, Tier.FLEXIBLE: 7, Tier.RECLAIMABLE: 2}


def _pools(clusters: int, nodes: int) -> list[Pool]:
    """Each cluster has two models, and there are six builds of node."""
    pools = []
    for n in range(clusters):
        for half, model in enumerate((MODELS[n % 4], MODELS[(n + 1 + n // 4 % 3) % 4])):
            cpus, memory = (128, 192, 224)[n % 3], (1 << 20, 1 << 21)[n // 3 % 2]
            views = tuple(
                NodeView(name=f"{model}-{i}", gpus=8, cpus=cpus, memory_mb=memory, switch=f"{model}-{i // 8}")
                for i in range(half, nodes, 2)
            )
            card, place = recognise(model), Place(f"c{n}", model)
            assert card is not None
            pool = Pool(place=place, nodes=views, weights=weights_of(views), card=card)
            pools.append(replace(pool, region=("eu", "us")[n % 2], volumes=frozenset({"all", f"v{n % 2}"})))
    return pools


def _owners(draw: random.Random, tenants: int, pools: list[Pool]) -> list[Owner]:
    """A tenant has a commitment, a burst ceiling and a quota, and each of its four projects a quota."""
    owners = []
    for n in range(tenants):
        cluster, model, _ = pools[n % len(pools)].place
        shared = (
            Limit(name="the commitment", gpus=32, tier=Tier.GUARANTEED, cluster=cluster, gpu_model=model),
            Limit(name="the burst ceiling", gpus=draw.choice((64, 128, 256)), tier=Tier.FLEXIBLE),
            Limit(name="the tenant's quota", gpus=320),
        )
        prices = {(model, tier): draw.uniform(1, 4) for model in MODELS for tier in Tier}
        tenant = Owner(tenant=f"t{n}", priority=draw.choice((30, 50, 70)), entitled=128, prices=prices)
        for project in "abcd":
            own = Limit(name="the project's quota", gpus=96, gpu_model=draw.choice(("", "", "h100")))
            owners.append(replace(tenant, project=project, limits=(*shared, own)))
    return owners


def _need(draw: random.Random, pools: list[Pool]) -> Need:
    gpus, tier = draw.choices([*SIZES], [*SIZES.values()])[0], draw.choices([*TIERS], [*TIERS.values()])[0]
    cpus, memory = gpus * draw.choice((4, 8, 12, 16)), draw.choice((None, None, 1 << 15, 1 << 16, 1 << 17))
    shape = Shape(gpus=gpus, gpus_per_node=1, cpus=cpus, memory_per_gpu_mb=memory)
    need = Need(shape=shape, tier=tier, cheapest=gpus == 1 and draw.random() < 0.3)
    if tier == Tier.GUARANTEED:
        return need
    return replace(
        need,
        gpu_model=draw.choice(MODELS) if draw.random() < 0.3 else "",
        gpu_memory_gb=draw.choice((0, 0, 24, 40)),
        regions=frozenset({"eu"}) if draw.random() < 0.15 else None,
        volumes=frozenset({draw.choice(("all", "all", "v0"))}),
        data=(draw.choice(pools).place.cluster,) if draw.random() < 0.5 else (),
    )


def _fill(draw: random.Random, pools: list[Pool], owners: list[Owner]) -> Snapshot:
    holdings, running = defaultdict(list), []
    for pool in pools:
        for node in pool.nodes:
            for gpus in draw.choice(([8], [4, 4], [4, 2, 1, 1], [2, 2, 1, 1, 1, 1])):
                tier = Tier.FLEXIBLE if draw.random() < 0.8 else Tier.RECLAIMABLE
                ends, units = NOW + draw.uniform(60, 24 * HOUR), gpus * UNITS_PER_GPU
                held = Holding(node.name, gpus, 8 * gpus, gpus << 16, LEVEL[tier], ends)
                holdings[pool.place.cluster].append(held)
                owner = draw.choice(owners)
                running.append(
                    Running(owner=owner, tier=tier, place=pool.place, gpus=gpus, units=units, ends=ends)
                )
    return Snapshot(
        pools=tuple(pools), holdings={c: tuple(h) for c, h in holdings.items()}, running=tuple(running)
    )


def snapshot_of(jobs: int, clusters: int, nodes: int, *, full: bool) -> Snapshot:
    """`nodes` is what each cluster has. Equal needs are separate objects, as those read from rows are."""
    draw, pools = random.Random(1), _pools(clusters, nodes)
    owners = _owners(draw, max(1, jobs // 200), pools)
    needs = [_need(draw, pools) for _ in range(jobs // 25)]
    habits = {owner: draw.sample(needs, 10) for owner in owners}
    waiting = []
    for n in range(jobs):
        owner = draw.choice(owners)
        need = draw.choice(habits[owner])
        job = Waiting(
            id=str(n),
            owner=owner,
            need=replace(need, shape=replace(need.shape)),
            seconds=draw.choice((0.25, 1, 4, 12, 24, 72)) * HOUR,
            submitted=NOW - draw.uniform(0, 6 * HOUR),
            deadline=NOW + draw.uniform(HOUR, 96 * HOUR) if draw.random() < 0.1 else None,
        )
        waiting.append(job)
    pairs = combinations([f"c{n}" for n in range(clusters)], 2)
    distances = {frozenset(pair): Distance(draw.uniform(1, 90), draw.choice((10, 100))) for pair in pairs}
    fleet = _fill(draw, pools, owners) if full else Snapshot(pools=tuple(pools))
    return replace(fleet, waiting=tuple(waiting), distances=distances)


def _time(jobs: int, clusters: int, nodes: int, full: bool) -> tuple[float, dict[str, object]]:
    """On a new snapshot, so that nothing is remembered from the last round."""
    snapshot = snapshot_of(jobs, clusters, nodes, full=full)
    lay_out.cache_clear()
    gc.collect()
    began = time.process_time()
    decisions = decide(snapshot, NOW)
    seconds, steps = time.process_time() - began, Counter(decision.step for decision in decisions)
    return seconds, {
        "fleet": "full" if full else "empty",
        "jobs": jobs,
        "needs": len({job.need for job in snapshot.waiting}),
        "clusters": clusters,
        "gpus": 8 * clusters * nodes,
        "started": steps[Step.START],
        "committed": steps[Step.COMMIT],
    }


# The last is the whole. A tenth of it is cut in two ways: by the queue alone, or by the fleet's size too.
CASES = ((1000, 16, 32), (1000, 2, 26), (10_000, 16, 32))


@click.command()
@click.option("--rounds", default=7, show_default=True)
def main(rounds: int) -> None:
    rows = []
    for full in (True, False):
        # The sizes take turns, so that a busy moment falls on all of them.
        taken = list(zip(*([_time(*case, full) for case in CASES] for _ in range(rounds)), strict=True))
        medians = [statistics.median(seconds for seconds, _ in runs) for runs in taken]
        for runs, median in zip(taken, medians, strict=True):
            times = f"{medians[-1] / median:.1f} times" if runs is not taken[-1] else ""
            rows.append(runs[0][1] | {"cpu time": f"{median * 1000:.0f} ms", "the whole costs": times})
    print_table(rows, list(rows[0]))


if __name__ == "__main__":
    main()
