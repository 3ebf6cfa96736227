import random
from collections import Counter
from dataclasses import replace

import pytest

from scheduling.placement.snapshot import Place, Tuning
from scheduling.simulation.fleet import Contract, Fleet, Node, homes_of
from scheduling.simulation.replay import Policy, replay
from scheduling.simulation.study import outcome_of, prepare
from scheduling.simulation.trace import Job, Malformed, Trace, load_of
from tenants.tiers import Tier

ONE = Fleet(clusters={"a": [Node(8)]})
TWO = Fleet(clusters={"a": [Node(8)], "b": [Node(8)]}, homes={"u": "a", "v": "b"})
PATIENCE = Tuning().patience_seconds


def job(submitted, seconds, gpus, user="u", **fields):
    fields = {"limit": seconds, "id": f"j{submitted}"} | fields
    return Job(submitted=submitted, seconds=seconds, gpus=gpus, user=user, **fields)


def waits(jobs, fleet, policy, tick=0):
    return [run.waited for run in replay(jobs, fleet, policy, tick).runs]


def test_each_policy_gives_the_waits_worked_out_by_hand():
    jobs = [job(0, 100, 8), job(1, 20, 8), job(2, 50, 8)]
    assert waits(jobs, TWO, Policy.SEPARATE) == [0, 99, 118]
    assert waits(jobs, TWO, Policy.LEAST_LOADED) == [0, 0, 98]
    assert waits(jobs, TWO, Policy.MOORAGE) == waits(jobs, TWO, Policy.MERGED) == [0, 0, 19]
    assert waits(jobs, TWO, Policy.MOORAGE, tick=5) == [0, 0, 23]


def test_idle_time_counts_only_while_a_job_waits():
    outcome = outcome_of(replay([job(0, 3600, 8), job(0, 3600, 8)], TWO, Policy.SEPARATE))
    assert (outcome.idle_gpu_hours, outcome.idle_share, outcome.utilisation) == (8, 0.25, 0.5)
    assert (outcome.mean_wait_seconds, outcome.longest_wait_seconds, outcome.hours) == (1800, 3600, 2)


def test_backfill_goes_by_the_time_limit_and_never_delays_the_first_in_line():
    jobs = [job(0, 100, 4), job(1, 10, 8), job(2, 10, 4, limit=200), job(3, 90, 4)]
    assert waits(jobs, ONE, Policy.SEPARATE) == [0, 99, 108, 0]


def test_a_committed_job_is_recalled_when_the_other_cluster_frees_early():
    early = 2 * PATIENCE
    jobs = [job(0, 9 * PATIENCE, 8), job(1, early, 8, limit=20 * PATIENCE), job(2, 10, 8)]
    result = replay(jobs, TWO, Policy.MOORAGE, 0)
    assert (result.commits, result.recalls, result.runs[2].started) == (1, 1, early + 1)


