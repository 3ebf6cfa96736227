"""The scheduler as the live system feeds it. Its own rules are tested in placement/."""

from datetime import timedelta

import pytest
from django.utils import timezone

from federation.actions.volumes import create_volume, set_volume_grants
from federation.models import Cluster, Node
from scheduling import tasks
from scheduling.actions.placing import place_waiting
from scheduling.actions.submitting import LONG_QUEUE, Order, submit_workloads
from scheduling.models import Workload
from scheduling.site.sending import launch_of
from scheduling.submission import Submission
from tenants.actions.regions import set_regions_of
from tenants.errors import Refused
from tenants.models import ChangeRequest
from tests.support.rows import end, fresh, only_on, run, send, waited, where
from tests.support.world import add_cluster

URL = "/api/v1/workloads/"
NODE = {"gpus": 8, "gpu_model": "h100"}


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme", burst=64)


def fill_the_h100s(customer, hours=(3, 2, 4)):
    return [run(customer.submit(**NODE, time=f"{n}:00:00")) for n in hours]


def test_work_waits_in_the_global_queue_and_goes_where_room_comes_first(acme):
    running = fill_the_h100s(acme)
    assert sorted(where(w)[0] for w in running) == ["campus", "hq", "hq"]
    first, second = acme.submit(**NODE), acme.submit(**NODE)
    assert (first.cluster, first.reason) == (None, "Waiting for 8 h100 GPUs to come free on hq or campus.")
    waits = [round((w.estimated_start - timezone.now()) / timedelta(hours=1)) for w in (first, second)]
    assert waits == [1, 2]

    end(next(w for w in running if w.cluster.name == "campus"))
    place_waiting()
    assert (where(first), where(second)) == (("campus", "h100"), None)


def test_work_that_has_waited_too_long_is_committed_and_then_pulled_back_for_a_better_chance(acme):
    running = fill_the_h100s(acme)
    late = acme.submit(**NODE)
    waited(late, hours=1)
    place_waiting()
    home = send(late).cluster
    assert home == running[1].cluster

    other = end(next(w for w in running if w.cluster != home)).cluster
    place_waiting()
    place_waiting()
    assert ChangeRequest.objects.get(kind="recall").cluster == home.name
    assert where(acme.submit(**NODE)) != (other.name, "h100"), "The room is kept for it meanwhile"
    end(late, "cancelled")
    place_waiting()
    assert (fresh(late).state, where(late)) == ("queued", (other.name, "h100"))


def test_the_next_guaranteed_job_waits_in_its_cluster_and_the_rest_in_the_global_queue(world, unscoped):
    globex = world.customer("globex", reserved={"a100": 8})
    jobs = [globex.submit(gpus=8, tier="guaranteed") for _ in range(3)]
    assert [where(job) for job in jobs] == [("hq", "a100"), ("hq", "a100"), None]


def test_naming_a_cluster_binds_at_once_even_behind_a_long_queue(acme):
    fill_the_h100s(acme)
    with acme.member.scope():
        submit_workloads(
            acme.member, [Order(acme.project, Submission(command="x", **NODE))] * (LONG_QUEUE + 1)
        )
    named, free = acme.submit(**NODE, cluster="campus"), acme.submit(gpu_model="a100")
    assert (where(named), where(free)) == (("campus", "h100"), None)
    place_waiting()
    assert where(free) == ("hq", "a100")


