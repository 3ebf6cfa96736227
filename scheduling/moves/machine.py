"""The one state machine of every move. It is pure: facts go in, and the next phase and its acts come out.

Two rules keep two copies from both making progress. A source that has handed over waits until it is told
to go on, which it is only once the destination is over. A destination that follows a stop waits at a gate,
which opens only once the source is over.
"""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    ALLOCATE = "allocate"
    PREPARE = "prepare"
    COPY = "copy"
    PAUSE = "pause"
    RESUME = "resume"
    CONFIRM = "confirm"
    RELEASE = "release"
    UNDO = "undo"
    DONE = "done"
    FAILED = "failed"


class Act(StrEnum):
    """Each is carried out once, in the transaction that decides on it."""

    SUBMIT = "submit"
    DISTURB = "disturb"  # tell the source to send its state, to save it, or to give up its traffic
    OPEN_GATE = "open_gate"
    SWITCH = "switch"  # from now on, the destination is the workload
    STOP_SOURCE = "stop_source"
    STOP_DESTINATION = "stop_destination"
    ABORT = "abort"  # tell the source not to hand over, if it hasn't
    RESUME_SOURCE = "resume_source"
    ABANDON_SOURCE = "abandon_source"  # count it as over, and stop it when its cluster returns
    ABANDON_DESTINATION = "abandon_destination"


