"""Moving the shares of quotas and burst ceilings to where they are wanted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from federation.models import Cluster
from federation.signals import fleet_changed
from scheduling.actions import states
from scheduling.actions.policy import refresh_policy
from scheduling.models import Share, Workload
from scheduling.placement.snapshot import LEVEL, Holding
from scheduling.policy.shares import Claim, Slot, reshare
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.caps import Cap, Caps, SlotKey
from scheduling.reading.fleet import Fleet
from scheduling.reading.jobs import Job
from tenants.access import Actor
from tenants.actions import audit
from tenants.locks import lock_until_commit

SHARING = Actor(rule="shares follow demand")
SHARES_LOCK = "shares"
# Once nothing has moved for this long, what is idle is spread evenly again.
SETTLED = timedelta(minutes=10)


class _Part(NamedTuple):
    """A share as a plain row. There is one for each cap on each cluster, and few of them change."""

    pk: int
    granted: int
    held: int
    changed_at: datetime


def _parts(fleet: Fleet) -> dict[tuple[int, int | None], dict[SlotKey, _Part]]:
    """By tenant and quota."""
    parts: dict[tuple[int, int | None], dict[SlotKey, _Part]] = defaultdict(dict)
    shares = Share.objects.filter(cluster__in=fleet.names)
    rows = shares.values_list("tenant", "quota", *SlotKey._fields, *_Part._fields)
    for tenant, quota, cluster, account, unix_user, partition, *part in rows.iterator():
        parts[tenant, quota][SlotKey(cluster, account, unix_user, partition)] = _Part(*part)
    return parts


def _level(attempt: Job) -> int:
    return LEVEL[attempt.counted_tier]


def _startable(fleet: Fleet, attempts: Sequence[Job]) -> dict[int, int]:
    """By attempt, how many of its waiting jobs its cluster has GPUs for. A share does no good to the rest."""
    waiting = [attempt for attempt in attempts if attempt.waiting]
    held: dict[tuple[str, str], list[Holding]] = defaultdict(list)
    for cluster, holdings in fleet.holdings().items() if waiting else ():
        for holding in holdings:
            held[cluster, holding.node].append(holding)
    room: Counter[tuple[str, str, int]] = Counter()
    for pool in fleet.pools if waiting else ():
        cluster, model, reservation = pool.place
        for node in pool.nodes if model and not reservation else ():
            for level in LEVEL.values() if node.up else ():
                free = node.gpus - sum(h.gpus for h in held[cluster, node.name] if h.level >= level)
                room.update({(cluster, model, level): free, (cluster, "", level): free})
    return {
        a.pk: min(a.waiting, room[fleet.names[a.cluster_id], a.gpu_model, _level(a)] // a.gpus)
        if a.gpus
        else a.waiting
        for a in waiting
    }


def _weights(fleet: Fleet, cap: Cap) -> dict[SlotKey, int]:
    """Where a share is worth having before anyone asks. Members' own limits get one only on demand."""
    project = cap.quota and cap.quota.project
    regions = project.allowed_regions if project else frozenset(cap.tenant.regions) or None
    weights: Counter[SlotKey] = Counter()
    for pool in () if cap.by_member else fleet.pools:
        pk = fleet.clusters[pool.place.cluster].pk
        allowed = regions is None or pool.region in regions
        if allowed and cap.reaches(pk) and not (pool.leaving or pool.place.reservation):
            weights[SlotKey(pk, cap.account)] += sum(node.gpus for node in pool.nodes if node.up) or 1
    return weights


def _hand_on(share: Share) -> None:
    """The one way to pass a quota: the cluster may still be using what it had."""
    if share.held:
        audit.record(SHARING, "share.handed_on", share, share.tenant, gpus=share.held / UNITS_PER_GPU)
    share.delete()


