"""The state machine against every order in which things can happen, be killed, or go unseen.

The worker may be away for any length of time, since no path has to take its turn.
"""

from collections import defaultdict
from typing import NamedTuple

import pytest

from scheduling.moves.machine import ENDS, FORWARD, Act, Facts, Job, Phase, Side, Word, step

OVER = ("dead", "finished", "saved")
SOURCE_AT_WORK = ("working", "copying", "stayed", "saving")
DESTINATION_AT_WORK = ("running", "confirmed")


class Party(NamedTuple):
    state: str
    said: Word = Word.NONE  # in its status file
    seen: Side = Side(job=Job.WAITING)
    killed: bool = False
    signalled: bool = False

    def becomes(self, state):
        return self._replace(state=state, said=Word(state) if state in list(Word) else self.said)

    def looks(self):
        """Its job and its word are read apart, and each may be stale."""
        waits = self.state in ("unsent", "queued", "requeued")
        job = Job.OVER if self.state in OVER else Job.WAITING if waits else Job.RUNNING
        same = {"succeeded": self.seen.succeeded, "saved": self.signalled}
        final = self.seen.job == Job.OVER
        yield self._replace(seen=Side(job=self.seen.job, word=self.said, final=final, **same))
        same["succeeded"] = self.state == "finished"
        yield self._replace(seen=Side(job=job, word=self.seen.word, final=self.seen.final, **same))


class World(NamedTuple):
    source: Party
    destination: Party
    phase: Phase = Phase.ALLOCATE
    done: frozenset = frozenset()
    link: bool = True


def handoff_events(world):
    source, destination, done = world.source, world.destination, world.done
    called_off = Act.ABORT in done
    if source.state == "working" and Act.DISTURB in done:
        yield world._replace(source=source.becomes("copying"))
    onward = {"copying": "pausing", "pausing": "handed_over"}.get(source.state)
    if onward and world.link and destination.state == "ready":  # even if an abort is on its way
        yield world._replace(source=source.becomes(onward))
    if onward and (called_off or not world.link or destination.state != "ready"):
        yield world._replace(source=source.becomes("stayed"))
    if source.state == "handed_over" and Act.RESUME_SOURCE in done:
        yield world._replace(source=source.becomes("stayed"))
    # The commit may arrive long after it was sent.
    if destination.state == "ready" and source.said == Word.HANDED_OVER and world.link:
        yield world._replace(destination=destination.becomes("running"))
    if destination.state == "ready" and not world.link:
        yield world._replace(destination=destination.becomes("failed"))
    if destination.state == "running":
        yield world._replace(destination=destination.becomes("confirmed"))
    yield world._replace(link=False)


def checkpoint_events(world):
    source, destination = world.source, world.destination
    if source.state == "working" and Act.DISTURB in world.done:
        seen = Side(job=source.seen.job, word=source.seen.word, saved=True)
        yield world._replace(source=source._replace(state="saving", signalled=True, seen=seen))
    for state in {"saving": ("saved", "requeued"), "requeued": ("saving",)}.get(source.state, ()):
        yield world._replace(source=source.becomes(state))
    if destination.state == "ready" and Act.OPEN_GATE in world.done:
        yield world._replace(destination=destination.becomes("running"))


