"""The site worker's sweep of a cluster's GPUs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from federation.actions.sampling import add_samples, is_fresh, record_gpus
from federation.credentials import connect
from federation.hardware.gpus.fetching import Outcome, Target, fetch, target_of
from federation.hardware.gpus.tying import cards_by_slurm_index, held_part, summarise
from federation.hardware.gpus.values import NoReading
from federation.hardware.records import GpuReading
from federation.models import Cluster, Machine
from federation.signals import machines_changed
from federation.slurm.errors import SlurmError
from scheduling.models import Attempt
from scheduling.models.telemetry import AttemptSample, GpuUse, IdlePolicy
from tenants.locks import try_lock

Holders = Mapping[tuple[str, int], int]  # the attempt that holds each node's GPU, by Slurm's index
SHOWN = ("index", "utilisation", "memory_used_mb", "memory_total_mb", "watts", "celsius")
READ = ("seen_at", "gpus", "emulated", "threshold", "idle_since", "all_idle_since", "watt_hours")


def _ask(cluster: Cluster) -> dict[str, Outcome]:
    machines = cluster.machines.exclude(metrics_url="").exclude(lifecycle=Machine.Lifecycle.RETIRED)
    outcomes: dict[str, Outcome] = {}
    targets: dict[str, Target] = {}
    for name, url in machines.values_list("name", "metrics_url"):
        try:
            targets[name] = target_of(url)
        except NoReading as error:
            outcomes[name] = error
    if not targets:
        return outcomes
    try:
        slurm = connect(cluster)
    except SlurmError as error:
        return outcomes | dict.fromkeys(targets, NoReading(str(error)))
    # One program on the login host asks them all, where a tunnel each would take a minute to open.
    far = {name: t for name, t in targets.items() if t.scheme == "ssh" or slurm.access.tunnel_host}
    near = {name: target for name, target in targets.items() if name not in far}
    return outcomes | fetch(near) | fetch(far, slurm.run_python)


def holders_on(cluster: Cluster) -> Holders:
    """A GPU that two attempts hold, as when one is suspended, is neither's."""
    attempts = Attempt.objects.filter(
        cluster=cluster, ended_at=None, state=Attempt.State.RUNNING, cluster__state=Cluster.State.ONLINE
    )
    claims = [
        ((node, index), pk)
        for pk, held in attempts.values_list("pk", "held")
        for node, indexes in held.items()
        for index in indexes
    ]
    counts = Counter(gpu for gpu, _ in claims)
    return {gpu: pk for gpu, pk in claims if counts[gpu] == 1}


def _moment(seconds: float | None, at: datetime) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, at.tzinfo)


def _advance(
    use: GpuUse, cards: Sequence[tuple[str, GpuReading, int]], held: int, at: datetime, threshold: float
) -> None:
    """`cards` has each one's node, and how many of Slurm's GPUs it stands for."""
    unbroken = is_fresh(use.seen_at, settings.GPU_SECONDS, at)
    seconds = (at - use.seen_at).total_seconds() if unbroken else settings.GPU_SECONDS
    use.watt_hours += sum(card.watts or 0 for _, card, _ in cards) * seconds / 3600
    before = use.gpus if unbroken and use.threshold == threshold else []
    since = {(gpu["node"], gpu["index"]): gpu["idle_since"] for gpu in before}
    use.gpus = [
        {name: getattr(card, name) for name in SHOWN}
        | {"node": node, "count": count, "sliced": bool(card.mig)}
        | {"idle_since": (since.get((node, card.index)) or at.timestamp()) if idle else None}
        for node, card, count in cards
        for idle in [card.utilisation is not None and card.utilisation <= threshold]
    ]
    clocks = [gpu["idle_since"] for gpu in use.gpus if gpu["idle_since"]]
    everything = sum(gpu["count"] for gpu in use.gpus if gpu["idle_since"]) >= max(held, 1)
    use.idle_since = _moment(min(clocks, default=None), at)
    use.all_idle_since = _moment(max(clocks) if everything else None, at)
    use.seen_at, use.threshold = at, threshold
    use.emulated = use.emulated or any(card.emulated for _, card, _ in cards)


@transaction.atomic
def record_use(cluster: Cluster, outcomes: Mapping[str, Outcome], before: Holders, at: datetime) -> None:
    """A reading is an attempt's only if it held the GPU both before the sweep and after it."""
    counts = dict(cluster.nodes.values_list("name", "gpus"))
    orders = {
        node: cards_by_slurm_index(cards, counts.get(node, 0))
        for node, cards in outcomes.items()
        if not isinstance(cards, NoReading)
    }
    tied: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (node, index), pk in holders_on(cluster).items():
        if before.get((node, index)) == pk and index < len(orders.get(node, ())):
            tied[pk][node].append(index)
    running = Attempt.objects.filter(cluster=cluster, ended_at=None, started_at__isnull=False)
    uses = GpuUse.objects.filter(attempt__in=running).in_bulk()
    threshold, advanced, figures = IdlePolicy.in_force().threshold, [], {}
    for pk, started, held, gpus_held in running.values_list("pk", "started_at", "held", "gpus_held"):
        if started and pk not in uses and pk in tied:
            since = max(started, at - timedelta(seconds=settings.GPU_SECONDS))
            uses[pk] = GpuUse(attempt_id=pk, seen_at=since, booked_until=since)
        if pk not in uses or uses[pk].seen_at >= at:
            continue
        cards = [
            (node, card, sum(orders[node][index].index == card.index for index in indexes))
            for node, indexes in sorted(tied[pk].items())
            for card in held_part(orders[node], indexes)
        ]
        whole = max(gpus_held, sum(map(len, held.values())))
        _advance(uses[pk], cards, whole, at, threshold)
        advanced.append(uses[pk])
        figures[pk] = asdict(summarise([card for _, card, _ in cards]))
        if sum(count for *_, count in cards) < whole:
            figures[pk] |= {"memory_mb": None, "gpu_watts": None}  # a part would look like a fall
    GpuUse.objects.bulk_create(
        advanced, batch_size=1000, update_conflicts=True, update_fields=READ, unique_fields=["attempt"]
    )
    add_samples(AttemptSample, at, figures)


def sweep_gpus(cluster: Cluster) -> None:
    with try_lock(f"GPUs of {cluster.name}") as held:
        if not held:
            return
        began, before = timezone.now(), holders_on(cluster)
        outcomes = _ask(cluster)
        changed = record_gpus(cluster, outcomes, began)
        record_use(cluster, outcomes, before, began)
    if changed:
        machines_changed.send(Machine, cluster=cluster)
