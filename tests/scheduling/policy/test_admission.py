from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduling.policy.admission import Oversold, Promise, pin


def day(number):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=number - 1)


def promise(gpus, first, last, cluster=""):
    return Promise(cluster, "h100", gpus, day(first), day(last))


def places(pins):
    return [(p.cluster, p.gpus) for p in pins]


def test_the_refusal_names_each_shortfall_and_its_dates():
    made = [promise(6, 1, 10, "hq"), promise(6, 10, 12, "hq"), promise(8, 20, 25, "hq")]
    with pytest.raises(Oversold) as refusal:
        pin(promise(4, 5, 22), {"hq": 8}, made)
    assert str(refusal.value) == (
        "4 h100 is 2 short from 2030-01-05 to 2030-01-12, and 4 short from 2030-01-20 to 2030-01-22"
    )


def test_terms_that_only_touch_do_not_compete():
    assert places(pin(promise(8, 10, 20), {"hq": 8}, [promise(8, 1, 10, "hq")])) == [("hq", 8)]


def test_a_promise_stays_on_one_cluster_when_it_can_and_prefers_the_tenants_own():
    capacity = {"hq": 16, "campus": 8}
    assert places(pin(promise(8, 1, 2), capacity, [])) == [("hq", 8)]
    assert places(pin(promise(8, 1, 2), capacity, [], ["campus"])) == [("campus", 8)]
    assert places(pin(promise(9, 1, 2), capacity, [], ["campus"])) == [("hq", 9)]
    assert places(pin(promise(20, 1, 2), capacity, [])) == [("hq", 16), ("campus", 4)]
    with pytest.raises(Oversold, match="on campus is 1 short"):
        pin(promise(9, 1, 2, "campus"), capacity, [])


def test_gpus_that_are_free_on_different_clusters_at_different_times_make_no_commitment():
    with pytest.raises(Oversold):
        pin(promise(8, 1, 20), {"a": 8, "b": 8}, [promise(8, 1, 10, "a"), promise(8, 10, 20, "b")])


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 9), st.integers(1, 5), st.sampled_from(["", "a"])))
)
def test_no_order_of_signing_oversells_a_cluster_on_any_day(wishes):
    capacity, made = {"a": 16, "b": 8}, []
    for gpus, first, days, cluster in wishes:
        try:
            pins = pin(promise(gpus, first, first + days, cluster), capacity, made)
        except Oversold:
            continue
        assert sum(p.gpus for p in pins) == gpus
        made += pins
    for moment in map(day, range(1, 15)):
        for cluster, gpus in capacity.items():
            assert sum(p.gpus for p in made if p.cluster == cluster and p.starts <= moment < p.ends) <= gpus
