"""Budgets, shedding and sleep, on frozen values. A machine idles at 1 kW and peaks at 7 kW."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.catalogue import recognise
from scheduling.placement.snapshot import Queued
from scheduling.power.budgets import Budgeted, beyond_reach, plan_budgets
from scheduling.power.shedding import Sheddable, shed
from scheduling.power.sleep import Rules, Sleeper, Stage, turns
from scheduling.power.wants import Want, wants_of
from scheduling.power.watts import Key, Load, range_of
from tests.scheduling.placement.making import NOW, job, node, pool, snapshot

A, B, C = KEYS = [Key("hq", name) for name in "abc"]
SIZE = {"idle": 1000, "most": 7000}


def budgeted(key, supplies=("rack",), **fields):
    return Budgeted(key=key, supplies=supplies, **SIZE, **fields)


def test_watts_are_as_stated_or_else_estimated_and_never_below_a_reading():
    h100, l4 = recognise("h100"), recognise("l4")
    assert range_of(h100, 8, 64, 900, 6000, 9000) == (900, 6000)
    assert range_of(l4, 8, 64, None, None, None)[1] < 2000 < 7000 < range_of(h100, 8, 64, None, None, None)[1]
    assert range_of(l4, 8, 64, None, None, 5000) == (1000, 5000)


def test_as_many_nodes_stay_open_as_the_tightest_budget_has_room_for():
    machines = [budgeted(A, ("rack", "site")), budgeted(B, ("rack", "site")), budgeted(C, ("site",))]
    assert plan_budgets(machines, {"rack": 8000, "site": 21000}, [], []).hold == {B: "rack"}
    assert plan_budgets(machines, {"rack": 14000, "site": 9000}, [], []).hold == {B: "site", C: "site"}
    assert beyond_reach(machines, {"rack": 8000, "site": 21000}, [set(KEYS)]) == {B}


def test_power_passes_to_a_wanted_node_only_once_the_idle_one_is_drained():
    wants, waiting = [Want(nodes=frozenset([B]))], budgeted(B, held=True, shut=True)
    for first, held in (({}, {A, B}), ({"held": True}, {A, B}), ({"held": True, "shut": True}, {A})):
        assert set(plan_budgets([budgeted(A, **first), waiting], {"rack": 8000}, wants, []).hold) == held


@pytest.mark.parametrize(
    ("want", "load", "held", "stopped"),
    [
        ({}, {}, {B}, set()),
        ({"overdue": True}, {}, {A, B}, set()),
        ({"guaranteed": True}, {}, {A, B}, {1}),
        ({"guaranteed": True}, {"leaving": True}, {A, B}, set()),
        ({"guaranteed": True}, {"safe": True}, {B}, set()),
        ({"guaranteed": True}, {"level": 2}, {B}, set()),
    ],
)
def test_only_guaranteed_work_takes_power_from_running_work(want, load, held, stopped):
    load = Load(**{"id": 1, "level": 0, "shares": {A: 0.5}} | load)
    machines = [
        budgeted(A, used=0.5, firm=0.5 * (load.safe or load.level == 2)),
        budgeted(B, held=True, shut=True),
    ]
    plan = plan_budgets(machines, {"rack": 8000}, [Want(nodes=frozenset([B]), **want)], [load])
    assert (set(plan.hold), plan.stop) == (held, stopped)


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0.25, 1]), st.integers(0, 2)), min_size=3, max_size=3),
    st.integers(3000, 22000),
    st.lists(
        st.builds(
            Want, nodes=st.frozensets(st.sampled_from(KEYS)), guaranteed=st.booleans(), overdue=st.booleans()
        ),
        max_size=3,
    ),
)
def test_no_node_is_opened_beyond_a_budget_whatever_slurm_then_starts(states, watts, wants):
    machines = [
        budgeted(key, used=used, held=stage > 0, shut=stage > 1)
        for key, (used, stage) in zip(KEYS, states, strict=True)
    ]
    hold = plan_budgets(machines, {"rack": watts}, wants, []).hold
    worst = sum(m.at(m.used) if m.shut and m.key in hold else m.most for m in machines)
    assert worst <= watts or all(m.key in hold for m in machines if m.held)


BUSY = [Sheddable(key=key, used=1, reading=7000, cappable=True, **SIZE) for key in KEYS]
LOADS = [Load(id=level, level=level, shares={key: 1}) for level, key in enumerate(KEYS)]


@pytest.mark.parametrize(
    ("target", "stop", "caps", "watts"),
    [
        (21000, (), {}, 21000),
        (15000, (0,), {}, 15000),
        (13000, (0,), {B: 6000, C: 6000}, 13000),
        (6000, (0, 1), {B: 3400, C: 3400}, 5400),
        (None, (0, 1), {B: 3400, C: 3400}, 5400),
    ],
)
def test_load_is_shed_in_order_and_only_until_the_target_is_met(target, stop, caps, watts):
    plan = shed(BUSY, LOADS, target)
    assert (plan.stop, plan.caps, plan.watts) == (stop, caps, watts)


def test_shedding_counts_what_is_leaving_spares_other_sites_and_raises_no_cap():
    leaving = [replace(LOADS[0], leaving=True), *LOADS[1:], Load(id=9, level=0, shares={Key("far", "a"): 1})]
    assert shed(BUSY, leaving, 15000).stop == ()
    assert shed([replace(BUSY[2], cap=3000)], LOADS, 100).caps == {}
    assert shed([replace(m, cappable=False, reading=None) for m in BUSY], LOADS, 13000).stop == (0, 1)


def test_only_the_nodes_that_waiting_work_needs_are_wanted_and_awake_ones_first():
    hq = pool("hq", nodes=[node("a", up=False), node("b", up=False), node("c")])

    def wanted(*jobs):
        return [set(w.nodes) for w in wants_of(snapshot([hq], jobs), NOW, coming=(), spare={A, B})]

    assert wanted(job(gpus=8)) == [{C}]
    assert wanted(job("first", 8, waited=5), job("second", 8)) == [{C}, {A}]
    assert wanted(job(gpus=8, tasks=3)) == [{A, B, C}]
    assert wanted(job(gpus=32)) == []
    puzzling = Queued(place=hq.place, since=NOW - 100, chosen=False, declined=True)
    assert wanted(job(queued=puzzling)) == [{A, B, C}, {C}]


def steps(nodes, wanted=(), **rules):
    return {turn.key: turn.stage for turn in turns(nodes, Rules(**{"idle_seconds": 60} | rules), wanted, NOW)}


def test_the_longest_idle_sleep_and_some_are_kept_awake():
    idle = [
        Sleeper(key=key, stage=Stage.IDLE, since=NOW - age)
        for key, age in zip(KEYS, (70, 90, 10), strict=True)
    ]
    assert steps(idle) == {A: Stage.DRAINING, B: Stage.DRAINING}
    assert steps(idle, keep_awake=2) == {B: Stage.DRAINING}
    assert steps(idle, {B}, keep_awake=1) == {A: Stage.DRAINING}
    asleep = [Sleeper(key=key, stage=Stage.ASLEEP, up=False) for key in (A, B)]
    assert steps([*asleep, Sleeper(key=C, empty=False)], keep_awake=1) == {A: Stage.WAKING}


@pytest.mark.parametrize(
    ("stage", "facts", "then"),
    [
        (Stage.DRAINING, {}, None),
        (Stage.DRAINING, {"shut": True}, Stage.STOPPING),
        (Stage.DRAINING, {"shut": True, "empty": False}, Stage.BUSY),
        (Stage.DRAINING, {"shut": True, "ours": False}, Stage.BUSY),
        (Stage.STOPPING, {"on": True}, None),
        (Stage.STOPPING, {"on": True, "refused": True}, Stage.SLEEPLESS),
        (Stage.ASLEEP, {"on": True}, Stage.BOOTING),
        (Stage.WAKING, {"since": NOW - 700}, Stage.UNWOKEN),
        (Stage.BOOTING, {}, None),
        (Stage.BOOTING, {"was_missed": True}, Stage.RESUMING),
        (Stage.BOOTING, {"since": NOW - 300}, Stage.RESUMING),
    ],
)
def test_a_node_takes_its_next_step_only_on_evidence(stage, facts, then):
    assert steps([Sleeper(**{"key": A, "stage": stage, "since": NOW, "up": False} | facts)]).get(A) == then
