"""Handoff, checkpoint and live: both sides are attempts of one workload, and take orders through files."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from federation.actions.links import find_link
from scheduling.actions import states
from scheduling.actions.dispatching import request_submission
from scheduling.actions.placing import attempt_for
from scheduling.actions.stopping import give_order, stop
from scheduling.models import Attempt, Cause, Move, Workload
from scheduling.moves.destinations import destination
from scheduling.moves.live import why_unfit
from scheduling.moves.machine import Act, Job, Phase, Side, Word
from scheduling.moves.methods import METHODS, MOVING, Wish
from scheduling.moves.orders import Report
from scheduling.output import STREAMS
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.waits import STOPPED_IN_A_MOVE

Order = Attempt.Order
AT_WORK = (Word.WORKING, Word.STAYED, Word.RUNNING, Word.CONFIRMED)
FIGURES = ("state_bytes", "sent_bytes", "pause_bytes", "rounds", "pause_seconds", "transport")
NO_MOVE_TAKES = timedelta(days=365)
RESTARTS = "It starts again from what it saved."
DOING = {
    Phase.ALLOCATE: "waiting for GPUs there",
    Phase.PREPARE: "starting up there",
    Phase.COPY: "copying its state while it works",
    Phase.PAUSE: "pausing",
    Phase.RESUME: "resuming there",
    Phase.CONFIRM: "checking that it makes progress",
    Phase.RELEASE: "giving up its old GPUs",
}


def job_of(attempt: Attempt) -> Job:
    if attempt.ended_at:
        return Job.OVER
    if attempt.cluster.given_up_at:
        return Job.LOST
    waits = attempt.state == Attempt.State.QUEUED or not attempt.started_at
    return Job.WAITING if waits else Job.RUNNING


def _side(move: Move, attempt: Attempt) -> Side:
    report = Report.of(attempt)
    word = next((word for word in Word if word == report.word), Word.NONE)
    if report.move != move.pk:
        works = word in AT_WORK or move.method == Move.Method.CHECKPOINT
        word = Word.WORKING if works and attempt == move.source else Word.NONE
    return Side(
        job=job_of(attempt),
        word=word,
        final=report.final or not attempt.slurm_job_id,
        succeeded=attempt.state == Attempt.State.SUCCEEDED,
        saved=attempt.signalled_at is not None and attempt.signalled_at > move.created_at,
        why=(report.error if report.move == move.pk else "") or (attempt.reason if attempt.ended_at else ""),
    )


def _abandon(attempt: Attempt) -> None:
    why = f"{attempt.cluster} did not confirm that it had stopped."
    states.end_attempt(attempt, Cause.CLUSTER_LOST, why, billed_until=attempt.cluster.last_seen_at)


def _switch(move: Move, incoming: Attempt) -> None:
    source, workload = move.source, move.workload
    states.update(source, aside=Attempt.Aside.OUTGOING)
    if source.ended_at and source.state != Attempt.State.SUPERSEDED:
        states.update(source, state=Attempt.State.MOVED, cause=Cause.MOVED, reason=states.MOVED_ON)
    states.update(incoming, aside="")
    states.update(workload, cluster=incoming.cluster, slurm_job_id=incoming.slurm_job_id)
    give_order(MOVING, incoming, Order.WORK)


def _stop(move: Move, attempt: Attempt) -> None:
    if (report := Report.of(attempt)).word == Word.HANDED_OVER and attempt.aside:
        # All that follows in its log is Slurm saying that it was cancelled.
        ends = dict(zip(STREAMS, report.log_sizes, strict=False))
        states.update(attempt, log_ends=ends | (attempt.log_ends or {}))
    if not attempt.aside:  # it stands for the workload, which must not end with it
        states.update(attempt, evicted=STOPPED_IN_A_MOVE)
    stop(MOVING, attempt, f"Stop attempt {attempt.number}, for {str(move).lower()}")


def _finish(move: Move, incoming: Attempt) -> None:
    source, workload = move.source, move.workload
    current = source if incoming.aside else incoming
    if incoming.overlap_until and not incoming.aside:
        states.update(incoming, overlap_until=source.ended_at)
    states.update(workload, moving=False)
    if source.order == Order.SAVE:
        states.update(source, order=Order.WORK)
    if current.ended_at is None:
        states.show_workload(current)
    else:
        began = _side(move, incoming).took_over
        unfinished = move.method == Move.Method.CHECKPOINT and _side(move, source).saved and not began
        states.settle(current, again=f"{move.reason} {RESTARTS}" if unfinished else "")


class JobMethod:
    def __init__(self, name: Move.Method) -> None:
        self.name = name

    def takes(self, workload: Workload) -> bool:
        return workload.movable == self.name

    def begin(self, source: Attempt, wish: Wish) -> Move:
        workload, now = source.workload, timezone.now()
        queue = Queue(Fleet(now), [workload.project], global_queue=False)
        number = workload.attempts.aggregate(last=Max("number"))["last"] + 1
        incoming = attempt_for(queue, destination(queue, source, wish.to), number)
        incoming.workload, incoming.aside, incoming.relieves = workload, Attempt.Aside.INCOMING, source
        incoming.order = Order.WAIT if self.name == Move.Method.CHECKPOINT else Order.RECEIVE
        if wish.trigger != Move.Trigger.USER:
            incoming.overlap_until = now + NO_MOVE_TAKES  # until its source's end is known
        incoming.save()
        states.update(workload, moving=True)
        if source.order == Order.ABORT:  # that was meant for an earlier move
            states.update(source, order=Order.WORK)
        link = find_link(source.cluster, incoming.cluster)
        return Move(
            to=incoming.cluster,
            destination=incoming,
            encrypted=not (link and link.trusted),
            state_bytes=Report.of(source).state_bytes,
        )

    def stops_first(self, move: Move) -> bool:
        return self.name == Move.Method.CHECKPOINT

    def patience(self, move: Move) -> float | None:
        return None

    def sides(self, move: Move) -> tuple[Side, Side]:
        assert move.destination is not None
        source, incoming = _side(move, move.source), _side(move, move.destination)
        if Act.DISTURB not in move.acts and (why := why_unfit(move.source, move.destination)):
            incoming = replace(incoming, word=Word.FAILED, why=why)
        if (report := Report.of(move.source)).move == move.pk and not self.stops_first(move):
            for name in FIGURES:
                setattr(move, name, getattr(report, name))
        signalled, heard = move.source.signalled_at, move.destination.reported_at
        if source.saved and incoming.took_over and signalled and heard and move.pause_seconds is None:
            move.pause_seconds = (heard - signalled).total_seconds()
        return source, incoming

    def act(self, move: Move, act: Act) -> None:
        source, incoming = move.source, move.destination
        assert incoming is not None
        match act:
            case Act.SUBMIT:
                request_submission([incoming])
            case Act.DISTURB:
                give_order(MOVING, source, Order.SAVE if self.stops_first(move) else Order.SEND)
            case Act.SWITCH:
                _switch(move, incoming)
            case Act.OPEN_GATE:
                pass  # the switch orders it to work, which is what its gate waits for
            case Act.STOP_SOURCE:
                _stop(move, source)
            case Act.STOP_DESTINATION:
                _stop(move, incoming)
            case Act.ABORT:
                give_order(MOVING, source, Order.ABORT)
            case Act.RESUME_SOURCE:
                give_order(MOVING, source, Order.WORK)
            case Act.ABANDON_SOURCE:
                _abandon(source)
            case Act.ABANDON_DESTINATION:
                _abandon(incoming)

    def show(self, move: Move) -> None:
        assert move.destination is not None
        if move.ended_at:
            _finish(move, move.destination)
            return
        doing = DOING.get(Phase(move.phase))
        reason = (
            f"Moving to {move.to}: {doing}." if doing else f"Undoing its move to {move.to}. {move.reason}"
        )
        if not move.workload.cancelled_by:
            states.update(move.workload, state=Workload.State.MOVING, reason=reason)


METHODS.update({name: JobMethod(name) for name in map(Move.Method, Workload.Movable.values)})
