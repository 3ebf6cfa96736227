import math
import random
from dataclasses import replace

import pytest

from inference.autoscaler.deciding import back_off, decide
from inference.autoscaler.snapshot import EndpointView, Memory, ReplicaView, Shortage, Snapshot, Stage, Step
from tenants.tiers import Tier

NOW = 100_000.0


def replica(name="a", stage="ready", age=1000, **fields):
    fields = {"place": "hq/h100", "node": "hq/n1", "gpus": 1} | fields
    return ReplicaView(id=name, stage=Stage(stage), since=NOW - age, **fields)


def endpoint(*replicas, idle=0, wanted=None, **fields):
    memory = Memory(
        wanted=len(replicas) if wanted is None else wanted, used_at=NOW - idle, needed_at=NOW - idle
    )
    return EndpointView(replicas=replicas, **{"id": 1, "maximum": 4, "memory": memory} | fields)


def steps(*endpoints, **fields):
    decisions = decide(Snapshot(endpoints=endpoints, **fields), NOW).decisions
    return [f"{d.step} {d.replica or d.tier}" for d in decisions]


def test_a_hundred_first_requests_start_one_replica():
    crowd = {"waiting": 100, "longest_wait": 60, "first_byte_ms": 60_000}
    assert steps(endpoint(idle=9999)) == []
    assert steps(endpoint(idle=9999, **crowd)) == ["start reclaimable"]
    for first in (replica(stage="pending"), replica(stage="starting", age=50), replica(age=5, in_flight=4)):
        assert steps(endpoint(first, **crowd)) == []


def test_a_queue_or_slow_answers_add_replicas_up_to_the_maximum():
    a, b = replica("a", in_flight=4), replica("b", in_flight=4)
    assert steps(endpoint(a, waiting=3, longest_wait=0.2)) == []
    assert len(steps(endpoint(a, waiting=50, longest_wait=2))) == 1  # at most twice as many
    assert len(steps(endpoint(a, b, waiting=50, longest_wait=2))) == 2
    assert len(steps(endpoint(a, b, waiting=50, longest_wait=2, maximum=3))) == 1
    assert len(steps(endpoint(a, first_byte_ms=2500))) == 1
    assert steps(endpoint(replica(in_flight=1), first_byte_ms=2500)) == []


def test_the_minimum_runs_on_its_tier_and_the_rest_on_reclaimable():
    always = {"minimum": 2, "tier": Tier.FLEXIBLE}
    assert steps(endpoint(**always)) == ["start flexible"] * 2
    assert steps(endpoint(wanted=3, **always)) == ["start flexible"] * 2 + ["start reclaimable"]
    floor = [replica(name, tier=Tier.FLEXIBLE) for name in "ab"]
    assert steps(endpoint(replica("c"), *floor, idle=301, **always)) == ["drain c"]


def test_idle_replicas_drain_before_they_stop():
    assert steps(endpoint(replica(), idle=299)) == []
    assert steps(endpoint(replica(), idle=301)) == ["drain a"]
    assert steps(endpoint(replica(in_flight=1), idle=301)) == []
    assert steps(endpoint(replica("a", in_flight=1), replica("b"), idle=301)) == ["drain b"]
    assert steps(endpoint(replica(stage="starting", age=400), idle=400)) == []
    for age, in_flight, expected in [(5, 1, []), (5, None, []), (5, 0, ["stop a"]), (601, 1, ["stop a"])]:
        assert (
            steps(endpoint(replica("a", "draining", age, in_flight=in_flight), wanted=0, idle=400))
            == expected
        )


@pytest.mark.parametrize("counted_since", [math.inf, NOW - 5])
def test_nothing_is_unloaded_on_the_word_of_a_redis_that_is_away_or_wiped(counted_since):
    assert steps(endpoint(replica(in_flight=None), idle=9999), counted_since=counted_since) == []


def test_a_preempted_replica_is_replaced_at_once_and_an_outdated_one_without_a_gap():
    assert steps(endpoint(replica(gone="Preempted."))) == ["drain a", "start reclaimable"]
    old = replica(outgoing="Changed.")
    assert steps(endpoint(old)) == ["start reclaimable"]
    assert steps(endpoint(old, replica("b", "pending"), wanted=1)) == []
    assert steps(endpoint(old, replica("b", age=1), wanted=1)) == ["drain a"]
    held = [replace(each, tier=Tier.GUARANTEED) for each in (old, replica("b", "pending"))]
    assert steps(endpoint(*held, wanted=1, minimum=1, tier=Tier.GUARANTEED)) == ["drain a"]


