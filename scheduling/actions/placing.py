"""Running a cycle of the global scheduler, and carrying out what it decides."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from django.db import connection, transaction
from django.db.models import Max, Q
from django.utils import timezone
from django_scopes import scopes_disabled

from scheduling.actions import states
from scheduling.actions.dispatching import dispatch, new_attempt
from scheduling.actions.failover import supersede
from scheduling.actions.stopping import recall
from scheduling.models import Attempt, Cause, Workload
from scheduling.placement.cycle import decide
from scheduling.placement.decision import Decision, Step
from scheduling.placement.verdicts import for_power, verdicts_of, why_waiting
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue, may_be_recalled
from scheduling.signals import workloads_changed
from scheduling.waits import FOR_QUOTA, FOR_TIER
from tenants.access import Actor
from tenants.locks import lock_until_commit

SOONER = Actor(rule="waiting work goes to the cluster that can start it first")
# An estimate is written again only when it has moved by this much, and by a tenth of the wait.
NOTICEABLE = timedelta(seconds=30)
PLACED = ("cluster_id", "unplaced", "reason", "estimated_start", "state_volume_id", "notes")
HORIZON = timedelta(days=3650)
Outlook = tuple[str | None, datetime | None]  # why it waits, unless Slurm says that, and until when
# A workload whose reason has changed since it was read has moved on, and is left alone.
SHOW_OUTLOOKS = """
UPDATE scheduling_workload AS w SET reason = COALESCE(o.reason, w.reason), estimated_start = o.starts
FROM unnest(%s::text[], %s::text[], %s::text[], %s::timestamptz[]) AS o(id, was, reason, starts)
WHERE w.id = o.id AND w.reason = o.was AND w.id IN (
    SELECT id FROM scheduling_workload WHERE id = ANY(%s) AND state IN ('queued', 'unknown')
    FOR NO KEY UPDATE SKIP LOCKED
)
"""


def lock_placement() -> None:
    """One cycle at a time, so that two don't hand out the same room."""
    lock_until_commit("placement")


def _in_sight(starts: float | None) -> datetime | None:
    if starts is None or starts > (timezone.now() + HORIZON).timestamp():
        return None
    return datetime.fromtimestamp(round(starts), UTC)


def estimate_of(decision: Decision) -> datetime | None:
    return _in_sight(decision.starts)


def _after(parent: Workload | None, now: datetime) -> datetime | None:
    if parent and (starts := parent.started_at or parent.estimated_start):
        return _in_sight(max(now.timestamp(), starts.timestamp() + 60 * (parent.minutes or 0)))
    return None


def attempt_for(queue: Queue, decision: Decision, number: int) -> Attempt:
    """Says on the workload where it goes. Nothing is saved."""
    verdicts = [verdict._asdict() for verdict in verdicts_of(decision, queue.fleet.pools)]
    attempt = new_attempt(queue, decision, number, verdicts)
    attempt.workload.estimated_start = estimate_of(decision)
    return attempt


def _reason(queue: Queue, decision: Decision) -> str | None:
    """Slurm doesn't say which limit holds a job, and goes on blaming one that has since been raised."""
    attempt = queue.attempts.get(decision.job.id)
    if attempt and (cluster := queue.fleet.clusters[queue.fleet.names[attempt.cluster_id]]).given_up_at:
        return (
            f"{cluster} is lost, and it can't start elsewhere yet. {why_waiting(decision, queue.fleet.pools)}"
        )
    if attempt and queue.fleet.parked and not decision.chosen:
        pools = tuple(pool for route in decision.routes for pool, _ in route.options)
        if for_power(decision.job.need, pools):
            return why_waiting(decision, queue.fleet.pools)
    if attempt and not (attempt.reason in (FOR_QUOTA, FOR_TIER) and decision.routes):
        return None
    if attempt and decision.chosen:
        return f"{attempt.reason} This cluster's share of it is too small just now."
    return why_waiting(decision, queue.fleet.pools)


def outlooks(queue: Queue, decisions: Sequence[Decision]) -> dict[str, Outlook]:
    """For the workloads that stay where they are."""
    found: dict[str, Outlook] = {
        pk: (hold.reason, _after(hold.parent, queue.fleet.now)) for pk, hold in queue.holds.items()
    }
    for decision in decisions:
        if decision.step == Step.WAIT:
            found[decision.job.id] = _reason(queue, decision), estimate_of(decision)
    return found