class Job(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"  # or its cluster is silent, and hasn't been given up
    LOST = "lost"
    OVER = "over"


class Word(StrEnum):
    """What a side last said of this move."""

    NONE = ""
    WORKING = "working"
    COPYING = "copying"
    PAUSING = "pausing"
    HANDED_OVER = "handed_over"
    STAYED = "stayed"  # the source works on, and will never hand over in this move
    READY = "ready"
    RUNNING = "running"  # the destination has taken over
    CONFIRMED = "confirmed"  # and has made progress
    FAILED = "failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Side:
    job: Job
    word: Word = Word.NONE
    final: bool = False  # the word was read after the job was over
    succeeded: bool = False
    saved: bool = False  # it was still running when it was told to save
    why: str = ""  # what went wrong, as a sentence

    @property
    def gone(self) -> bool:
        return self.job in (Job.OVER, Job.LOST)

    @property
    def took_over(self) -> bool:
        return self.word in (Word.RUNNING, Word.CONFIRMED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    phase: Phase
    source: Side
    destination: Side
    stops_first: bool  # the source ends before the destination begins
    done: frozenset[Act] = frozenset()
    overdue: bool = False  # the phase has passed its deadline
    cancelled: bool = False
    quota_moved: bool = True  # nothing else can start on the quota that the source will leave
    may_fail_over: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    phase: Phase
    acts: tuple[Act, ...] = ()
    why: str = ""  # of a move that is being undone. At its end, one that replaces the first


FORWARD = (Phase.ALLOCATE, Phase.PREPARE, Phase.COPY, Phase.PAUSE, Phase.RESUME, Phase.CONFIRM, Phase.RELEASE)
ENDS = (Phase.DONE, Phase.FAILED)
CANCELLED = "The workload was cancelled."
SILENT = "The program never said that it can be moved. Does it call the handoff helper?"
OVERDUE = {
    Phase.ALLOCATE: "The destination had no room in time.",
    Phase.PREPARE: "The destination was not ready in time.",
    Phase.COPY: "The state was not copied in time.",
    Phase.PAUSE: "It did not save and stop in time.",
    Phase.RESUME: "The destination did not take over in time.",
    Phase.CONFIRM: "The destination made no progress in time.",
}


def _undo(why: str) -> Step:
    return Step(Phase.UNDO, why=why)


def _undo_for(side: Side, name: str) -> Step:
    what = {Job.LOST: f"The {name}'s cluster was lost.", Job.OVER: f"The {name}'s job ended."}
    return _undo(f"{what.get(side.job, f'The {name} gave up.')} {side.why}".strip())


def _hold(facts: Facts, *acts: Act) -> Step:
    if new := tuple(act for act in acts if act not in facts.done):
        return Step(facts.phase, new)
    return _undo(OVERDUE[facts.phase]) if facts.overdue else Step(facts.phase)


def _get_ready(facts: Facts) -> Step:
    """Until the source is disturbed, giving up costs it nothing."""
    source, destination = facts.source, facts.destination
    if source.gone:
        return _undo_for(source, "source")
    if destination.gone or destination.word == Word.FAILED:
        return _undo_for(destination, "destination")
    if Act.SUBMIT not in facts.done:
        if source.word == Word.WORKING:
            return Step(Phase.ALLOCATE, (Act.SUBMIT,))
        return _undo(SILENT) if facts.overdue else Step(Phase.ALLOCATE)
    if facts.phase == Phase.ALLOCATE and destination.job == Job.RUNNING:
        return Step(Phase.PREPARE)
    if facts.phase == Phase.PREPARE and destination.word == Word.READY and facts.quota_moved:
        return Step(Phase.PAUSE if facts.stops_first else Phase.COPY, (Act.DISTURB,))
    return _hold(facts)


def _overlap(facts: Facts) -> Step:
    source, destination = facts.source, facts.destination
    proven = destination.succeeded or (destination.word == Word.CONFIRMED and not destination.gone)
    if destination.took_over and (proven or source.gone):
        return Step(Phase.RELEASE)
    if destination.succeeded and not destination.final:
        return _hold(facts)  # it may have taken over, and finished the work
    if destination.gone or destination.word == Word.FAILED:
        return _undo_for(destination, "destination")
    if source.word == Word.STAYED or source.job == Job.LOST:
        return _undo_for(source, "source")
    if source.job == Job.OVER and source.final and source.word != Word.HANDED_OVER:
        return _undo_for(source, "source")
    by_word = {Word.PAUSING: Phase.PAUSE, Word.HANDED_OVER: Phase.RESUME}
    reached = Phase.CONFIRM if destination.took_over else by_word.get(source.word, Phase.COPY)
    return Step(reached) if FORWARD.index(reached) > FORWARD.index(facts.phase) else _hold(facts)


def _stop_first(facts: Facts) -> Step:
    source, destination = facts.source, facts.destination
    if Act.OPEN_GATE in facts.done:
        if destination.took_over:
            return Step(Phase.DONE)
        if destination.job == Job.LOST or (destination.job == Job.OVER and destination.final):
            return _undo_for(destination, "destination")
        return _hold(facts)
    if source.job == Job.OVER and source.saved:
        if destination.gone:
            return _undo_for(destination, "destination")
        return Step(Phase.RESUME, (Act.SWITCH, Act.OPEN_GATE))
    if source.gone:
        return _undo_for(source, "source")
    # Even without a destination, a source that was told to save is waited for, and then runs again.
    requeued_itself = source.job == Job.WAITING and source.saved
    return _hold(facts, Act.STOP_SOURCE) if requeued_itself else _hold(facts)


def _release(facts: Facts) -> Step:
    if Act.SWITCH not in facts.done:
        return Step(Phase.RELEASE, (Act.SWITCH,))
    if facts.source.job == Job.OVER:
        return Step(Phase.DONE)
    # Its last word is waited for, since that comes with its figures and the end of its log.
    if Act.STOP_SOURCE not in facts.done and facts.source.word == Word.HANDED_OVER:
        return Step(Phase.RELEASE, (Act.STOP_SOURCE,))
    if facts.source.job == Job.LOST or facts.overdue:
        return Step(Phase.DONE, (Act.ABANDON_SOURCE,))
    return Step(Phase.RELEASE)


def _source_knows_better(facts: Facts) -> str:
    """When a source gives up, its destination sees only the link close, and may be heard first."""
    source, consequences = facts.source, ("The link ", "The move was called off")
    if source.word != Word.STAYED or not source.why or source.why.startswith(consequences):
        return ""
    return _undo_for(source, "source").why if facts.destination.why.startswith(consequences) else ""


def _go_back(facts: Facts) -> Step:
    source, destination, done = facts.source, facts.destination, facts.done
    sent = Act.DISTURB in done and not facts.stops_first
    if Act.STOP_DESTINATION not in done:
        return Step(Phase.UNDO, (Act.STOP_DESTINATION, *[Act.ABORT] * sent))
    if Act.OPEN_GATE in done:
        return Step(Phase.FAILED)  # the destination is the workload, and starts again once it is over
    may_be_paused = sent and source.word != Word.STAYED and not facts.cancelled
    if destination.job != Job.OVER:
        lost = destination.job == Job.LOST
        if (lost and facts.may_fail_over) or ((lost or facts.overdue) and not may_be_paused):
            return Step(Phase.UNDO, (Act.ABANDON_DESTINATION,))
        return Step(Phase.UNDO)
    if not may_be_paused:
        return Step(Phase.FAILED, why=_source_knows_better(facts))
    if Act.RESUME_SOURCE in done:
        return Step(Phase.FAILED if source.gone or facts.overdue else Phase.UNDO)
    if destination.succeeded and destination.took_over:
        return Step(Phase.RELEASE)  # it finished the work before it could be stopped
    if destination.succeeded and not (destination.final or facts.overdue):
        return Step(Phase.UNDO)
    return Step(Phase.UNDO, (Act.RESUME_SOURCE,))


def step(facts: Facts) -> Step:
    """Call it again with fresh facts until it answers with the same phase and no acts."""
    if facts.phase in ENDS:
        return Step(facts.phase)
    if facts.phase == Phase.RELEASE:
        return _release(facts)
    if facts.phase == Phase.UNDO:
        return _go_back(facts)
    if facts.cancelled:
        return _undo(CANCELLED)
    if Act.DISTURB not in facts.done:
        return _get_ready(facts)
    return _stop_first(facts) if facts.stops_first else _overlap(facts)