@pytest.mark.parametrize(
    ("needs", "places"),
    [
        ({"gpu_vendor": "amd"}, [("far", "mi300x")]),
        ({"gpu_memory": 100}, [("far", "mi300x")]),
        ({"precision": "fp8", "gpu_vendor": "nvidia", "kind": "notebook"}, [("campus", "l40s")]),
        ({"array": "0-3"}, [("hq", "a100")]),
        ({"gpus": 8, "precision": "fp8", "gpu_vendor": "nvidia"}, [("hq", "h100"), ("campus", "h100")]),
        ({"gpu_model": "h100", "region": "us"}, [("far", "nvidia_h100_80gb_hbm3")]),
        ({"gpu_model": "prototype"}, [("far", "prototype")]),
        ({"gpus": 0}, [("far", "")]),
    ],
    ids=str,
)
def test_work_goes_by_its_needs(acme, needs, places):
    add_cluster("far", {"mi300x": 1, "nvidia_h100_80gb_hbm3": 1, "prototype": 1, "": 1}, region="us")
    assert where(acme.submit(**needs)) in places


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gpu_memory": 500}, "it needs 500 GB on each GPU, and these have 80"),
        ({"gpu_memory": -1}, "in GB"),
        ({"precision": "fp4"}, "it needs fp4, which these GPUs lack"),
        ({"precision": "fp9"}, "Use one of: fp64"),
        ({"gpu_vendor": "amd"}, "it needs AMD GPUs"),
        ({"region": "moon"}, "its data has to stay in moon"),
        ({"volumes": ["data"]}, "has no volume 'data'"),
        ({"volumes": ["a\0"]}, "NUL"),
        ({"reservation": "r1"}, "holds no reservation 'r1'"),
        ({"deadline": "2020-01-01"}, "a time to come"),
        ({"deadline": "soon"}, "a time to come"),
        ({"deadline": "now+9999999weeks"}, "a time to come"),
    ],
    ids=str,
)
def test_a_need_that_nothing_meets_is_refused_with_the_reason(acme, fields, message):
    with pytest.raises(Refused, match=message):
        acme.submit(**fields)


def test_residency_keeps_work_in_its_regions(world, acme):
    Cluster.objects.filter(name="hq").update(region="eu")
    Cluster.objects.filter(name="campus").update(region="uk")
    set_regions_of(world.staff, acme.project, ["uk"])
    acme.project.refresh_from_db()
    assert [where(acme.submit(**NODE)) for _ in range(2)] == [("campus", "h100"), None]
    for fields in ({"cluster": "hq"}, {"region": "eu"}):
        with pytest.raises(Refused, match="its data has to stay in"):
            acme.submit(**fields)


def test_volumes_and_working_directories_limit_where_work_goes_and_draw_it_home(world, acme):
    for name, home, clusters in (("near", "hq", ["hq"]), ("wide", "hq", ["hq", "campus"])):
        volume = create_volume(world.staff, name, kind="ceph", path=f"/{name}", home=home, clusters=clusters)
        set_volume_grants(world.staff, volume, [acme.project])
    assert where(acme.submit(**NODE, volumes=["wide"])) == ("hq", "h100")
    assert where(acme.submit(**NODE, directory="/near/run")) == ("hq", "h100")
    assert where(acme.submit(**NODE, volumes=["near"])) is None
    assert where(acme.submit(**NODE, volumes=["wide"])) == ("campus", "h100")
    with pytest.raises(Refused, match="no volume 'wide'"):
        world.customer("globex").submit(volumes=["wide"])


@pytest.mark.parametrize(
    ("mounts", "fields", "moves"),
    [
        (["hq", "campus"], {}, True),
        (["campus"], {}, False),
        ([], {}, True),
        ([], {"directory": "/home/x"}, False),
    ],
)
def test_a_preempted_job_is_placed_anew_wherever_its_state_can_follow(world, acme, mounts, fields, moves):
    if mounts:
        create_volume(
            world.staff, "v", kind="nfs", path="/v", state_path="/v/s", clusters=mounts, public=True
        )
    victim = run(only_on("campus", acme, **NODE, tier="reclaimable", **fields))
    stronger = acme.submit(**NODE, cluster="campus")
    end(victim, "preempted")
    run(stronger)
    place_waiting()
    assert (where(victim) == ("hq", "h100")) == moves
    assert ("starts from nothing" in str(fresh(victim).notes)) == (moves and not mounts)
    if moves:
        attempt = victim.attempts.last()
        assert launch_of(attempt, attempt.cluster).state_root == ("/v/s" if mounts else "")