def _differs(workload: Workload, outlook: Outlook, now: datetime) -> bool:
    (reason, starts), shown = outlook, workload.estimated_start
    if workload.state in (Workload.State.RUNNING, Workload.State.MOVING):
        return False  # some of an array's tasks wait, or a move's destination does
    if reason not in (None, workload.reason) or starts is None or shown is None:
        return reason not in (None, workload.reason) or starts != shown
    return abs(starts - shown) > max(NOTICEABLE, (starts - now) / 10)


def _show(queue: Queue, found: dict[str, Outlook]) -> list[Workload]:
    now = queue.fleet.now
    ids = [pk for pk, outlook in found.items() if _differs(queue.workloads[pk], outlook, now)]
    if ids:
        was, (reasons, starts) = (
            [queue.workloads[pk].reason for pk in ids],
            zip(*map(found.__getitem__, ids), strict=True),
        )
        with connection.cursor() as cursor:
            cursor.execute(SHOW_OUTLOOKS, [ids, was, list(reasons), list(starts), ids])
    return [queue.workloads[pk] for pk in ids]


def _save_placed(workloads: Sequence[Workload]) -> None:
    """A cycle gives many the same values, so they are written together."""
    alike = defaultdict(list)
    for workload in workloads:
        alike[repr([getattr(workload, name) for name in PLACED])].append(workload)
    for group in alike.values():
        values = {name: getattr(group[0], name) for name in PLACED}
        Workload.objects.filter(pk__in=[workload.pk for workload in group]).update(**values)


def _move(queue: Queue, decisions: Sequence[Decision], hopeless: Collection[str]) -> list[Workload]:
    """A workload that someone else has locked or changed meanwhile is left to the next cycle."""
    ids = [*hopeless, *(decision.job.id for decision in decisions)]
    if not ids:
        return []
    unfinished = Workload.objects.filter(pk__in=ids, ended_at=None, cancelled_by="", moving=False)
    rows = {workload.pk: workload for workload in states.locked(unfinished, skip=True)}
    earlier = Attempt.objects.filter(workload__in=rows).order_by()
    numbers = dict(earlier.values_list("workload").annotate(last=Max("number")))
    present = {
        attempt.workload_id: attempt for attempt in earlier.filter(ended_at=None).select_related("cluster")
    }
    for pk in rows.keys() & hopeless:
        states.end_workload(rows[pk], Cause.DEPENDENCY, queue.holds[pk].reason)

    attempts = []
    for decision in decisions:
        pk = decision.job.id
        if pk not in rows or present.get(pk) != queue.attempts.get(pk):
            continue
        queue.workloads[pk] = rows[pk]
        if attempt := present.get(pk):
            attempt.workload = rows[pk]
            if decision.step == Step.RECALL:
                if may_be_recalled(attempt) and not attempt.recalled:
                    recall(SOONER, attempt)
                continue
            if not attempt.cluster.given_up_at:
                continue
            supersede(attempt)
        attempts.append(attempt_for(queue, decision, numbers.get(pk, 0) + 1))
    _save_placed([attempt.workload for attempt in attempts])
    dispatch(attempts)
    return list(rows.values())


def carry_out(queue: Queue, decisions: Sequence[Decision], *, but_for: Collection[str] = ()) -> None:
    """`but_for` has the workloads that aren't saved yet."""
    decisions = [decision for decision in decisions if decision.job.id not in but_for]
    found = {pk: outlook for pk, outlook in outlooks(queue, decisions).items() if pk not in but_for}
    hopeless = {pk for pk, hold in queue.holds.items() if hold.hopeless and pk not in but_for}
    moving = [decision for decision in decisions if decision.step != Step.WAIT]
    changed = _move(queue, moving, hopeless) + _show(queue, found)
    if tenant_ids := {queue.owners.projects[workload.project_id].tenant_id for workload in changed}:
        workloads_changed.send(Workload, tenant_ids=tenant_ids)


@transaction.atomic
@scopes_disabled()
def place_waiting() -> None:
    stirring = Q(waiting__gt=0) | Q(cluster__given_up_at__isnull=False)
    if (
        Workload.objects.filter(unplaced=True).exists()
        or Attempt.objects.filter(stirring, ended_at=None).exists()
    ):
        lock_placement()
        queue = Queue(Fleet(timezone.now()), one_cycle=True)
        carry_out(queue, decide(queue.snapshot(), queue.fleet.now.timestamp()))
