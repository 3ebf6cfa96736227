"""Asking for a placement, and being told where a workload goes, when, and why."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from federation.actions.volumes import create_volume, set_volume_grants
from federation.models import Cluster
from scheduling.actions.failover import supersede
from scheduling.models import Workload
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tests.support.pages import body, signed_in, start, words

pytestmark = pytest.mark.usefixtures("unscoped")
COMMAND = {"source": "command", "command": "true", "project": "main", "gpus": "1"}


@pytest.fixture
def acme(world):
    return world.customer("acme")


def volume(world, name, **fields):
    return create_volume(world.staff, name, kind="nfs", path=f"/{name}", clusters=["hq"], **fields)


def test_the_placement_fields_reach_the_submission_and_its_page(acme, world):
    Cluster.objects.update(region="eu")
    asked = {
        "kind": "evaluation",
        "gpu_memory": 40,
        "gpu_vendor": "nvidia",
        "precision": "fp8",
        "region": "eu",
        "volumes": [volume(world, name, public=True).name for name in ("data", "models")],
        "deadline": "2080-03-01T12:00",
        "failover": "standby",
        "cross_vendor": True,
    }
    client = signed_in(acme.member)
    assert '<details class="card" open>' not in body(client.get("/workloads/new/"))
    refused = body(client.post("/workloads/new/", COMMAND | asked | {"gpus": "99"}))
    assert '<details class="card" open>' in refused
    assert re.findall(r'name="volumes" value="(\w+)" checked', refused) == ["data", "models"]
    page = words(client.post("/workloads/new/", COMMAND | asked, follow=True))
    assert Workload.objects.get().submission == asked | {"command": "true", "gpus": 1}
    for text in (
        "Kind Evaluation",
        "At least 40 GB Vendor NVIDIA Precision FP8 Region eu Volumes data, models",
        "Deadline 1 Mar 2080, 12:00 UTC",
        "It starts again on a standby, on any vendor's GPUs",
    ):
        assert text in page
    assert "at risk" not in page


def test_a_volume_is_offered_only_for_the_projects_that_may_use_it(acme, world):
    second = create_project(world.staff, acme.tenant, "second", "Second")
    set_role(world.staff, second, acme.member.user.email, "member")
    volume(world, "commons", public=True)
    set_volume_grants(world.staff, volume(world, "data"), [second])
    set_volume_grants(world.staff, volume(world, "hoard"), [world.customer("other").project])
    client = signed_in(acme.member)
    offered = re.findall(
        r'data-projects="(.*?)"><input[^>]* value="(\w+)"', body(client.get("/workloads/new/"))
    )
    assert offered == [("main second", "commons"), ("second", "data")]
    assert "has no volume 'data'" in words(client.post("/workloads/new/", COMMAND | {"volumes": "data"}))
    assert client.post("/workloads/new/", COMMAND | {"volumes": "hoard"}).status_code == 400
    assert not Workload.objects.exists()


def test_the_check_and_the_attempt_give_each_clusters_verdict_with_the_winner_first(acme):
    client, fields = signed_in(acme.member), COMMAND | {"gpu_model": "a100"}
    verdicts = "hq, A100 Chosen It can start now. campus It has no a100 GPUs."
    check = words(client.post("/workloads/check/", fields))
    assert "Estimated start Any moment now" in check
    assert verdicts in check
    assert f"Why attempt 1 went to hq {verdicts}" in words(
        client.post("/workloads/new/", fields, follow=True)
    )


def test_waiting_work_says_why_until_when_and_whether_its_deadline_is_at_risk(acme):
    parent = start(acme.submit(time="180"), "hq-h100-1", [0])
    after = {"dependency": f"afterok:{parent}", "time": "60"}
    late, client = acme.submit(deadline="now+210minutes", **after), signed_in(acme.member)
    acme.submit(deadline="now+5hours", **after)
    starts = Workload.objects.get(pk=parent.pk).started_at + timedelta(hours=3)
    listed, page = (words(client.get(url)) for url in ("/workloads/", f"/workloads/{late}/"))
    for shown in (listed, page):
        assert re.search(rf"{re.escape(late.reason)} Starts by about (\d.*, )?{starts:%H:%M} UTC", shown)
    assert listed.count("Deadline at risk") == 1
    for text in ("Its deadline is at risk", "and may run for 1 h", "Cluster None yet: in the global queue"):
        assert text in page
    assert "State folder" not in page
    check = client.post("/workloads/check/", COMMAND | after | {"deadline": "now+1hour"})
    assert "Its deadline is at risk" in words(check)


def test_a_workload_says_where_its_state_folder_is_or_what_it_would_lose(acme, world):
    client = signed_in(acme.viewer)
    assert "it would restart from nothing" in words(client.get(f"/workloads/{acme.submit()}/"))
    volume(world, "data", public=True, state_path="/data/state")
    workload = acme.submit(cluster="hq")
    page = words(client.get(f"/workloads/{workload}/"))
    assert f"State folder On the volume data /data/state/{workload}" in page
    assert "from nothing" not in page


def test_a_superseded_attempt_says_how_far_it_is_billed(acme):
    workload = start(acme.submit(cluster="hq", failover="anywhere"), "hq-h100-1", [0])
    now = timezone.now()
    Cluster.objects.filter(name="hq").update(state="lost", given_up_at=now, last_seen_at=now)
    supersede(workload.attempts.get())
    page = words(signed_in(acme.viewer).get(f"/workloads/{workload}/"))
    assert re.search(rf"1 Superseded .*Billed only up to the last contact, .*{now:%H:%M} UTC", page)
