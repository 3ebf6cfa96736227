from scheduling.placement.order import in_order
from scheduling.placement.snapshot import Owner, Tuning
from tenants.tiers import Tier
from tests.scheduling.placement.making import HOUR, NOW, cycle, job, outcome, pool, running, snapshot

KEEN, MEEK = Owner(tenant="keen", priority=90), Owner(tenant="meek", priority=10)


def turns(jobs, busy=(), **fields):
    return [each.id for each in in_order(snapshot([], jobs, busy, **fields), NOW)]


def test_a_stronger_tier_goes_first_whatever_the_priority_and_the_wait():
    jobs = [
        job("reclaimable", tier=Tier.RECLAIMABLE, owner=KEEN, waited=1000 * HOUR),
        job("flexible", owner=KEEN, waited=100 * HOUR),
        job("guaranteed", tier=Tier.GUARANTEED, owner=MEEK),
    ]
    assert turns(jobs) == ["guaranteed", "flexible", "reclaimable"]


def test_the_higher_priority_gets_the_last_node():
    decided = cycle([pool("hq")], [job("meek", 8, owner=MEEK, waited=60), job("keen", 8, owner=KEEN)])
    assert (outcome(decided["keen"]), outcome(decided["meek"])) == ("start hq", "wait")


def test_the_nearer_deadline_goes_first_and_a_missed_one_counts_for_nothing():
    jobs = [
        job("none", waited=9),
        job("missed", deadline=NOW - 1, waited=8),
        job("far", deadline=NOW + 3 * HOUR, waited=7),
        job("near", deadline=NOW + HOUR),
    ]
    assert turns(jobs) == ["near", "far", "none", "missed"]


def test_the_tenant_that_uses_less_of_its_entitlement_goes_first():
    small, large = Owner(tenant="small", entitled=8), Owner(tenant="large", entitled=64)
    hq, jobs = pool("hq", nodes=2), [job("small", owner=small, waited=5), job("large", owner=large)]
    assert turns(jobs) == ["small", "large"]
    assert turns(jobs, [running(hq, owner=small), running(hq, on=1, owner=large)]) == ["large", "small"]
    assert turns(jobs, recent_gpus={("small", ""): 4}) == ["large", "small"]
    assert turns(jobs, recent_gpus={("small", ""): 4}, tuning=Tuning(fair_share=0)) == ["small", "large"]


def test_a_flood_of_one_tenants_jobs_does_not_push_another_to_the_back():
    flood = [job(f"flood-{n}", 8, owner=Owner(tenant="flood", entitled=8), waited=60) for n in range(50)]
    assert turns([*flood, job("late", owner=Owner(tenant="late", entitled=8))]).index("late") == 1


def test_waiting_makes_up_for_a_low_priority():
    jobs = [job("keen", owner=KEEN), job("meek", owner=MEEK, waited=24 * HOUR)]
    assert turns(jobs) == ["meek", "keen"]
    assert turns(jobs, tuning=Tuning(ageing=0)) == ["keen", "meek"]