def events(world, stops_first):
    yield from (checkpoint_events if stops_first else handoff_events)(world)
    destination = world.destination
    onward = {"unsent": "queued" * (Act.SUBMIT in world.done), "queued": "starting", "starting": "ready"}
    if state := onward.get(destination.state):
        yield world._replace(destination=destination.becomes(state))
    for name, stop, at_work in (
        ("source", Act.STOP_SOURCE, ("working", "copying", "stayed")),
        ("destination", Act.STOP_DESTINATION, DESTINATION_AT_WORK),
    ):
        party = getattr(world, name)
        after = list(party.looks())
        if party.state not in OVER:
            after.append(party._replace(state="dead", killed=stop not in world.done))
        if party.state in at_work:
            after.append(party.becomes("finished"))
        yield from (world._replace(**{name: each}) for each in after)
    for overdue in (False, True):
        sides = {"source": world.source.seen, "destination": destination.seen}
        taken = step(
            Facts(phase=world.phase, done=world.done, overdue=overdue, stops_first=stops_first, **sides)
        )
        assert world.done.isdisjoint(taken.acts) or set(taken.acts) <= ABANDONING
        moved = world._replace(phase=taken.phase, done=world.done | set(taken.acts))
        if Act.ABANDON_DESTINATION in taken.acts:  # it lingers, and counts as over
            over = Side(job=Job.OVER, word=destination.seen.word)
            moved = moved._replace(destination=destination._replace(seen=over))
        yield moved


ABANDONING = {Act.ABANDON_DESTINATION, Act.ABANDON_SOURCE}


def explore(stops_first):
    first = World(Party("working", Word.WORKING, Side(job=Job.RUNNING, word=Word.WORKING)), Party("unsent"))
    came_from, todo = defaultdict(set, {first: set()}), [first]
    while todo:
        world = todo.pop()
        for following in events(world, stops_first):
            if following not in came_from:
                todo.append(following)
            came_from[following].add(world)
    return came_from


@pytest.fixture(scope="module", params=[False, True], ids=["handoff", "checkpoint"])
def worlds(request):
    return explore(request.param)


def test_two_copies_never_make_progress(worlds):
    for world in worlds:
        both = world.source.state in SOURCE_AT_WORK and world.destination.state in DESTINATION_AT_WORK
        assert not both, world


def test_a_healthy_source_is_given_up_only_for_a_destination_that_made_progress_or_after_it_saved(worlds):
    for world in worlds:
        if Act.STOP_SOURCE in world.done and not world.source.killed:
            proven = world.destination.said == Word.CONFIRMED or world.destination.state == "finished"
            assert proven or world.source.signalled, world


def test_a_failed_move_never_leaves_the_source_paused_or_the_destination_wanted(worlds):
    for world in worlds:
        if world.phase == Phase.FAILED:
            assert Act.STOP_DESTINATION in world.done
            assert world.source.state != "handed_over" or Act.RESUME_SOURCE in world.done, world


def test_every_move_can_end_from_wherever_it_stands(worlds):
    can_end = {world for world in worlds if world.phase in ENDS}
    assert {world.phase for world in can_end} == set(ENDS)
    todo = list(can_end)
    while todo:
        earlier = worlds[todo.pop()] - can_end
        can_end |= earlier
        todo += earlier
    assert len(can_end) == len(worlds)


@pytest.mark.parametrize("phase", FORWARD[:-1])
def test_a_phase_that_passes_its_deadline_is_undone_with_a_reason(phase):
    done = {Act.SUBMIT} | ({Act.DISTURB} if FORWARD.index(phase) > 1 else set())
    sides = {"source": Side(job=Job.RUNNING), "destination": Side(job=Job.WAITING)}
    taken = step(Facts(phase=phase, done=frozenset(done), overdue=True, stops_first=False, **sides))
    assert (taken.phase, taken.why.endswith("in time.")) == (Phase.UNDO, True)


@pytest.mark.parametrize(("may_fail_over", "acts"), [(True, (Act.ABANDON_DESTINATION,)), (False, ())])
def test_a_paused_source_outwaits_a_lost_destination_unless_it_may_fail_over(may_fail_over, acts):
    facts = Facts(
        phase=Phase.UNDO,
        source=Side(job=Job.RUNNING, word=Word.HANDED_OVER),
        destination=Side(job=Job.LOST),
        done=frozenset({Act.SUBMIT, Act.DISTURB, Act.STOP_DESTINATION, Act.ABORT}),
        overdue=True,
        stops_first=False,
        may_fail_over=may_fail_over,
    )
    assert step(facts).acts == acts
