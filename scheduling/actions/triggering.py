"""The moves that Moorage chooses: off what is draining, out of a long queue, and in place of a preemption."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.conf import settings
from django.core.cache import cache
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from federation.actions.holds import being_emptied
from federation.models import Cluster, Node
from scheduling.actions import states
from scheduling.actions.moving import begin_move
from scheduling.actions.stopping import give_order
from scheduling.models import Attempt, Move, Workload
from scheduling.moves import live, weighing
from scheduling.moves.destinations import spare_room
from scheduling.moves.jobs import AT_WORK
from scheduling.moves.machine import Phase
from scheduling.moves.methods import Wish
from scheduling.moves.orders import Report
from scheduling.placement.cycle import decide
from scheduling.placement.decision import Decision
from scheduling.placement.snapshot import Distance, Snapshot
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import NO_TIME_LIMIT, Queue
from scheduling.waits import BEING_PREEMPTED
from tenants.access import Actor
from tenants.errors import Refused

DRAINING = Actor(rule="movable work leaves what is draining")
CROWDING = Actor(rule="movable work makes room in a cluster whose queue is long")
PREEMPTING = Actor(rule="work that can hand over moves instead of being preempted")
TRIES_A_TURN = 8  # each costs a cycle
POLLS_BETWEEN_TRIES = 3


def _cool_down() -> timedelta:
    return timedelta(seconds=settings.MOVE_COOL_DOWN_SECONDS)


def _running() -> QuerySet[Attempt]:
    attempts = Attempt.objects.filter(
        ended_at=None, state=Attempt.State.RUNNING, aside="", evicted="", workload__cancelled_by=""
    )
    return attempts.exclude(workload__movable="").select_related("cluster", "workload__project")


def _can_answer(attempt: Attempt) -> bool:
    if live.is_live(attempt.workload) and live.why_it_stays(attempt):
        return False
    return attempt.workload.movable == Workload.Movable.CHECKPOINT or Report.of(attempt).word in AT_WORK


def _rested(now: datetime, recent: QuerySet[Move]) -> list[Attempt]:
    """A job that has only just started may not be listening for its signal yet."""
    lately = recent.filter(workload=OuterRef("workload"), ended_at__gt=now - _cool_down())
    still = _running().filter(
        ~Exists(lately), workload__moving=False, started_at__lte=now - _cool_down() / 30
    )
    return [attempt for attempt in still.exclude(reason=BEING_PREEMPTED) if _can_answer(attempt)]


def _try(attempt: Attempt, wish: Wish) -> bool:
    try:
        begin_move(attempt.workload, wish)
    except Refused:
        return False
    return True


def _due(what: str) -> bool:
    return cache.add(f"due:move:{what}", True, POLLS_BETWEEN_TRIES * settings.POLL_SECONDS)


def _candidate(attempt: Attempt) -> weighing.Candidate:
    assert attempt.started_at is not None
    hands_over = attempt.workload.movable in Workload.STREAMING
    return weighing.Candidate(
        {node: len(indexes) for node, indexes in attempt.held.items()},
        attempt.started_at.timestamp() + 60 * (attempt.workload.minutes or NO_TIME_LIMIT),
        (Report.of(attempt).state_bytes or 0) if hands_over else None,
    )


def leave_what_drains() -> None:
    """Only a move that failed makes it wait for the cool-down. Work that is about to end stays."""
    now, tries = timezone.now(), 0
    nodes = set(Node.objects.filter(being_emptied()).values_list("cluster", "name"))
    if not (nodes or Cluster.objects.filter(membership__in=Cluster.ON_THE_WAY_OUT).exists()):
        return
    # Each turn takes up where the last left off, so that those which can't leave don't hide the rest.
    rested, last = _rested(now, Move.objects.filter(phase=Phase.FAILED)), cache.get("move:last-drained", 0)
    for attempt in sorted(rested, key=lambda attempt: (attempt.pk <= last, attempt.pk)):
        drained = [name for name in attempt.nodes if (attempt.cluster_id, name) in nodes]
        job = _candidate(attempt)
        worth_it = attempt.gpus_held * (job.ends - now.timestamp()) >= weighing.cost(job, None)
        if not (drained or attempt.cluster.on_its_way_out) or not worth_it or not _due(str(attempt.pk)):
            continue
        trigger = Move.Trigger.CLUSTER_DRAIN if attempt.cluster.on_its_way_out else Move.Trigger.NODE_DRAIN
        what = attempt.cluster if attempt.cluster.on_its_way_out else drained[0]
        _try(attempt, Wish(actor=DRAINING, trigger=trigger, why=f"{what} is draining."))
        if (tries := tries + 1) == TRIES_A_TURN:
            cache.set("move:last-drained", attempt.pk)
            return


def _groups(attempts: Sequence[Attempt]) -> Iterator[list[Attempt]]:
    """Each job alone, the largest first, and then all that share a node, which a large job may need whole."""
    by_node = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: -attempt.gpus_held):
        yield [attempt]
        for node in attempt.held:
            by_node[node].append(attempt)
    yield from (group for group in by_node.values() if len(group) > 1)


def _make_room(queue: Queue, snapshot: Snapshot, before: Sequence[Decision], group: list[Attempt]) -> bool:
    if not (room := spare_room(queue, group)):
        return False
    cluster, now = group[0].cluster, queue.fleet.now.timestamp()
    places = {d.job.id: d.chosen.pool.place.cluster for d in room if d.chosen}
    links, jobs = queue.fleet.distances(), {attempt: _candidate(attempt) for attempt in group}
    gain = weighing.gain(snapshot, before, cluster.name, list(jobs.values()), now)
    cost = sum(
        weighing.cost(job, links.get(frozenset((cluster.name, places[a.workload_id])), Distance()).gbps)
        for a, job in jobs.items()
    )
    if gain <= cost:
        return False
    why = (
        f"The queue of {cluster} was over its threshold of {cluster.queue_threshold}. Moving was to save "
        f"{gain / 60:,.0f} GPU-minutes of waiting, and to cost {cost / 60:,.0f}."
    )
    for attempt in group:
        to = queue.fleet.clusters[places[attempt.workload_id]]
        _try(attempt, Wish(actor=CROWDING, trigger=Move.Trigger.QUEUE, to=to, why=why))
    return True


def relieve_long_queues() -> None:
    """One cluster's moves end before its queue is weighed again, so that no gain is counted twice."""
    now = timezone.now()
    busy = set(Move.objects.filter(ended_at=None).values_list("source__cluster", flat=True))
    movable = [a for a in _rested(now, Move.objects.all()) if a.gpus_held and a.cluster_id not in busy]
    waits = Workload.objects.filter(ended_at=None, state=Workload.State.QUEUED)
    if not (movable and waits.exists() and _due("queues")):
        return
    queue = Queue(Fleet(now))
    snapshot = weighing.as_if_untried(queue.snapshot())
    before = decide(snapshot, now.timestamp())
    depths = weighing.depths(before)
    crowded = [a for a in movable if a.cluster.online and depths[a.cluster.name] > a.cluster.queue_threshold]
    by_cluster = ([a for a in crowded if a.cluster_id == pk] for pk in {a.cluster_id for a in crowded})
    groups = [group for attempts in by_cluster for group in _groups(attempts)]
    # Each turn takes up where the last left off, so that those which can't leave don't hide the rest.
    first = cache.get("move:next-group", 0) % (len(groups) or 1)
    cache.set("move:next-group", first + TRIES_A_TURN)
    for group in (groups[first:] + groups[:first])[:TRIES_A_TURN]:
        if _make_room(queue, snapshot, before, group):
            return


def move_instead_of_preempting() -> None:
    """Within the grace time. A handoff that has nowhere to go is told so, and saves and leaves at once."""
    warned = _running().filter(reason=BEING_PREEMPTED, workload__movable__in=Workload.STREAMING)
    for attempt in warned.exclude(order=Attempt.Order.LEAVE):
        tried = Move.objects.filter(source=attempt, trigger=Move.Trigger.PREEMPTION).exists()
        if not (attempt.workload.moving or tried):
            _try(attempt, Wish(actor=PREEMPTING, trigger=Move.Trigger.PREEMPTION, why=BEING_PREEMPTED))
        if live.is_live(attempt.workload):
            continue  # it can't save, so it works until it has moved or is stopped
        with transaction.atomic():
            (fresh,) = states.locked_attempts([attempt.pk])
            if fresh.ended_at or fresh.aside:
                continue
            if not fresh.workload.moving:
                give_order(PREEMPTING, fresh, Attempt.Order.LEAVE)
            elif fresh.order == Attempt.Order.WORK:
                give_order(PREEMPTING, fresh, Attempt.Order.EXPECT)