def _note_the_impossible(cap: Cap, attempts: Sequence[Job]) -> None:
    """Slurm lets in a job that is over its share, so it can't turn away one that is over the whole."""
    note = f"It needs more GPUs than {cap.name} of {cap.gpus} allows, and waits until that is raised."
    untold = Workload.objects.filter(pk__in=[a.workload_id for a in attempts]).exclude(notes__contains=[note])
    workloads = list(states.locked(untold, skip=True))
    for workload in workloads:
        states.update(workload, notes=[*workload.notes, note])
    states.announce(workloads)


def _share_out(caps: Caps, cap: Cap, shares: dict[SlotKey, _Part], startable: dict[int, int]) -> set[int]:
    """Returns the clusters whose limits have changed."""
    assert cap.gpus is not None
    fleet, counted, whole = caps.fleet, caps.counted[cap], cap.gpus * UNITS_PER_GPU
    # A move's destination is lent what its source holds. Once it has started, the source's share goes.
    holding = {attempt.pk: cap.held_by(attempt) for _, attempt in counted}
    incoming = [attempt for _, attempt in counted if attempt.relieves_id in holding]
    lent = sum(min(cap.asked_by(a), holding[a.relieves_id or 0]) for a in incoming if a.waiting)
    relieved = {attempt.relieves_id for attempt in incoming if not attempt.waiting}
    used: Counter[SlotKey] = Counter()
    for key, attempt in counted:
        used[key] += 0 if attempt.pk in relieved else holding[attempt.pk]
    waiting = sorted(
        ((key, a) for key, a in counted if a.waiting and not a.cancelled_by),
        key=lambda p: (p[1].relieves_id not in holding, -_level(p[1])),
    )
    claims = [Claim(key, cap.asked_by(a), startable[a.pk]) for key, a in waiting if startable[a.pk]]
    claims += [
        Claim(key, cap.asked_by(a), rest) for key, a in waiting if (rest := a.waiting - startable[a.pk])
    ]
    if impossible := [attempt for _, attempt in waiting if cap.asked_by(attempt) > whole]:
        _note_the_impossible(cap, impossible)

    weights = _weights(fleet, cap)
    slots = {
        key: Slot(
            granted=shares[key].granted if key in shares else 0,
            held=shares[key].held if key in shares else 0,
            used=used[key],
            weight=weights.get(key, 0),
            frozen=not fleet.clusters[fleet.names[key.cluster]].online,
        )
        for key in dict.fromkeys([*weights, *shares, *used])
    }
    settled = not claims and all(share.changed_at < fleet.now - SETTLED for share in shares.values())
    changed = set()
    for key, granted in reshare(whole + lent, slots, claims, level=settled).items():
        if granted != slots[key].granted:
            values = {"granted": granted, "held": max(granted, slots[key].held), "changed_at": fleet.now}
            if key in shares:
                Share.objects.filter(pk=shares[key].pk).update(**values)
            else:
                place = dict(zip(("cluster_id", *key._fields[1:]), key, strict=True))
                Share.objects.create(tenant=cap.tenant, quota=cap.quota, **place, **values)
            changed.add(key.cluster)
    return changed


@transaction.atomic
def share_out(*, writing: Cluster | None = None) -> Caps:
    """`writing` is a cluster whose policy the caller is about to write anyway."""
    lock_until_commit(SHARES_LOCK)
    caps = Caps(Fleet(timezone.now()))
    fleet, changed = caps.fleet, set()
    for share in Share.objects.filter(Q(cluster__given_up_at__isnull=False) | ~Q(cluster__in=fleet.names)):
        _hand_on(share)
    shares, startable = _parts(fleet), _startable(fleet, caps.attempts)
    for cap in caps.all:
        if cap.shared:
            changed |= _share_out(
                caps, cap, shares[cap.tenant.pk, cap.quota.pk if cap.quota else None], startable
            )
    clusters = [fleet.clusters[fleet.names[pk]] for pk in sorted(changed)]
    refresh_policy(SHARING, "Shares have moved", [cluster for cluster in clusters if cluster != writing])
    for cluster in clusters:
        fleet_changed.send(Cluster, cluster=cluster)
    return caps
