"""The replace method: a replica moves by way of a successor, which is a workload of its own.

Acts only drain replicas. The autoscaler stops whatever has drained, so no answer is cut short, and no
second workload is locked while the move holds the first.
"""

from copy import copy
from dataclasses import dataclass

from django.utils import timezone

from federation.models import Cluster
from inference import queues
from inference.actions import replicas
from inference.actions.replicas import AUTOSCALER, UNDRAINED, State
from inference.actions.settling import announce
from inference.autoscaler.upkeep import DRAIN_SECONDS
from inference.models import Endpoint, Replica
from inference.reading.fitting import misfit
from inference.reading.recipes import recipe_of
from inference.reading.room import Room
from inference.reading.serving import may_run
from inference.runner import status
from scheduling.actions.dispatching import request_submission
from scheduling.actions.drafting import Drafter
from scheduling.actions.placing import attempt_for
from scheduling.models import Attempt, Cause, Move, Workload
from scheduling.moves.destinations import destination
from scheduling.moves.jobs import NO_MOVE_TAKES
from scheduling.moves.machine import Act, Job, Phase, Side, Word
from scheduling.moves.methods import METHODS, MOVING, Wish
from scheduling.placement.decision import Step
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.waits import BEING_PREEMPTED
from tenants.actions import audit
from tenants.errors import Conflict

KINDS = (Workload.Kind.REPLICA, Workload.Kind.SERVICE)
ASKED = (Move.Trigger.USER, Move.Trigger.STAFF)
SPARE_SECONDS = 120  # so that a replica's own time runs out first, with its account of why


@dataclass(frozen=True, slots=True, kw_only=True)
class Relocation(Wish):
    """For one of all the replicas of an endpoint. If that names a cluster, it will name the new one."""


def _replica_of(attempt: Attempt | None) -> Replica:
    assert attempt is not None
    rows = Replica.objects.select_related("workload", "endpoint__cluster").defer("workload__submission")
    return rows.get(pk=attempt.workload_id)


def _on(endpoint: Endpoint, cluster: Cluster | None) -> Endpoint:
    """A copy that names the cluster."""
    endpoint = copy(endpoint)
    endpoint.cluster = cluster
    return endpoint


def _obstacle(replica: Replica, wish: Wish) -> str:
    endpoint, home = replica.endpoint, replica.endpoint.cluster
    if replica.replaces_id:
        return "It is still taking over from another replica."
    if replica.state != State.READY:
        return f"Only a ready replica can, and it is {replica.state}."
    if endpoint.retired_at or endpoint.url or endpoint.uninspected:
        return f"{endpoint} can start no replica now."
    if endpoint.on_kubernetes:
        return "Its successor will run on Kubernetes."
    if endpoint.private and not may_run(endpoint):
        return f"It runs as {endpoint.user}, who may no longer submit to the project."
    others = Replica.objects.filter(endpoint=endpoint, ended_at=None).exclude(pk=replica.pk)
    if endpoint.stateful and others.exists():
        return f"{endpoint} is stateful, and another of its replicas has yet to stop."
    if home is None or wish.to in (None, home):
        return ""
    if not isinstance(wish, Relocation):
        return f"{endpoint} is kept to {home}. Move the whole {endpoint.kind}, or clear its cluster."
    # Tenants with a residency rule are let in by the cluster that it names, which changes only at the end.
    if endpoint.public and wish.to and wish.to.region != home.region:
        return f"Tenants use {endpoint} for its region, and {wish.to} is in another. Clear its cluster first."
    return ""


def _place(endpoint: Endpoint, source: Attempt, wish: Wish) -> Attempt:
    """The successor's attempt and workload, unsaved. Only a move that a person asked for waits for nodes."""
    to, fleet = wish.to or endpoint.cluster, Fleet(timezone.now())
    bound, tier = _on(endpoint, to), source.workload.counted_tier
    owner, orders = replicas.orders_for(bound, tier, Room(fleet), avoid=source.nodes, gated=endpoint.stateful)
    if not orders:
        raise Conflict(f"{source.workload_id} can't move. {misfit(bound, fleet) or 'No GPUs can hold it.'}")
    queue = Queue(fleet, {source.workload.project, orders[0].project}, global_queue=False)
    drafter, refusals, decisions = Drafter(owner, queue), [], []
    for order in orders:
        draft = drafter.draft(order.project, order.submission, order.kept)
        try:
            decisions.append(destination(queue, source, to, draft.workload))
        except Conflict as error:
            refusals.append(error)
    if not decisions:
        raise refusals[0]
    best = min(decisions, key=lambda decision: decision.step != Step.START)
    if best.step != Step.START and wish.trigger not in ASKED:
        raise Conflict(f"{source.workload_id} can't move. {to} has no room now.")
    return attempt_for(queue, best, 1)


def _job(replica: Replica, attempt: Attempt) -> Job:
    """Over only once the replica has ended too, which is when its runner's last words have been read."""
    if attempt.cause == Cause.CLUSTER_LOST or (attempt.cluster.given_up_at and not attempt.ended_at):
        return Job.LOST
    if replica.ended_at:
        return Job.OVER
    return Job.RUNNING if attempt.started_at else Job.WAITING


def _why_withdrawn(new: Replica, attempt: Attempt) -> str:
    if new.state == State.DRAINING:
        return new.reason
    if new.workload.cancelled_by:
        return f"It was cancelled by {new.workload.cancelled_by}."
    return attempt.evicted or ("It was preempted." if attempt.reason == BEING_PREEMPTED else "")


