"""Beginning a move."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F, Sum
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.clusters import find_cluster
from scheduling.actions import states
from scheduling.actions.advancing import advance, enter
from scheduling.actions.placing import lock_placement
from scheduling.actions.stopping import may_cancel
from scheduling.models import Attempt, Move, Workload
from scheduling.moves.machine import Phase
from scheduling.moves.methods import METHODS, Wish
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden
from tenants.models import Project

MOST_WASTE = timedelta(hours=2)


def method_of(workload: Workload) -> str:
    """Empty for work that can't be moved."""
    return next((name for name, method in METHODS.items() if method.takes(workload)), "")


def _running_attempt(workload: Workload) -> Attempt:
    if workload.moves.filter(ended_at=None).exists():
        raise Conflict(f"{workload} is already moving.")
    running = workload.attempts.filter(ended_at=None, state=Attempt.State.RUNNING).select_related("cluster")
    if workload.cancelled_by or (attempt := running.first()) is None or attempt.evicted:
        stands = "being stopped" if workload.state == Workload.State.RUNNING else workload.state
        raise Conflict(f"Only running work can move, and {workload} is {stands}.")
    return attempt


@transaction.atomic
@scopes_disabled()
def begin_move(workload: Workload, wish: Wish, *, cross_vendor: bool = False) -> Move:
    """Raises Refused, having changed nothing, when it can't move now."""
    lock_placement()
    workload = states.locked(Workload.objects.filter(pk=workload.pk)).get()
    if not (method := method_of(workload)):
        raise Conflict(f"{workload} can't be moved. Submit work with --movable handoff, checkpoint or live.")
    source = _running_attempt(workload)
    states.update(workload, cross_vendor=workload.cross_vendor or cross_vendor)
    move = METHODS[method].begin(source, wish)
    move.workload, move.source, move.method = workload, source, method
    move.trigger, move.asked_by, move.why = wish.trigger, str(wish.actor), wish.why
    enter(move, Phase.ALLOCATE)
    audit.record(
        wish.actor, "workload.move", workload, workload.project.tenant, to=move.to.name, method=method
    )
    advance(move)
    states.announce([workload])
    move.refresh_from_db()
    return move


def _refuse_after_much_waste(project: Project) -> None:
    """A destination runs the tenant's script on lent quota, so moves that keep failing would double it."""
    since = timezone.now() - timedelta(days=1)
    failed = Move.objects.filter(
        workload__project=project, trigger=Move.Trigger.USER, phase=Phase.FAILED, ended_at__gt=since
    )
    held = failed.aggregate(time=Sum(F("ended_at") - F("destination__started_at")))["time"]
    if held and held > MOST_WASTE:
        raise Conflict(
            f"Moves in {project.slug} that failed have held their destinations for over two hours "
            "in the last day. Until that has passed, only staff can move its work."
        )


def move_workload(actor: Actor, workload: Workload, to: str = "", *, cross_vendor: bool = False) -> Move:
    """Without `to`, wherever there is room. The cluster that it runs on means other nodes there."""
    if not may_cancel(actor, workload):
        actor.require("manage_project", workload.project)
    by_staff = actor.is_staff and actor.user != workload.user
    if cross_vendor and by_staff and not workload.cross_vendor:
        raise Forbidden("Only the tenant can say that its work may run on another vendor's GPUs.")
    if not by_staff:
        _refuse_after_much_waste(workload.project)
    trigger = Move.Trigger.STAFF if by_staff else Move.Trigger.USER
    wish = Wish(actor=actor, trigger=trigger, to=find_cluster(to) if to else None)
    return begin_move(workload, wish, cross_vendor=cross_vendor)