def _stream(large_at):
    """Small jobs that overlap, so that neither a node nor a quota ever empties by chance."""
    small = [job(at, 0.5 * PATIENCE, 1) for at in range(0, 20 * PATIENCE, PATIENCE // 5)]
    return sorted([*small, job(large_at, 10, 8, id="large")], key=lambda each: each.submitted)


@pytest.mark.parametrize(
    "fleet", [ONE, replace(TWO, contracts={"u": Contract(quota=8)})], ids=["nodes", "quota"]
)
def test_ageing_starts_a_large_job_under_a_steady_stream_of_small_ones(fleet):
    def wait(tuning):
        return outcome_of(
            replay(_stream(1), replace(fleet, tuning=tuning), Policy.MOORAGE)
        ).large_job_wait_seconds

    assert wait(Tuning()) < 2 * PATIENCE
    assert wait(Tuning(patience_seconds=100 * PATIENCE)) > 19 * PATIENCE


@pytest.mark.parametrize("policy", Policy)
def test_a_reservation_preempts_and_the_victim_starts_again(policy):
    jobs, sold = [job(0, 100, 8), job(10, 20, 8, "v")], {"v": Contract(reserved={Place("a", "gpu"): 8})}
    assert waits(jobs, ONE, policy) == [0, 90]
    result = replay(jobs, replace(ONE, contracts=sold), policy, 0)
    assert ([run.waited for run in result.runs], result.preemptions, result.seconds) == ([20, 0], 1, 130)


@pytest.mark.parametrize("policy", Policy)
def test_burst_ceilings_and_priorities_hold_under_every_policy(policy):
    capped = replace(ONE, contracts={"u": Contract(burst=2)})
    assert waits([job(0, 10, 2), job(0, 10, 2)], capped, policy) == [0, 10]
    keen = replace(ONE, contracts={"v": Contract(priority=90)})
    assert waits([job(0, 10, 8), job(1, 10, 8), job(2, 10, 8, "v")], keen, policy) == [0, 19, 8]


def _mixed(seed):
    draw = random.Random(seed)
    clusters = {"a": [Node(8, "h100"), Node(4, "h100"), Node(4, "a100")], "b": [Node(8, "h100")]}
    contracts = {
        "u": Contract(reserved={Place("a", "h100"): 8}, burst=8, quota=12),
        "v": Contract(priority=80, quota=10),
    }
    jobs = [
        job(
            at,
            draw.randint(10, 1500),
            draw.choice((1, 1, 2, 4, 8, 10)),
            draw.choice("uvw"),
            gpu_model=draw.choice(("", "", "h100", "a100")),
            tier=draw.choice((None, None, Tier.RECLAIMABLE)),
            limit=0,
        )
        for at in sorted(draw.sample(range(6000), 50))
    ]
    fleet = Fleet(clusters=clusters, contracts=contracts)
    return prepare(Trace(tuple(jobs)), fleet).jobs, fleet


@pytest.mark.parametrize("policy", Policy)
def test_every_job_runs_and_no_node_or_quota_is_ever_oversubscribed(policy):
    for seed in range(12):
        jobs, fleet = _mixed(seed)
        runs = replay(jobs, fleet, policy).runs
        nodes = (fleet.merged() if policy == Policy.MERGED else fleet).clusters
        assert [run.job for run in runs] == jobs
        for instant in (run.started for run in runs):
            on_node, of_user = Counter(), Counter()
            for run in (run for run in runs if run.started <= instant < run.started + run.job.seconds):
                assert run.started >= run.job.submitted + run.waited - 1e-6
                assert run.job.gpu_model in ("", run.running.place.gpu_model)
                of_user[run.job.user] += run.job.gpus
                on_node.update({(run.running.place.cluster, int(h.node)): h.gpus for h in run.holdings})
            assert all(gpus <= nodes[cluster][n].gpus for (cluster, n), gpus in on_node.items()), seed
            assert of_user["u"] <= 12, seed
            assert of_user["v"] <= 10, seed


def test_jobs_that_no_cluster_can_hold_are_reported():
    trace = Trace((job(0, 10, 1), job(1, 10, 16), job(2, 10, 16)), {"used no GPU": 3})
    study = prepare(trace, TWO)
    assert (len(study.jobs), study.unplaced) == (1, 2)
    assert study.notes == [
        "Left out 3 jobs that used no GPU.",
        "No cluster can hold 2 jobs (j1, ...). On every cluster, it needs 16 GPUs, and there are at most 8.",
        "The trace has no job of v, whom the fleet file names.",
    ]
    with pytest.raises(Malformed, match="No job of the trace fits the fleet"):
        prepare(Trace(trace.jobs[1:]), TWO)


def test_names_that_differ_only_in_case_are_pointed_out():
    notes = prepare(Trace((job(0, 10, 1, "lab"), job(1, 10, 1, "Lab"))), ONE).notes
    assert notes == ["The trace has both 'Lab' and 'lab', which count as two."]


def test_a_load_scales_arrivals_and_missing_limits_are_overestimates():
    trace = Trace(tuple(job(at, 600, 2, limit=0) for at in range(50)))
    jobs = prepare(trace, TWO, load=0.7).jobs
    assert load_of(jobs, TWO.gpus) == pytest.approx(0.7)
    assert {each.seconds for each in jobs} == {600}
    assert 600 <= min(each.limit for each in jobs) < max(each.limit for each in jobs) <= 1800


def test_people_without_a_home_are_spread_by_the_clusters_sizes():
    fleet = Fleet(clusters={"large": [Node(8)] * 2, "small": [Node(8)]}, homes={"p": "small"})
    assert homes_of([job(0, 10, 1, user) for user in "pqrq"], fleet) == ["small", "large", "large", "large"]
    assert Counter(homes_of([job(0, 10, 1, user) for user in "abcdef"], fleet)) == {"large": 4, "small": 2}
