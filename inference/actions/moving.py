"""Moving an endpoint's replicas: because someone asks, or because what they run on is draining."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.clusters import find_cluster
from federation.actions.holds import being_emptied
from federation.models import Cluster, Node
from inference.actions.replicas import UNDRAINED, State
from inference.actions.settling import require_manager
from inference.models import Endpoint, Replica
from inference.replacing import Relocation
from scheduling.actions.advancing import advance
from scheduling.actions.moving import begin_move
from scheduling.actions.placing import lock_placement
from scheduling.actions.triggering import DRAINING, POLLS_BETWEEN_TRIES
from scheduling.models import Attempt, Move
from scheduling.moves.machine import Phase
from scheduling.moves.methods import Wish
from tenants.access import Actor
from tenants.errors import Conflict, Refused

log = logging.getLogger(__name__)


@transaction.atomic
def move_endpoint(actor: Actor, endpoint: Endpoint, to: str) -> list[Move]:
    """Each of its ready replicas that is elsewhere, or else none of them."""
    require_manager(actor, endpoint)
    if not to:
        raise Refused("Name the cluster to move it to.", "to")
    cluster = find_cluster(to)
    if endpoint.on_kubernetes:
        how = f"Set its cluster to {cluster}, and its replicas are replaced by new ones there."
        raise Conflict(f"{endpoint} runs on Kubernetes, where nothing is moved. {how}")
    trigger = Move.Trigger.STAFF if actor.is_staff and actor.user != endpoint.user else Move.Trigger.USER
    lock_placement()
    with scopes_disabled():
        if open_moves().filter(workload__replica__endpoint=endpoint).exists():
            raise Conflict(f"{endpoint} is already moving.")
        ready = list(Replica.objects.filter(endpoint=endpoint, state=State.READY).select_related("workload"))
    if not ready:
        raise Conflict(f"{endpoint} has no ready replica to move. Its cluster setting says where one starts.")
    if not (elsewhere := [replica for replica in ready if replica.workload.cluster_id != cluster.pk]):
        raise Conflict(f"{endpoint} is already on {cluster}.")
    wish = Relocation(actor=actor, trigger=trigger, to=cluster)
    return [begin_move(replica.workload, wish) for replica in elsewhere]


def open_moves() -> QuerySet[Move]:
    return Move.objects.filter(method=Move.Method.REPLACE, ended_at=None)


def _has_a_successor(replica: Replica) -> bool:
    """The autoscaler starts one outside any move when there is no room for a move."""
    others = Replica.objects.filter(endpoint=replica.endpoint_id, state__in=UNDRAINED, replaces=None)
    return others.count() > replica.endpoint.wanted_replicas


def _on_what_drains() -> Iterator[tuple[Attempt, Wish]]:
    nodes = set(Node.objects.filter(being_emptied()).values_list("cluster", "name"))
    if not (nodes or Cluster.objects.filter(membership__in=Cluster.ON_THE_WAY_OUT).exists()):
        return
    moves = Move.objects.filter(source=OuterRef("pk"))
    rested = timezone.now() - timedelta(seconds=settings.MOVE_COOL_DOWN_SECONDS)
    serving = Attempt.objects.filter(
        ~Exists(moves.filter(ended_at=None)),
        ~Exists(moves.filter(phase=Phase.FAILED, ended_at__gt=rested)),
        ended_at=None,
        workload__replica__state=State.READY,
    )
    for attempt in serving.select_related("cluster", "workload__replica__endpoint"):
        drained = [name for name in attempt.nodes if (attempt.cluster_id, name) in nodes]
        if (whole := attempt.cluster.on_its_way_out) or drained:
            trigger = Move.Trigger.CLUSTER_DRAIN if whole else Move.Trigger.NODE_DRAIN
            why = f"{attempt.cluster if whole else drained[0]} is draining."
            yield attempt, Wish(actor=DRAINING, trigger=trigger, why=why)


@contextmanager
def _contained(what: object) -> Iterator[None]:
    try:
        yield
    except Exception:  # one move's trouble must not stop the autoscaler
        log.exception("The autoscaler could not see to %s", what)


def tend_moves() -> None:
    """Ahead of each pass of the autoscaler, which leaves what is moving alone and replaces the rest."""
    for move in open_moves():
        with _contained(move):
            advance(move)
    pause = POLLS_BETWEEN_TRIES * settings.POLL_SECONDS
    for attempt, wish in _on_what_drains():
        with _contained(attempt), suppress(Refused):
            due = not _has_a_successor(attempt.workload.replica)
            if due and cache.add(f"due:move:{attempt.pk}", True, pause):
                begin_move(attempt.workload, wish)
