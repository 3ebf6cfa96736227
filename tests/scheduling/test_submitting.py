import threading
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from federation.models import Cluster, Node
from scheduling.actions.placing import place_waiting
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import resubmit_workload
from scheduling.models import Attempt, Workload
from tenants.actions.tenants import suspend_tenant
from tenants.errors import Forbidden, Refused
from tenants.models import ChangeRequest

HEADERS = Path(__file__).parents[3] / "shared/data/sbatch"
URL = "/api/v1/workloads/"
JOB = {"project": "main", "command": "true", "gpus": 1}


@pytest.fixture
def acme(world):
    return world.customer("acme", reserved={"h100": 4}, burst=16)


def header(*options):
    return f"#!/bin/bash\n#SBATCH {' '.join(options)}\ntrue\n"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"gpu_model": "v100"}, "No cluster has v100 GPUs. The models are: a100, h100, l40s."),
        ({"gpu_model": "l40s", "cluster": "hq"}, "hq has no l40s GPUs"),
        ({"cluster": "moon"}, "There is no cluster 'moon'. The clusters are: hq, campus."),
        ({"gpus": 17}, "it needs 17 GPUs, and there are at most 16"),
        ({"gpus": 5, "tier": "guaranteed"}, "it needs 5 GPUs, and the contract reserves 4 there"),
        ({"tier": "guaranteed", "gpu_model": "a100"}, "the contract reserves none there"),
        ({"tier": "guaranteed", "cpus": 40}, "it counts as 5 GPUs"),
        ({"script": header("--gres=gpu:1", "--exclusive"), "tier": "guaranteed"}, "it counts as 8 GPUs"),
        ({"script": header("--gres=gpu:1", "--mem=0"), "tier": "guaranteed"}, "it counts as 8 GPUs"),
        ({"script": header("--gres=gpu:9")}, "it needs 9 GPUs on one node, and the largest has 8 GPUs"),
        ({"script": header("-N3", "--gres=gpu:1")}, "it needs 3 nodes, and there are 2"),
        ({"script": header("-C", "ib")}, "no node meets --constraint=ib"),
        ({"script": header("-w", "elsewhere")}, "--nodelist names elsewhere"),
        ({"array": "0-50000"}, "an array's indexes must stay below 1001"),
        ({"cpus": 65}, "it needs 65 CPUs on one node"),
        ({"memory": "1T"}, "it needs 1024 GiB on one node, and the largest has 500 GiB"),
        ({"time": "8-0"}, "11520 minutes, and the flexible tier allows 10080"),
        ({"container_image": "ubuntu"}, "containers need Pyxis"),
        ({"dependency": "afterok:12"}, "12 is not a workload or a Slurm job that you can see"),
        ({"script": header("--time=soon")}, "Line 2"),
        ({"script": " "}, "either a script or a command"),
        ({"environment": {"A B": "1"}}, "'A B' can't name a variable"),
        ({"name": "a\0b"}, "NUL"),
        ({"gpus": -1}, "-1"),
    ],
)
def test_a_request_that_can_never_run_is_refused_with_the_reason(acme, unscoped, fields, reason):
    with pytest.raises(Refused) as refusal:
        acme.submit(**fields)
    assert reason in str(refusal.value)
    assert not Workload.objects.exists()


def test_the_burst_ceiling_and_the_tenants_standing_are_reasons_too(world, unscoped):
    acme = world.customer("acme", burst=2)
    with pytest.raises(Refused, match="it needs 3 GPUs, and the contract's burst ceiling is 2"):
        acme.submit(gpus=3)
    suspend_tenant(world.staff, acme.tenant, "Unpaid")
    with pytest.raises(Refused, match="suspended"):
        acme.submit()
    with pytest.raises(Refused, match="no contract in force"):
        world.customer("globex", contract=False).submit()


def test_work_waits_for_a_cluster_that_is_away(acme, unscoped):
    Cluster.objects.filter(name="campus").update(state="lost")
    workload = acme.submit(gpu_model="l40s")
    assert (workload.cluster, workload.reason) == (None, "Waiting for campus to come back.")
    Cluster.objects.update(state="online")
    place_waiting()
    assert Workload.objects.get().cluster.name == "campus"


def test_a_header_may_name_the_projects_own_things_and_nothing_of_anothers(world, acme, unscoped):
    world.customer("globex", reserved={"h100": 4})
    own = acme.submit(script=header("-A mg_acme_main -p mg_h100 -q mg_hq_acme_guaranteed_h100 -M hq -G1"))
    assert (own.tier, own.gpu_model, own.notes) == ("guaranteed", "h100", [])

    def notes(tenant):
        workload = acme.submit(script=header(f"-A mg_{tenant}_main -q mg_hq_{tenant}_guaranteed_h100 -G1"))
        assert (workload.tier, workload.project) == ("flexible", acme.project)
        return [note.replace(tenant, "X") for note in workload.notes]

    assert notes("globex") == notes("nobody") != []