def test_failed_starts_are_cut_off_and_retried_ever_later_one_at_a_time():
    assert steps(endpoint(replica(stage="starting", age=901))) == ["give up a"]
    assert steps(endpoint(minimum=3, failing=True, retry_at=NOW + 1)) == []
    assert len(steps(endpoint(minimum=3, failing=True, retry_at=NOW))) == 1
    assert [back_off(failures) for failures in (1, 2, 3, 7, 5000)] == [10, 20, 40, 600, 600]


def test_the_least_useful_replica_that_would_help_is_swapped_out():
    def swapped(*others, gpus=1, **fields):
        shortage = Shortage(gpus=gpus, places=frozenset({"hq/h100"}))
        claimant = endpoint(replica("new", "pending", 5), id=9, waiting=1, longest_wait=5, shortage=shortage)
        return steps(claimant, *others, **fields)

    recent, stale = endpoint(replica("recent"), idle=20), endpoint(replica("stale"), idle=200, id=2)
    assert swapped(recent, stale) == ["drain stale"]
    for spared in ({"owner": 7}, {"minimum": 1}, {"replicas": (replica("x", place="hq/t4"),)}):
        assert swapped(recent, replace(stale, **spared)) == ["drain recent"]
    assert swapped(endpoint(replica(in_flight=1))) == []
    assert swapped(endpoint(replica(age=3), idle=20)) == []
    assert swapped(endpoint(replica("a", in_flight=3), replica("b", in_flight=1))) == ["drain b"]
    assert swapped(recent, gpus=2) == []
    assert swapped(recent, gpus=2, free={"hq/n1": 1}) == ["drain recent"]
    assert swapped(recent, endpoint(replica("x", "draining", 5, in_flight=1), wanted=0, idle=400, id=3)) == []


def _live_on(replicas, now, chance, calm):
    for each in replicas:
        if not calm and chance.random() < 0.02:
            continue  # it crashed
        if not calm and chance.random() < 0.03:
            each = replace(each, **{chance.choice(["gone", "outgoing"]): "Chance."})
        following = {Stage.PENDING: Stage.STARTING, Stage.STARTING: Stage.READY}.get(each.stage)
        if following and (calm or chance.random() < 0.5):
            each = replace(each, stage=following, since=now)
        yield replace(each, in_flight=0 if calm or following else chance.randrange(5))


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_bounds_hold_and_it_comes_to_rest_at_the_minimum(seed):
    chance = random.Random(seed)
    minimum = chance.randrange(3)
    view = endpoint(minimum=minimum, maximum=minimum + chance.randint(1, 4), tier=chance.choice(list(Tier)))
    for turn in range(300):
        now, calm = NOW + 5 * turn, turn >= 200
        waiting = 0 if calm else chance.choice([0, 0, 1, 100])
        replicas = {each.id: each for each in _live_on(view.replicas, now, chance, calm)}
        view = replace(
            view, replicas=tuple(replicas.values()), waiting=waiting, longest_wait=chance.random() * 4
        )
        outcome, ready = decide(Snapshot(endpoints=(view,)), now), len(view.at(Stage.READY))
        for number, decision in enumerate(outcome.decisions):
            if decision.step == Step.START:
                name = f"{turn}.{number}"
                replicas[name] = ReplicaView(id=name, stage=Stage.PENDING, since=now, tier=decision.tier)
            elif decision.step == Step.DRAIN:
                replicas[decision.replica] = replace(
                    replicas[decision.replica], stage=Stage.DRAINING, since=now
                )
            else:
                stopped = replicas.pop(decision.replica)
                assert stopped.stage != Stage.READY
                assert not stopped.in_flight
        view = replace(view, replicas=tuple(replicas.values()), memory=outcome.memories[1])

        wanted, standing = view.memory.wanted, view.at(Stage.PENDING, Stage.STARTING, Stage.READY)
        current = [each for each in standing if not each.outgoing]
        assert max(minimum, bool(waiting)) <= wanted <= view.maximum
        assert len(current) >= wanted
        assert len(standing) <= 2 * wanted
        assert sum(each.tier != Tier.RECLAIMABLE for each in current) <= minimum
        assert len(view.at(Stage.READY)) >= min(ready, wanted)  # no gap of its own making
        assert Step.START not in [d.step for d in decide(Snapshot(endpoints=(view,)), now).decisions]
    assert [(each.stage, each.tier) for each in view.replicas] == [(Stage.READY, view.tier)] * minimum