def _successors_side(move: Move, new: Replica) -> Side:
    assert move.destination is not None
    job = Job.OVER if Act.ABANDON_DESTINATION in move.acts else _job(new, move.destination)
    disturbed = Act.DISTURB in move.acts
    if job in (Job.OVER, Job.LOST):
        return Side(job=job, final=True, why=new.reason if job == Job.OVER else "")
    if why := _why_withdrawn(new, move.destination):
        # Once a source is stopping first, the machine heeds only the end of the destination's job.
        return Side(job=Job.OVER if new.gated and disturbed else job, word=Word.FAILED, final=True, why=why)
    if new.workload.finished or new.unwell_at:
        return Side(job=job)
    if new.state == State.READY:
        return Side(job=job, word=Word.CONFIRMED if disturbed else Word.READY)
    return Side(job=job, word=Word.READY if new.phase == status.WAITING and new.port else Word.NONE)


def _sources_side(move: Move, old: Replica, new: Replica, successor: Side) -> Side:
    job, cancelled_by = _job(old, move.source), old.workload.cancelled_by
    if Act.DISTURB in move.acts:
        word = Word.STAYED if Act.ABORT in move.acts else Word.WORKING
        return Side(job=job, word=word, final=True, saved=True)
    if cancelled_by not in ("", str(AUTOSCALER)):
        return Side(job=Job.OVER, final=True, why=f"It was cancelled by {cancelled_by}.")
    # A successor takes nothing from its source, and one that has started is the quickest way to serve again.
    if successor.job == Job.RUNNING and not (new.gated and job == Job.LOST):
        job = Job.RUNNING
    return Side(job=job, word=Word.WORKING, final=True, why=old.reason if job == Job.OVER else "")


def _follow(move: Move, new: Replica) -> None:
    """Have the endpoint name its new cluster, unless its settings have been changed meanwhile."""
    endpoint = new.endpoint
    if endpoint.cluster not in (None, move.to) and new.recipe == recipe_of(_on(endpoint, move.to)):
        Endpoint.unscoped.filter(pk=endpoint.pk, cluster=endpoint.cluster).update(cluster=move.to)
        change = [str(endpoint.cluster), str(move.to)]
        audit.record(MOVING, f"{endpoint.kind}.update", endpoint, endpoint.tenant, cluster=change)


class Replace:
    def takes(self, workload: Workload) -> bool:
        return workload.kept and workload.kind in KINDS and not workload.in_pod

    def begin(self, source: Attempt, wish: Wish) -> Move:
        old = _replica_of(source)
        if why := _obstacle(old, wish):
            raise Conflict(f"{old} can't move. {why}")
        endpoint, incoming = old.endpoint, _place(old.endpoint, source, wish)
        workload, to = incoming.workload, incoming.cluster
        workload.wanted_cluster = to
        workload.save(force_insert=True)
        audit.record(wish.actor, "workload.submit", workload, workload.project.tenant, replaces=old.pk)
        incoming.relieves = source
        if wish.trigger != Move.Trigger.USER:
            incoming.overlap_until = timezone.now() + NO_MOVE_TAKES  # until its source's end is known
        incoming.save()
        settled = _on(endpoint, to if endpoint.cluster else None)
        replicas.enrol(workload, settled, f"It takes over from {old}.", replaces=old, gated=endpoint.stateful)
        return Move(to=to, destination=incoming)

    def stops_first(self, move: Move) -> bool:
        return _replica_of(move.destination).gated

    def patience(self, move: Move) -> float | None:
        if move.phase == Phase.PAUSE:
            return DRAIN_SECONDS + SPARE_SECONDS
        if move.phase in (Phase.PREPARE, Phase.RESUME):
            return _replica_of(move.destination).endpoint.start_seconds + SPARE_SECONDS
        return None

    def sides(self, move: Move) -> tuple[Side, Side]:
        old, new = _replica_of(move.source), _replica_of(move.destination)
        successor = _successors_side(move, new)
        left = old.drained_at or old.ended_at
        if successor.took_over and new.ready_at and left and move.pause_seconds is None:
            move.pause_seconds = max(0.0, (new.ready_at - left).total_seconds())
        return _sources_side(move, old, new, successor), successor

    def act(self, move: Move, act: Act) -> None:
        assert move.destination is not None
        old, new = _replica_of(move.source), _replica_of(move.destination)
        match act:
            case Act.SUBMIT:
                request_submission([move.destination])
            case Act.DISTURB if new.gated:
                replicas.drain_replica(old, f"It stops, so that {new} can start on {move.to}.")
            case Act.SWITCH:
                replicas.drain_replica(old, f"{new} has taken over, on {move.to}.")
                _follow(move, new)
            case Act.OPEN_GATE:
                replicas.move(new, UNDRAINED, let_in_at=timezone.now())
                queues.wake_site(move.to.name)
            case Act.STOP_DESTINATION:
                replicas.drain_replica(new, f"Its move was undone. {move.reason}")
        queues.wake_autoscaler()

    def show(self, move: Move) -> None:
        assert move.destination is not None
        new = _replica_of(move.destination)
        if move.ended_at:
            Replica.objects.filter(pk=new.pk).update(replaces=None)
            if move.destination.overlap_until and Act.SWITCH in move.acts:
                until = move.source.ended_at or move.ended_at
                Attempt.objects.filter(pk=move.destination.pk).update(overlap_until=until)
        announce([new.endpoint])


METHODS[Move.Method.REPLACE] = Replace()
