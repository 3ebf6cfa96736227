"""Stopping running work so that it can run again later, where Slurm's own preemption wouldn't."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from scheduling.actions import states
from scheduling.actions.stopping import request_eviction, request_requeue, request_stop
from scheduling.models import Attempt, Workload
from scheduling.placement.snapshot import LEVEL
from scheduling.policy.tiers import TierTimes
from scheduling.reading.caps import Cap, Caps
from scheduling.reading.jobs import Job
from scheduling.reading.terms import commitments_in_force, tier_times
from scheduling.waits import FOR_QUOTA
from tenants.access import Actor
from tenants.actions import audit
from tenants.tiers import Tier

OVER_COMMITMENT = Actor(rule="guaranteed work stays within the commitment")
CLEARING_QUOTA = Actor(rule="weaker work gives up its quota to guaranteed work")


def grace_of(attempt: Attempt, times: Mapping[Tier, TierTimes]) -> int:
    """Slurm never preempts guaranteed work, so that has at least as long as flexible work."""
    tier = attempt.workload.counted_tier
    return max(times[tier].grace_seconds, times[Tier.FLEXIBLE].grace_seconds * (tier == Tier.GUARANTEED))


def stop_evicted(rule: Actor, attempt: Attempt, tasks: Sequence[int | None]) -> None:
    if attempt.workload.restart == Workload.Restart.SLURM:
        request_requeue(rule, attempt, tasks)
    else:
        request_stop(rule, attempt, f"Evict workload {attempt.workload_id}")


def evict(rule: Actor, excess: dict[int, int], why: str) -> None:
    """`excess` has the GPUs to take from each attempt. All but an array give up everything.

    Running work gets its warning and its grace time first, as it would if Slurm preempted it.
    """
    times = tier_times() if excess else {}
    for attempt in states.locked_attempts(excess) if excess else ():
        workload = attempt.workload
        if attempt.ended_at or attempt.evicted or workload.cancelled_by:
            continue
        states.update(attempt, evicted=why)
        audit.record(rule, "workload.evict", workload, workload.project.tenant)
        tasks = sorted(int(task) for task, (_, state) in attempt.tasks.items() if state == "running")
        # Of an array, only the last tasks, and only as many as it takes.
        keep = len(tasks) * max(0, attempt.gpus_held - excess[attempt.pk]) // max(attempt.gpus_held, 1)
        chosen: Sequence[int | None] = tasks[keep:] if workload.restart == Workload.Restart.SLURM else ()
        if attempt.state != Attempt.State.RUNNING or attempt.aside or not grace_of(attempt, times):
            stop_evicted(rule, attempt, chosen or [None])
        else:
            request_eviction(rule, attempt, chosen or [None])


@transaction.atomic
def evict_over_commitment() -> None:
    """Nothing in Slurm can preempt guaranteed work, so when a commitment ends or shrinks, Moorage does."""
    room = commitments_in_force(timezone.now())
    running = Attempt.objects.filter(
        ended_at=None, state=Attempt.State.RUNNING, workload__tier=Tier.GUARANTEED, evicted="", reservation=""
    ).exclude(gpus_held=0, workload__gpus__gt=0)
    running = running.exclude(Exists(Attempt.objects.filter(relieves=OuterRef("pk"), ended_at=None)))
    columns = ("pk", "gpus_held", "workload__project__tenant", "cluster__name", "gpu_model")
    excess = {}
    for pk, gpus, tenant, cluster, model in running.order_by("started_at", "pk").values_list(*columns):
        place = tenant, cluster, model
        if place not in room or gpus > room[place]:
            excess[pk] = gpus - room.get(place, 0)
        else:
            room[place] -= gpus
    evict(OVER_COMMITMENT, excess, "It was stopped because the contract no longer reserves its GPUs.")


def _in_the_way(caps: Caps, cap: Cap, owed: Job) -> dict[int, int]:
    """First what can run again, the project's own, the weakest and the newest. None unless it is enough."""
    assert cap.gpus is not None
    now, running = caps.fleet.now, [a for a in caps.holding(cap) if not a.evicted]
    short = sum(attempt.gpus_held for attempt in running) + owed.gpus - cap.gpus
    weaker = [
        (
            a.restart == Workload.Restart.NOBODY,
            a.project_id != owed.project_id,
            LEVEL[tier],
            now - a.started_at,
            a.pk,
            a.gpus_held,
        )
        for a in running
        if (tier := a.counted_tier) != Tier.GUARANTEED
        if a.state == Attempt.State.RUNNING and a.started_at and not a.aside
        if now - a.started_at >= timedelta(seconds=caps.fleet.times[tier].min_run_seconds)
    ]
    excess = {}
    for *_, pk, gpus in sorted(weaker):
        if short > 0:
            excess[pk], short = short, short - gpus
    return excess if short <= 0 else {}


@transaction.atomic
def clear_quotas_for_guarantees(caps: Caps) -> None:
    """Slurm preempts to free nodes, and never to free a quota."""
    shut = {
        a.pk
        for cap, counted in caps.counted.items()
        for _, a in counted
        if cap.gpus is not None and cap.gpus < a.gpus
    }
    for cap, counted in caps.counted.items():
        owed = (
            attempt
            for _, attempt in counted
            if attempt.tier == Tier.GUARANTEED and attempt.reason == FOR_QUOTA and attempt.pk not in shut
        )
        if cap.quota and cap.shared and (first := next(owed, None)):
            why = "It was stopped to make room under a quota for guaranteed work."
            if excess := _in_the_way(caps, cap, first):
                evict(CLEARING_QUOTA, excess, why)
                shut.add(first.pk)  # what that frees may clear its other quotas too
