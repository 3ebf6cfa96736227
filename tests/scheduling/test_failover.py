"""Who goes where when a cluster is lost. The drills on real Slurm are in site/."""

from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone

from federation.actions.heartbeats import record_answer
from federation.actions.volumes import create_volume
from federation.models import Cluster
from scheduling import tasks
from scheduling.actions.sharing import share_out
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Commitment, Share
from scheduling.reading.terms import committed_gpus
from scheduling.site.sending import launch_of
from tenants.models import AuditEntry
from tests.support.rows import end, fresh, lose, only_on, run, where
from tests.support.world import add_cluster

NO_REQUEUE = "#!/bin/sh\n#SBATCH --no-requeue --gres=gpu:a100:1\ntrue\n"


@pytest.fixture
def acme(world, unscoped):
    add_cluster("standby", {"h100": 1, "mi300x": 1}, standby=True)
    return world.customer("acme", burst=64, reserved={"h100": 12})


on_hq = partial(only_on, "hq")


def come_back(name):
    record_answer(Cluster.objects.get(name=name))
    tasks.sweep()


def test_restartable_work_goes_to_the_standby_first_and_the_rest_waits_as_unknown(acme):
    moved, unsent = run(on_hq(acme, gpus=8, gpu_model="h100")), on_hq(acme, failover="never")
    staying = [
        run(on_hq(acme, **fields))
        for fields in (
            {"script": NO_REQUEUE},
            {"failover": "never"},
            {"cluster": "hq"},
            {"directory": "/home/x"},
        )
    ]
    lose("hq")
    assert [(a.cluster.name, a.state) for a in moved.attempts.all()] == [
        ("hq", "superseded"),
        ("standby", "queued"),
    ]
    assert where(unsent)[0] != "hq"
    assert {(fresh(w).state, "may not run twice" in w.reason, where(w)[0]) for w in staying} == {
        ("unknown", True, "hq")
    }
    assert cancel_workload(acme.member, staying[0]).state == "unknown"
    tasks.sweep()
    assert fresh(staying[0]).state == "cancelled"


def test_work_crosses_vendors_only_if_its_owner_opted_in(acme):
    for cluster, model in (("campus", "h100"), ("campus", "l40s"), ("standby", "h100")):
        run(acme.submit(gpus=8, cluster=cluster, gpu_model=model))
    loyal, willing = run(on_hq(acme)), run(on_hq(acme, gpu_model="h100", cross_vendor=True))
    lose("hq")
    assert (where(loyal)[0], where(willing)) == ("hq", ("standby", "mi300x"))
    assert (fresh(loyal).state, "can't start elsewhere yet" in loyal.reason) == ("unknown", True)

    end(run(willing), "preempted")
    tasks.sweep()
    assert where(willing) == ("standby", "mi300x")

    come_back("hq")
    assert loyal.attempts.get().ended_at is None, "With nowhere to go, it was never superseded"


def test_work_that_is_marked_for_the_standby_goes_nowhere_else(acme):
    blocker = run(acme.submit(gpus=8, cluster="standby", gpu_model="h100"))
    marked = run(acme.submit(cluster="hq", gpu_model="h100", failover="standby", kind="service"))
    lose("hq")
    assert where(marked)[0] == "hq"
    end(blocker)
    tasks.sweep()
    assert where(marked) == ("standby", "h100")


def test_work_goes_only_where_its_state_folder_is_and_an_array_skips_what_is_done(world, acme):
    create_volume(
        world.staff, "v", kind="nfs", path="/v", state_path="/v", clusters=["hq", "campus"], public=True
    )
    array = run(on_hq(acme, gpu_model="h100", array="0-6%2"))
    array.attempts.update(tasks={"0": [1, "completed"], "1": [2, "running"], "3": [3, "completed"]})
    lose("hq")
    attempt = array.attempts.last()
    launch = launch_of(attempt, attempt.cluster)
    assert (attempt.cluster.name, launch.state_root, launch.array, launch.token) == (
        "campus",
        "/v",
        "1-2,4-6%2",
        2,
    )


def test_losing_every_cluster_at_once_moves_nothing_not_even_as_they_come_back_one_by_one(acme):
    workload = run(on_hq(acme))
    share_out()
    shares = list(Share.objects.values())
    lose("hq", "campus", "standby")
    come_back("campus")
    come_back("standby")
    assert (Cluster.objects.get(name="hq").state, workload.attempts.count()) == ("lost", 1)
    assert list(Share.objects.values()) == shares

    lose("hq")
    assert workload.attempts.count() == 2


def test_the_first_cluster_to_answer_after_moorage_was_down_is_no_witness_against_the_rest(acme):
    workload = run(on_hq(acme))
    yesterday = timezone.now() - timedelta(days=1)
    Cluster.objects.update(heard_since=yesterday, last_seen_at=yesterday + timedelta(hours=1))
    come_back("campus")
    assert workload.attempts.count() == 1


def test_a_silent_cluster_keeps_its_share_until_it_is_lost_and_handing_it_on_is_recorded(acme):
    def shares():
        return dict(Share.objects.values_list("cluster__name", "granted"))

    share_out()
    before = shares()
    Cluster.objects.filter(name="hq").update(state="suspect")
    acme.submit(gpus=8, array="0-99", cluster="campus")
    share_out()
    assert shares()["hq"] == before["hq"] > 0
    lose("hq")
    assert ("hq" in shares(), Share.objects.get(cluster__name="campus").granted > before["campus"]) == (
        False,
        True,
    )
    assert AuditEntry.objects.get(action="share.handed_on").details == {"gpus": before["hq"] / 1000}


def test_a_commitment_follows_its_work_off_a_lost_cluster_and_goes_home_as_that_ends(world, acme):
    idle = world.customer("idle", reserved={"h100": 4})
    Commitment.objects.update(cluster=Cluster.objects.get(name="hq"))

    def committed():
        return {cluster: gpus for (cluster, _), gpus in committed_gpus(acme.tenant, timezone.now()).items()}

    moved, stuck = (
        run(acme.submit(gpus=n, tier="guaranteed", failover=f)) for n, f in ((6, ""), (2, "never"))
    )
    lose("hq")
    tasks.sweep()
    assert committed() == {"hq": 6, "standby": 6}
    assert run(moved).cluster.name == "standby"
    assert committed_gpus(idle.tenant, timezone.now()) == {("hq", "h100"): 4}
    new, too_much = (acme.submit(gpus=4, tier="guaranteed") for _ in range(2))
    tasks.sweep()
    assert (where(new), where(too_much)) == (("campus", "h100"), None)
    for workload in (new, too_much):
        cancel_workload(acme.member, workload)

    come_back("hq")
    assert committed() == {"hq": 6, "standby": 6}
    end(moved)
    tasks.sweep()
    assert committed() == {"hq": 12}
    assert (stuck.attempts.count(), Attempt.objects.exclude(evicted="").count()) == (1, 0)
