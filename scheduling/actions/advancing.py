"""Taking a move as far as its facts allow. Any worker may do it, at any time and any number of times."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from scheduling import queues
from scheduling.actions import states
from scheduling.actions.policy import refresh_policy
from scheduling.actions.sharing import share_out
from scheduling.models import Move, Workload
from scheduling.moves.machine import ENDS, Act, Facts, Phase, Step, step
from scheduling.moves.methods import METHODS, MOVING, Method
from scheduling.reading.queue import may_fail_over
from tenants.actions import audit
from tenants.models import ChangeRequest
from tenants.tiers import Tier

DEADLINES = {
    Phase.ALLOCATE: 300,
    Phase.PREPARE: 1800,
    Phase.COPY: 1800,
    Phase.RESUME: 120,
    Phase.CONFIRM: 900,
    Phase.RELEASE: 900,
    Phase.UNDO: 120,
}
POLLS_OF_GRACE = 3
KEPT_AT_ONCE = ("late_at", "transport", "state_bytes", "sent_bytes", "pause_bytes", "rounds", "pause_seconds")


def deadline_of(move: Move) -> datetime:
    usual = DEADLINES.get(Phase(move.phase), settings.MOVE_SAVE_SECONDS)
    return move.since + timedelta(seconds=METHODS[move.method].patience(move) or usual)


def _overdue(move: Move, now: datetime) -> bool:
    """After the workers have been away, the site workers first get time to read what happened meanwhile."""
    if now < deadline_of(move):
        return False
    move.late_at = move.late_at or now
    return now >= move.late_at + timedelta(seconds=POLLS_OF_GRACE * settings.POLL_SECONDS)


def _quota_moved(move: Move) -> bool:
    unwritten = ChangeRequest.objects.filter(
        kind=ChangeRequest.Kind.POLICY,
        cluster=move.source.cluster.name,
        state__in=[ChangeRequest.State.APPROVED, ChangeRequest.State.APPLYING],
        created_at__range=(move.created_at, move.since),
    )
    return move.phase != Phase.PREPARE or not unwritten.exists()


def _facts(move: Move, method: Method) -> Facts:
    source, destination = method.sides(move)
    return Facts(
        phase=Phase(move.phase),
        source=source,
        destination=destination,
        stops_first=method.stops_first(move),
        done=frozenset(map(Act, move.acts)),
        overdue=_overdue(move, timezone.now()),
        cancelled=bool(move.workload.cancelled_by and move.workload.moving),
        quota_moved=_quota_moved(move),
        may_fail_over=may_fail_over(move.workload),
    )


def _move_quota(move: Move) -> None:
    share_out()
    if move.to == move.source.cluster and move.workload.tier == Tier.GUARANTEED:
        refresh_policy(MOVING, "Guaranteed work is moving between nodes", [move.to])


def _tell(move: Move) -> None:
    workload, tenant = move.workload, move.workload.project.tenant
    facts = {"source": move.source.cluster.name, "to": move.to.name, "method": move.method}
    facts |= {"reason": move.reason} if move.reason else {}
    name = "workload.moved" if move.phase == Phase.DONE else "workload.move_failed"
    audit.record(MOVING, name, workload, tenant, **facts)


def enter(move: Move, phase: Phase) -> None:
    now = timezone.now()
    move.phase, move.since, move.late_at = phase.value, now, None
    move.phases = [*move.phases, [phase.value, now.isoformat()]]
    move.ended_at = now if phase in ENDS else None
    move.save()
    METHODS[move.method].show(move)
    if move.ended_at:
        _tell(move)
        queues.wake(queues.PLACE, queues.CONTROL)
    for cluster in {move.source.cluster.name, move.to.name}:
        queues.wake(queues.ATTEND_MOVES, queues.site(cluster), cluster)


def _take(move: Move, method: Method, taken: Step) -> None:
    move.acts = [*move.acts, *(act.value for act in taken.acts)]
    reason = (taken.phase == Phase.FAILED and taken.why) or move.reason or taken.why
    move.reason = "" if taken.phase == Phase.RELEASE else reason
    allocated = move.phase == Phase.ALLOCATE and taken.phase != Phase.ALLOCATE
    for act in taken.acts:
        method.act(move, act)
    if allocated or Act.SUBMIT in taken.acts:
        _move_quota(move)
    if taken.phase != move.phase:
        enter(move, taken.phase)
    else:
        move.save()


@transaction.atomic
def advance(move: Move) -> None:
    workload = states.locked(Workload.objects.filter(pk=move.workload_id)).get()
    rows = Move.objects.select_related("source__cluster", "destination__cluster", "to")
    if (fresh := rows.filter(pk=move.pk, ended_at=None).first()) is None:
        return
    move, method = fresh, METHODS[fresh.method]
    move.workload = workload
    for attempt in filter(None, (move.source, move.destination)):
        if attempt.workload_id == workload.pk:
            attempt.workload = workload
    before, changed = [getattr(move, name) for name in KEPT_AT_ONCE], False
    while not move.ended_at and ((taken := step(_facts(move, method))).acts or taken.phase != move.phase):
        _take(move, method, taken)
        changed = True
    if changed or before != [getattr(move, name) for name in KEPT_AT_ONCE]:
        move.save()
        states.announce([workload])
