from dataclasses import replace

import pytest

from scheduling.placement.score import Terms
from scheduling.placement.snapshot import Distance, Owner, Queued, Tuning
from scheduling.placement.verdicts import verdicts_of
from tenants.tiers import Tier
from tests.scheduling.placement.making import NOW, cycle, job, node, one, outcome, pool, running

PRICED = Owner(tenant="t", prices={("h100", Tier.FLEXIBLE): 4.0, ("l40s", Tier.FLEXIBLE): 1.0})
WEIGHTLESS = Tuning(**dict.fromkeys(Terms._fields, 0))


def _queue_depth():
    other = pool("other", nodes=2)
    direct = job("direct", 16, queued=Queued(place=other.place, since=NOW, chosen=False))
    pools = [other, pool("best", nodes=2)]
    return pools, [job(hours=0.5), direct], [running(each, 1) for each in pools], {}


def _data_locality():
    return [pool("other"), pool("best")], [job(data=("best",))], [], {}


def _network_distance():
    links = {frozenset({"other", "lake"}): Distance(80, 1), frozenset({"best", "lake"}): Distance(2, 100)}
    return [pool("other"), pool("best")], [job(data=("lake",))], [], {"distances": links}


def _price():
    return [pool("other"), pool("best", "l40s")], [job(owner=PRICED)], [], {}


def _fragmentation():
    best = pool("best")
    return [pool("other"), best], [job(gpus=2)], [running(best, 6)], {}


def _interconnect():
    return [pool("other", "l40s"), pool("best")], [job(gpus=4)], [], {}


@pytest.mark.parametrize(
    "case", [_queue_depth, _data_locality, _network_distance, _price, _fragmentation, _interconnect]
)
def test_each_term_wins_by_default_and_only_through_its_weight(case):
    term, (pools, jobs, busy, fields) = case.__name__[1:], case()
    assert outcome(cycle(pools, jobs, busy, **fields)["job"]) == "start best"
    assert outcome(cycle(pools, jobs, busy, **fields, tuning=WEIGHTLESS)["job"]) == "start other"
    alone = cycle(pools, jobs, busy, **fields, tuning=replace(WEIGHTLESS, **{term: 1}))["job"]
    assert outcome(alone) == "start best"
    assert verdicts_of(alone, pools)[0].reason.endswith(f"scores better on {term.replace('_', ' ')}")


def test_weights_settle_a_conflict_between_data_and_price():
    pools, wanted = [pool("near"), pool("cheap", "l40s")], job(owner=PRICED, data=("near",))
    assert outcome(one(pools, wanted)) == "start near"
    assert outcome(one(pools, wanted, tuning=Tuning(price=20))) == "start cheap"


def test_a_sweep_takes_the_cheapest_card_that_fits_even_away_from_its_data():
    pools = [pool("near"), pool("cheap", "l40s")]
    assert outcome(one(pools, job(owner=PRICED, data=("near",), cheapest=True))) == "start cheap"
    assert outcome(one(pools, job(owner=PRICED, cheapest=True, gpu_memory_gb=60))) == "start near"


def test_without_prices_the_smaller_card_is_the_cheaper():
    assert outcome(one([pool("large", "mi300x"), pool("small", "l40s")], job(cheapest=True))) == "start small"


def _switched(cluster, switches):
    return pool(cluster, nodes=[node(f"{switch}{n}", switch=switch) for n, switch in enumerate(switches)])


def test_a_job_of_several_nodes_takes_them_under_one_switch():
    assert one([_switched("hq", "abcb")], job(gpus=16)).nodes == ["b1", "b3"]
    assert outcome(one([_switched("split", "ab"), _switched("joined", "aa")], job(gpus=16))) == "start joined"
    assert outcome(one([_switched("split", "ab")], job(gpus=16))) == "start split"


def test_small_jobs_fill_one_node_and_leave_the_other_whole():
    decided = cycle([pool("hq", nodes=2)], [job(str(n), 2, waited=1) for n in range(4)] + [job("whole", 8)])
    assert [each.nodes for each in decided.values()] == [["h100-0"]] * 4 + [["h100-1"]]


def test_idle_gpus_come_before_preempting_however_good_the_score():
    near = pool("near")
    busy = [running(near, tier=Tier.RECLAIMABLE)]
    assert outcome(one([near, pool("far")], job(data=("near",)), busy)) == "start far"
    assert outcome(one([near], job(), busy)) == "start near"


def test_a_job_that_fails_over_prefers_the_standby_cluster():
    pools = [pool("campus"), pool("standby", standby=True)]
    assert outcome(one(pools, job(failing_over=True, data=("campus",)))) == "start standby"
