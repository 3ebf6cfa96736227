"""Celery's doors. A message names a row and carries no authority: each task checks the database itself.

Workers serve every tenant, so here, and only here, the scope is lifted for a whole task.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from celery import shared_task
from django.conf import settings
from django.core.cache import cache
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions import links
from federation.actions.heartbeats import age_heartbeats
from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.errors import Rejected, SlurmError
from federation.slurm.logs import LogPiece
from scheduling import output, queues
from scheduling.actions.advancing import advance
from scheduling.actions.evicting import clear_quotas_for_guarantees, evict_over_commitment
from scheduling.actions.failover import forget_failovers, leave_lost_clusters
from scheduling.actions.mailing import mail_endings, mail_letters, mail_warnings
from scheduling.actions.membership import recall_from_draining_clusters
from scheduling.actions.placing import place_waiting
from scheduling.actions.quotas import count_quotas
from scheduling.actions.reserving import police_reservations
from scheduling.actions.sharing import share_out
from scheduling.actions.standing_in import move_commitments
from scheduling.actions.states import doubt_work_on_silent_clusters
from scheduling.actions.stopping import cancel_unentitled_work
from scheduling.actions.triggering import leave_what_drains, move_instead_of_preempting, relieve_long_queues
from scheduling.members.driver import Member
from scheduling.models import Attempt, Move
from scheduling.site import applying, attending, watching
from scheduling.site.confirming import shrinking
from tenants.locks import try_lock
from tenants.models import ChangeRequest

ATTEND_SECONDS = 20
LINK_POLLS = 60
THOROUGH_SECONDS = 3  # with polls more often than this, only what waits is seen to on each
HOUSEKEEPING = (
    age_heartbeats,
    doubt_work_on_silent_clusters,
    leave_lost_clusters,
    forget_failovers,
    move_commitments,
    cancel_unentitled_work,
    police_reservations,
    evict_over_commitment,
    recall_from_draining_clusters,
)


@shared_task(name=queues.TICK)
@scopes_disabled()
def tick() -> None:
    """Find everything that waits, whatever messages were lost."""
    soon = 2 * settings.POLL_SECONDS
    State = ChangeRequest.State
    unfinished = ChangeRequest.objects.filter(state__in=ChangeRequest.OPEN, not_before__lte=timezone.now())
    due = unfinished.exclude(state=State.PENDING).order_by().values_list("cluster", "kind").distinct()
    for name, kind in due:
        queues.send(queues.APPLY_REQUESTS, queues.site(name), (name, kind), soon)
    unplanned = set(unfinished.filter(state=State.PENDING, changes=[]).values_list("cluster", flat=True))
    unconfirmed = set(shrinking().order_by().values_list("cluster", flat=True))
    movable = Attempt.objects.filter(Q(ended_at=None) | Q(workload__moving=True), workload__ended_at=None)
    attended = set(movable.exclude(workload__movable="").order_by().values_list("cluster", flat=True))
    for cluster in Cluster.objects.all():
        if cluster.pk in attended:
            queues.send(queues.ATTEND_MOVES, queues.site(cluster.name), (cluster.name,), soon)
        queues.send(queues.WATCH_CLUSTER, queues.site(cluster.name), (cluster.name,), soon)
        if cluster.name in unplanned or watching.due("policy", cluster, settings.RECONCILE_SECONDS):
            queues.send(queues.INSPECT_POLICY, queues.site(cluster.name), (cluster.name,), soon)
        elif cluster.pk in unconfirmed:
            queues.send(queues.CONFIRM_SHARES, queues.site(cluster.name), (cluster.name,), soon)
        if cluster.online and watching.due("links", cluster, LINK_POLLS * settings.POLL_SECONDS):
            queues.send(queues.MEASURE_LINKS, queues.site(cluster.name), (cluster.name,), soon)
    thorough = cache.add("due:sweep", True, THOROUGH_SECONDS)
    if thorough:
        queues.send(queues.SEND_MAIL, queues.CONTROL, (), soon)
    with try_lock("sweep") as held:
        if held:
            sweep(thorough=thorough)


def _keep_limits() -> None:
    caps = share_out()
    clear_quotas_for_guarantees(caps)
    count_quotas(caps)


def sweep(*, thorough: bool = True) -> None:
    moves = [partial(advance, move) for move in Move.objects.filter(ended_at=None)]
    duties = [*(HOUSEKEEPING if thorough else ()), *moves, place_waiting, move_instead_of_preempting]
    if thorough:  # after placement, so that a move takes only room that no waiting work wants
        duties += [leave_what_drains, relieve_long_queues]
    if thorough or Attempt.objects.filter(ended_at=None, waiting__gt=0).exists():
        duties.append(_keep_limits)
    each_alone(duties)


def each_alone(duties: Iterable[Callable[[], object]]) -> None:
    """So that a duty that fails doesn't stop the rest for every tenant."""
    failures = []
    for duty in duties:
        try:
            duty()
        except Exception as error:
            failures.append(error)
    if failures:
        raise ExceptionGroup("The sweep left some duties undone", failures)


@shared_task(name=queues.SEND_MAIL)
@scopes_disabled()
def send_mail() -> None:
    mail_letters()
    mail_endings()
    mail_warnings()


@shared_task(name=queues.PLACE)
def place() -> None:
    """A cycle ahead of the tick. If one is already under way, the tick runs the next."""
    with try_lock("the next cycle") as held:
        if held:
            place_waiting()


@shared_task(name=queues.WATCH_CLUSTER)
@scopes_disabled()
def watch_cluster(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        watching.watch_cluster(member)


@shared_task(name=queues.APPLY_REQUESTS)
@scopes_disabled()
def apply_requests(cluster: str, kind: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        applying.apply_requests(member, kind)


@shared_task(name=queues.ATTEND_MOVES)
@scopes_disabled()
def attend_moves(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        attending.attend_moves(member, ATTEND_SECONDS)


@shared_task(name=queues.INSPECT_POLICY)
@scopes_disabled()
def inspect_policy(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        applying.inspect_policy(member)


@shared_task(name=queues.CONFIRM_SHARES)
@scopes_disabled()
def confirm_shares(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        applying.inspect_policy(member, only_shares=True)


@shared_task(name=queues.MEASURE_LINKS)
def measure_links(cluster: str) -> None:
    if member := Cluster.objects.filter(name=cluster).first():
        with suppress(SlurmError):  # the heartbeat reports a cluster that doesn't answer
            links.measure_links(member, connect(member))


@shared_task(name=queues.READ_OUTPUT)
@scopes_disabled()
def read_output(
    attempt_id: int, stream: str, task: int | None, offset: int, limit: int, reply_to: str
) -> None:
    attempt = Attempt.objects.select_related("cluster", "workload").get(pk=attempt_id)
    try:
        if attempt.remote_id:
            shown = Member(attempt.cluster).output(attempt.remote_id, stream, offset, limit)
            piece = LogPiece(json.dumps(shown).encode(), 0, 0)
        else:
            path = attempt.log_path(stream, task)
            piece = connect(attempt.cluster).read_log(attempt.unix_user, path, offset, limit)
        output.answer(reply_to, piece)
    except SlurmError as error:
        output.answer(reply_to, None, str(error), lasting=isinstance(error, Rejected))