@pytest.mark.skipif(not HEADERS.is_dir(), reason="The recorded sbatch headers are not beside this checkout.")
def test_a_dry_run_fills_in_the_request_of_every_recorded_header(world, acme, unscoped):
    api, seen = world.api(acme.member), {}
    for path in HEADERS.glob("*/*.txt"):
        response = api.post(f"{URL}dry-run/", {"project": "main", "script": path.read_text() + "true\n"})
        assert response.status_code == 200, response.json()
        seen[path.stem] = response.json()
    assert seen["70b"]["request"] == {
        "gpus": 2048,
        "nodes": 512,
        "gpu_model": None,
        "minutes": 720,
        "array": None,
    }
    assert [seen[name]["fits"] for name in ("70b", "accelerate", "eval-array")] == [False, False, True]
    assert not Workload.objects.exists()


def test_only_members_submit_and_only_owners_and_admins_cancel(world, acme, unscoped):
    for actor in (acme.viewer, acme.owner):
        with pytest.raises(Forbidden):
            acme.submit(by=actor)
    with pytest.raises(Refused, match="a member's token"):
        acme.submit(by=world.staff)
    workload = acme.submit(by=acme.admin, environment={"KEY": "secret"})
    for actor in (acme.viewer, acme.member):
        with pytest.raises(Forbidden):
            cancel_workload(actor, workload)
    with pytest.raises(Forbidden, match="may hold secrets"):
        resubmit_workload(acme.member, workload)
    assert "secret" not in world.api(acme.member).get(f"{URL}{workload}/").text
    assert world.api(acme.billing).get(f"{URL}{workload}/").status_code == 404
    assert (
        cancel_workload(acme.owner, workload).state
        == cancel_workload(acme.owner, workload).state
        == "cancelled"
    )


def test_a_retried_request_makes_one_workload(world, acme, unscoped):
    api, key = world.api(acme.member), {"Idempotency-Key": "k"}
    assert len({api.post(URL, JOB, headers=key).json()["id"] for _ in range(2)}) == 1
    assert api.post(URL, JOB | {"gpus": 2}, headers=key).status_code == 409
    assert world.api(acme.admin).post(URL, JOB, headers=key).status_code == 201
    first, second = (api.post(f"{URL}bulk/", {"workloads": [JOB] * 3}, headers=key).json() for _ in range(2))
    assert first == second
    assert Workload.objects.count() == ChangeRequest.objects.filter(kind="submit").count() == 5


def test_retries_that_race_make_one_workload(committed, world, acme):
    clients, ids = [world.api(acme.member) for _ in range(4)], []

    def send(api):
        ids.append(api.post(URL, JOB, headers={"Idempotency-Key": "k"}).json()["id"])
        connection.close()

    threads = [threading.Thread(target=send, args=[api]) for api in clients]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(ids), len(set(ids))) == (4, 1)


def test_a_bulk_request_is_all_or_nothing_and_names_the_culprit(world, acme, unscoped):
    response = world.api(acme.member).post(f"{URL}bulk/", {"workloads": [JOB, JOB | {"gpus": 99}]})
    assert response.json()["error"]["message"].startswith("Workload 2: This can never run")
    assert not Workload.objects.exists()


def test_bulk_and_list_take_the_same_queries_at_ten_times_the_rows(world, acme):
    api, counts = world.api(acme.member), []
    api.post(URL, JOB)
    for size in (3, 30):
        with CaptureQueriesContext(connection) as queries:
            api.post(f"{URL}bulk/", {"workloads": [JOB] * size})
            assert len(api.get(URL).json()["results"]) >= size
        counts.append(len(queries))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"project": "main", "command": "x", "gpu": 1}', "gpu: Unknown field"),
        ('{"project": "main", "command": "x", "environment": {"\\ud800": "1"}}', "not text"),
        ('{"project": "main", "command": "x", "gpus": 99999999999999999999}', "gpus"),
        ('{"project": "ma\\u0000in", "command": "x"}', "Null characters"),
        ("[1]", "Expected a dictionary"),
        ("{", "JSON parse error"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_malformed_body_gets_a_clear_error(world, acme, body, message):
    response = world.api(acme.member).generic("POST", URL, body, "application/json")
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True)


def test_nodes_that_are_down_do_not_make_a_request_impossible(acme, unscoped):
    Node.objects.update(state="down")
    assert acme.submit().state == "queued"


def test_a_commands_arguments_stay_out_of_its_name(acme):
    assert (
        acme.submit(command="KEY='a b' /opt/bin/python -u src/train.py --token abc").name == "python train.py"
    )


def test_the_burst_ceiling_holds_across_clusters(acme, unscoped):
    on_hq = acme.submit(gpus=2, array="1-100%6", gpu_model="h100")
    assert acme.submit(gpus=4, gpu_model="l40s").cluster.name == "campus"
    held = acme.submit(gpu_model="l40s")
    assert (held.cluster, "burst ceiling" in held.reason) == (None, True)
    cancel_workload(acme.member, on_hq)
    place_waiting()
    assert not Workload.objects.filter(unplaced=True).exists()


def test_across_clusters_the_ceiling_counts_whole_nodes_and_not_work_that_is_deferred(acme, unscoped):
    placed = [acme.submit(script=header("--exclusive", "--gpus=1")).cluster for _ in range(3)]
    assert [bool(cluster) for cluster in placed] == [True, True, False]
    Attempt.objects.update(waiting=0)
    place_waiting()
    assert not Workload.objects.filter(unplaced=True).exists()
