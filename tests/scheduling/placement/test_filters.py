import pytest

from scheduling.placement.fit import fit
from scheduling.placement.snapshot import Limit, Owner, Window
from scheduling.placement.verdicts import verdicts_of
from scheduling.sbatch import Shape
from tenants.tiers import Tier
from tests.scheduling.placement.making import HOUR, NOW, cycle, job, node, one, outcome, pool, running

FAST = [node("n", features=frozenset({"fast"}))]


@pytest.mark.parametrize(
    ("need", "unfit", "able", "words"),
    [
        ({"gpu_memory_gb": 60}, {"model": "l40s"}, {}, "it needs 60 GB on each GPU, and these have 48"),
        ({"gpu_memory_gb": 1}, {"model": "prototype"}, {}, "too little is known about prototype GPUs"),
        ({"vendor": "amd"}, {}, {"model": "mi300x"}, "it needs AMD GPUs"),
        ({"precision": "fp8"}, {"model": "a100"}, {}, "it needs fp8, which these GPUs lack"),
        ({"gpu_model": "a100"}, {}, {"model": "nvidia_a100_80gb"}, "it has no a100 GPUs"),
        ({"cluster": "able"}, {}, {}, "the request names able"),
        (
            {"volumes": frozenset({"data"})},
            {},
            {"volumes": frozenset({"data"})},
            "the volume data isn't mounted",
        ),
        (
            {"regions": frozenset({"eu"})},
            {"region": "us"},
            {"region": "eu"},
            "its data has to stay in eu, and this cluster is in us",
        ),
        ({"only_standby": True}, {}, {"standby": True}, "it fails over only to a standby cluster"),
        ({"container": True}, {}, {"pyxis": True}, "containers need Pyxis, which this cluster doesn't have"),
        ({"last_task": 2000}, {}, {"max_array_size": 2001}, "an array's indexes must stay below 1001"),
        ({"constraint": "fast"}, {}, {"nodes": FAST}, "no node meets --constraint=fast"),
        ({"exclude": frozenset({"h100-0"})}, {}, {"nodes": 2}, "--exclude leaves no node"),
        ({"gpus": 12}, {}, {"nodes": 2}, "it needs 12 GPUs, and there are at most 8"),
        (
            {"shape": Shape(gpus=8, gpus_per_node=8)},
            {"nodes": [node("a", 4), node("b", 4)]},
            {},
            "it needs 8 GPUs on one node, and the largest has 4 GPUs",
        ),
    ],
)
def test_a_job_passes_over_a_cluster_that_cannot_run_it_and_says_why(need, unfit, able, words):
    pools = [pool("unfit", **unfit), pool("able", **able)]
    decision = one(pools, job(**need))
    assert outcome(decision) == "start able"
    assert [(v.fits, v.reason) for v in verdicts_of(decision, pools) if v.cluster == "unfit"] == [
        (False, words)
    ]


@pytest.mark.parametrize(
    "away", [{"online": False}, {"closed": "cordoned"}, {"nodes": [node("n", up=False)]}]
)
def test_nothing_starts_on_what_is_away(away):
    assert outcome(one([pool("hq", **away)], job())) == "wait"


def test_free_gpus_that_are_scattered_do_not_start_a_whole_node_job():
    hq = pool("hq", nodes=2)
    decided = cycle([hq], [job("whole", 8, waited=1), job("half", 4)], [running(hq, 4), running(hq, 4, on=1)])
    assert [outcome(each) for each in decided.values()] == ["wait", "start hq"]


@pytest.mark.parametrize("hungry", [{"cpus": 40}, {"memory_per_node_mb": 300_000}])
def test_a_node_runs_out_of_cpus_or_memory_before_gpus(hungry):
    jobs = [job(name, shape=Shape(gpus=1, **hungry)) for name in "ab"]
    assert [outcome(each) for each in cycle([pool("hq")], jobs).values()] == ["start hq", "wait"]


def test_a_job_spans_nodes_of_different_sizes():
    hq = pool("hq", nodes=[node("a", 4), node("b", 8), node("c", 4)])
    assert [piece.gpus for piece in fit(job(gpus=16).need, hq).pieces] == [8, 4, 4]
    assert one([hq], job(gpus=16)).nodes == ["b", "a", "c"]


def test_memory_that_one_node_lacks_takes_a_second():
    wanted = job(shape=Shape(gpus=2, cpus=2, memory_per_gpu_mb=400_000))
    assert len(one([pool("hq", nodes=2)], wanted).nodes) == 2


def test_only_a_job_that_ends_in_time_starts_before_a_booking():
    hq = pool("hq", windows=(Window(frozenset({"h100-0"}), NOW + 2 * HOUR, NOW + 5 * HOUR),))
    decided = cycle([hq], [job("long", hours=3, waited=1), job("short", hours=2)])
    assert [outcome(each) for each in decided.values()] == ["wait", "start hq"]
    assert decided["long"].starts == NOW + 5 * HOUR


def test_reclaimable_work_borrows_an_idle_reservation_and_its_holder_takes_it_back():
    booked = pool("hq", reservation="demo")
    assert outcome(one([booked], job())) == "wait"
    assert outcome(one([booked], job(tier=Tier.RECLAIMABLE, borrows=True))) == "start hq"
    holder = job(gpus=8, tier=Tier.GUARANTEED, reservation="demo")
    decision = one([booked], holder, [running(booked, tier=Tier.RECLAIMABLE)])
    assert (outcome(decision), decision.chosen.score.preempts) == ("start hq", True)


def test_a_borrower_never_queues_in_anothers_reservation():
    booked, late = pool("hq", reservation="demo"), job(tier=Tier.RECLAIMABLE, borrows=True, waited=24 * HOUR)
    assert outcome(one([booked], late, [running(booked)])) == "wait"


def test_a_quota_counts_across_clusters_and_a_models_quota_only_that_model():
    pools = [pool("hq"), pool("campus"), pool("standby", "a100")]
    everywhere = Owner(tenant="t", limits=(Limit(name="the quota", gpus=12),))
    decided = cycle(pools, [job(name, 8, owner=everywhere) for name in "ab"])
    assert [each.step for each in decided.values()] == ["start", "wait"]
    by_model = Owner(tenant="t", limits=(Limit(name="the quota", gpus=8, gpu_model="h100"),))
    assert outcome(one(pools, job(owner=by_model), [running(pools[0], owner=by_model)])) == "start standby"


def test_guaranteed_work_runs_only_where_it_is_reserved_and_preempts_there():
    hq, campus = pool("hq"), pool("campus")
    commitment = Limit(name="the commitment", gpus=8, tier=Tier.GUARANTEED, cluster="hq", gpu_model="h100")
    owed = job(gpus=8, tier=Tier.GUARANTEED, owner=Owner(tenant="t", limits=(commitment,)))
    assert outcome(one([campus, hq], owed, [running(hq)])) == "start hq"


def test_a_dependent_job_waits_for_its_parents_cluster_unless_that_is_leaving():
    hq, campus = pool("hq"), pool("campus")
    assert outcome(one([campus, hq], job(beside="hq"))) == "start hq"
    assert outcome(one([campus, hq], job(beside="hq"), [running(hq)])) == "wait"
    assert (
        outcome(one([campus, pool("hq", closed="draining", leaving=True)], job(beside="hq")))
        == "start campus"
    )
    assert outcome(one([pool("campus", "a100"), hq], job(beside="hq", gpu_model="a100"))) == "start campus"