def test_a_dependent_job_stays_with_its_parent_though_another_cluster_has_room(acme):
    parent = run(acme.submit(**NODE, cluster="campus", time="2:00:00"))
    child = acme.submit(**NODE, dependency=f"afterok:{parent}")
    assert abs(child.estimated_start - parent.started_at - timedelta(hours=2)) < timedelta(seconds=1)
    rival = acme.submit(**NODE, cluster="campus")
    end(parent)
    run(rival)
    place_waiting()
    assert where(child) is None
    end(rival)
    place_waiting()
    assert where(child) == ("campus", "h100")


def test_a_start_that_is_centuries_away_has_no_estimate(acme):
    array = Submission(command="x", array="0-999", time="7-0", gpus=8, gpu_model="l40s", deadline="now+1days")
    with acme.member.scope():
        last = submit_workloads(acme.member, [Order(acme.project, array)] * 500)[-1]
    place_waiting()
    assert (fresh(last).estimated_start, last.deadline_at_risk) == (None, True)


def test_a_direct_job_that_slurm_has_declined_keeps_nobody_off_idle_gpus(acme):
    stuck = send(acme.submit(gpus=8, gpu_model="a100", cluster="hq"))
    assert (stuck.waiting, where(acme.submit(gpus=8, gpu_model="a100"))) == (1, ("hq", "a100"))


def test_a_duty_that_fails_does_not_stop_the_rest_of_the_sweep(acme, monkeypatch):
    first, second = (acme.submit(gpus=8, gpu_model="a100") for _ in range(2))
    end(first)
    monkeypatch.setattr(tasks, "HOUSEKEEPING", [lambda: 1 / 0])
    with pytest.raises(ExceptionGroup):
        tasks.sweep()
    assert where(second)


def test_a_deadline_at_risk_is_shown(world, acme):
    fill_the_h100s(acme)
    api, job = world.api(acme.member), {"project": "main", "command": "x", "time": "60"} | NODE
    safe, risky = (api.post(URL, job | {"deadline": f"now+{n}minutes"}).json() for n in (600, 90))
    assert (safe["deadline_at_risk"], risky["deadline_at_risk"]) == (False, True)


def test_a_dry_run_gives_every_clusters_verdict_and_placing_keeps_them(world, acme):
    add_cluster("far", {"mi300x": 1})
    run(acme.submit(**NODE, cluster="campus"))
    api, job = world.api(acme.member), {"project": "main", "command": "x"} | NODE
    preview = api.post(f"{URL}dry-run/", job).json()
    assert [(v["cluster"], v["chosen"], v["reason"]) for v in preview["verdicts"]] == [
        ("hq", True, "it can start now"),
        ("campus", False, "it fits, but there is no room now"),
        ("far", False, "it has no h100 GPUs"),
    ]
    assert (preview["cluster"], Workload.objects.count()) == ("hq", 1)
    assert api.get(f"{URL}{api.post(URL, job).json()['id']}/verdicts/").json() == preview["verdicts"]


def test_staff_edit_the_weights_and_the_next_cycle_uses_them(world, acme):
    create_volume(world.staff, "v", kind="nfs", path="/v", home="hq", clusters=["hq", "campus"], public=True)
    assert where(acme.submit(volumes=["v"]))[0] == "hq"
    run(acme.submit(gpus=7, gpu_model="l40s"))
    staff, weights = world.api(world.staff), {"data_locality": 0, "network_distance": 0, "fragmentation": 90}
    assert staff.patch("/api/v1/placement/", weights).json()["fragmentation"] == 90
    assert where(acme.submit(volumes=["v"])) == ("campus", "l40s")
    assert staff.patch("/api/v1/placement/", {"price": -1}).status_code == 400
    assert world.api(acme.owner).get("/api/v1/placement/").status_code == 403


def test_slurm_is_told_to_keep_a_job_on_the_nodes_and_the_switch_that_were_found(acme):
    Node.objects.update(switch="leaf")
    attempt = acme.submit(gpus=16, gpu_model="h100").attempts.get()
    assert {"--nodes=2", "--switches=1@1"} <= set(launch_of(attempt, attempt.cluster).options)
