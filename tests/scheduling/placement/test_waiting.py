"""Late binding, estimates, and what a waiting job is told."""

from scheduling.placement.cycle import decide
from scheduling.placement.snapshot import Limit, Owner, Queued, Tuning
from scheduling.placement.verdicts import verdicts_of, why_waiting
from tenants.tiers import Tier
from tests.scheduling.placement.making import HOUR, NOW, cycle, job, one, outcome, pool, running, snapshot

PATIENCE = Tuning().patience_seconds
HQ, CAMPUS = pool("hq"), pool("campus")
BOTH = [HQ, CAMPUS]
FULL = [running(HQ, hours=5), running(CAMPUS, hours=2)]
CAPPED = Owner(tenant="capped", limits=(Limit(name="the project's quota", gpus=8),))


def committed(where, name="job", gpus=8, movable=True, **fields):
    queued = Queued(place=where.place, since=NOW - 1, movable=movable)
    return job(name, gpus, waited=2 * PATIENCE, queued=queued, **fields)


def test_a_job_is_committed_to_the_cluster_that_frees_first_once_patience_runs_out():
    assert outcome(one(BOTH, job(gpus=8, waited=PATIENCE - 1), FULL)) == "wait"
    assert outcome(one(BOTH, job(gpus=8, waited=PATIENCE), FULL)) == "commit campus"


def test_a_job_does_not_wait_out_its_patience_where_plain_sbatch_would_take_all_the_room():
    direct = [job(p.place.cluster, queued=Queued(place=p.place, since=NOW, chosen=False)) for p in BOTH]
    assert outcome(cycle(BOTH, [direct[0], job("ours")], FULL)["ours"]) == "wait"
    assert outcome(cycle(BOTH, [*direct, job("ours")], FULL)["ours"]).startswith("commit")


def test_naming_a_cluster_binds_at_once():
    assert outcome(one(BOTH, job(cluster="hq"), FULL)) == "commit hq"


def test_a_long_queue_stays_global_but_for_its_head():
    decided = cycle(BOTH, [job(str(n), 8, waited=2 * PATIENCE - n) for n in range(20)], FULL)
    assert outcome(decided["0"]) == "commit campus"
    assert sum(each.step == "commit" for each in decided.values()) <= len(BOTH)


def test_a_small_pool_is_not_emptied_for_a_job_that_a_larger_one_can_take():
    large = pool("large", nodes=2)
    busy = [running(HQ), running(large, hours=2), running(large, on=1, hours=2)]
    assert outcome(one([HQ, large], job(gpus=8, waited=PATIENCE), busy)) == "commit large"
    assert outcome(one([HQ, large], job(gpus=4, waited=PATIENCE), busy)) == "commit hq"


def test_a_committed_job_is_recalled_when_another_cluster_can_start_it():
    assert outcome(one(BOTH, committed(HQ), FULL)) == "wait"
    assert outcome(one(BOTH, committed(HQ), FULL[:1])) == "recall campus"
    assert outcome(one(BOTH, committed(HQ, movable=False), FULL[:1])) == "wait"


def test_a_committed_job_that_is_about_to_start_is_left_alone():
    assert outcome(one(BOTH, committed(HQ))) == "wait"


def test_only_short_jobs_backfill_the_nodes_saved_for_a_committed_job():
    jobs = [committed(HQ), job("long", hours=3, waited=1), job("short", hours=2)]
    decided = cycle([HQ], jobs, [running(HQ, 4, hours=2)])
    assert (outcome(decided["long"]), outcome(decided["short"])) == ("wait", "start hq")


def test_estimates_follow_the_time_limits_and_the_queue():
    jobs = [job(name, 8, hours=2, waited=9 - n) for n, name in enumerate("abcd")]
    hours = [(each.starts - NOW) / HOUR for each in cycle(BOTH, jobs, FULL).values()]
    assert hours == [2, 4, 5, 6]
    assert one(BOTH, job()).starts == NOW
    assert decide(snapshot(BOTH, jobs, FULL), NOW, estimates=False)[0].starts is None


def test_an_estimate_waits_for_a_quota_and_for_a_new_period():
    assert one(BOTH, job(owner=CAPPED), [running(HQ, hours=3, owner=CAPPED)]).starts == NOW + 3 * HOUR
    spent = Owner(
        tenant="t", limits=(Limit(name="the month's GPU-hours", gpus=0, spent_until=NOW + 9 * HOUR),)
    )
    decision = one(BOTH, job(owner=spent))
    assert decision.starts == NOW + 9 * HOUR
    assert why_waiting(decision, BOTH) == "Waiting for a new period: the month's GPU-hours is used up."


def test_there_is_no_estimate_where_nothing_in_sight_would_start_the_job():
    assert one([pool("hq", online=False)], job()).starts is None
    assert one(BOTH, job(gpus=9)).starts is None


def test_a_waiting_job_says_what_it_waits_for():
    def why(wanted, busy=(), pools=BOTH):
        return why_waiting(one(pools, wanted, busy), pools)

    assert why(job(gpus=2), FULL) == "Waiting for 2 GPUs to come free on hq or campus."
    assert why(job(gpu_model="h100"), FULL) == "Waiting for 1 h100 GPU to come free on hq or campus."
    assert why(job(owner=CAPPED), [running(HQ, owner=CAPPED)]) == (
        "Waiting for room under the project's quota of 8 GPUs."
    )
    assert why(job(), pools=[pool("hq", online=False)]) == "Waiting for hq to come back."
    assert why(job(), pools=[pool("hq", closed="cordoned")]) == "Waiting for hq, which is cordoned."
    assert why(job(gpus=9)).endswith("On every cluster, it needs 9 GPUs, and there are at most 8.")
    assert why(job(gpu_model="b200")).endswith("No cluster has b200 GPUs. The models are: h100.")
    assert why(job(tier=Tier.GUARANTEED)).endswith("the contract reserves none there.")


def test_every_cluster_has_a_verdict():
    pools = [HQ, CAMPUS, pool("lab"), pool("old", "v100")]
    decision = one(pools, job(precision="fp8"), [running(HQ), running(CAMPUS, tier=Tier.RECLAIMABLE)])
    assert [(v.cluster, v.fits, v.chosen, v.reason) for v in verdicts_of(decision, pools)] == [
        ("hq", True, False, "it fits, but there is no room now"),
        ("campus", True, False, "it could start by preempting, but lab (h100) has idle GPUs"),
        ("lab", True, True, "it can start now"),
        ("old", False, False, "it needs fp8, which these GPUs lack"),
    ]
