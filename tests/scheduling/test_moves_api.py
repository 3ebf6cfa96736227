"""Moves through the API and the command, with the test in the part of the site workers."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.levels.waits import record_waits
from billing.models.levels import Wait
from federation.models import Cluster, Link
from portal.cli import moves as cli_moves
from portal.sitefile.applying import apply_site
from scheduling.actions.moving import move_workload
from tenants.errors import Refused
from tenants.models import AuditEntry
from tests.support.move_rows import FIGURES, Sides, running_on_hq
from tests.support.moves import join_up

WORKLOADS = "/api/v1/workloads/"


@pytest.fixture
def acme(world):
    with scopes_disabled():
        join_up()
    return world.customer("acme", burst=32, reserved={"h100": 20})


@pytest.fixture
def api(world, acme):
    return world.api(acme.member)


def move(api, workload, **body):
    return api.post(f"{WORKLOADS}{workload}/move/", body)


def test_a_submission_says_how_it_moves_and_so_does_its_resubmission(api):
    asked = {"project": "main", "command": "true", "gpus": 1}
    plain = api.post(WORKLOADS, asked).json()
    assert (plain["movable"], plain["moves"]) == (None, [])
    assert api.post(f"{WORKLOADS}dry-run/", asked | {"movable": "handoff"}).json()["movable"] == "handoff"
    first = api.post(WORKLOADS, asked | {"movable": "checkpoint"}).json()
    assert api.post(f"{WORKLOADS}{first['id']}/resubmit/").json()["movable"] == "checkpoint"
    assert "movable" in api.post(WORKLOADS, asked | {"movable": "teleport"}).json()["error"]["fields"]


def test_a_workload_shows_its_move_from_the_request_to_the_measured_pause(acme, api):
    workload = running_on_hq(acme)
    begun = move(api, workload, to="campus").json()
    assert (begun["state"], begun["cluster"], begun["moves"][0]["phase"]) == ("moving", "hq", "allocate")

    Sides(workload).hand_over()
    response = api.get(f"{WORKLOADS}{workload}/")
    shown = response.json()
    assert (shown["state"], shown["cluster"]) == ("running", "campus")
    assert [attempt["state"] for attempt in shown["attempts"]] == ["moved", "running"]
    (done,) = shown["moves"]
    wanted = {"method": "handoff", "trigger": "user", "from": "hq", "to": "campus", "phase": "done"}
    assert done.items() >= (wanted | FIGURES | {"pause_seconds": 0.184, "encrypted": True}).items()
    phases = [step["phase"] for step in done["phases"]]
    assert phases == ["allocate", "prepare", "copy", "resume", "release", "done"]
    assert done["phases"][-1]["at"] == done["ended_at"]
    assert "private-peer" not in response.text


def test_a_refusal_says_why_and_begins_nothing(world, acme, api):
    workload, fixed, waiting = running_on_hq(acme), running_on_hq(acme, ""), acme.submit(movable="handoff")
    Link.objects.update(latency_ms=140)
    for response, status, words in [
        (move(api, fixed), 409, "--movable"),
        (move(api, waiting), 409, "Only running work"),
        (move(api, workload, to="campus"), 409, "70 ms one way"),
        (move(api, workload, to="mars"), 404, "no cluster 'mars'"),
        (move(api, workload, cluster="campus"), 400, "Unknown field"),
        (move(world.api(acme.viewer), workload), 403, ""),
        (move(world.api(world.customer("other").owner), workload), 404, "no workload"),
        (move(world.api(world.staff), workload, cross_vendor=True), 403, "Only the tenant"),
    ]:
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert [row["moves"] for row in api.get(WORKLOADS).json()["results"]] == [[], [], []]


def test_verdicts_are_those_of_the_attempt_that_stands_for_the_workload(acme, api):
    workload = running_on_hq(acme)

    def chosen():
        return [v["cluster"] for v in api.get(f"{WORKLOADS}{workload}/verdicts/").json() if v["chosen"]]

    move(api, workload, to="campus")
    Sides(workload).fail_copying()
    assert chosen() == ["hq"]
    move(api, workload, to="campus")
    Sides(workload).hand_over()
    assert chosen() == ["campus"]


def test_a_list_keeps_its_query_count_with_more_moves(acme, api):
    def count_after(moves):
        for _ in range(moves):
            move(api, workload := running_on_hq(acme, gpus=1), to="campus")
            Sides(workload).hand_over()
        with CaptureQueriesContext(connection) as queries:
            assert all(row["moves"] for row in api.get(WORKLOADS).json()["results"])
        return len(queries)

    assert count_after(1) == count_after(4)


def test_the_start_of_a_moves_destination_is_not_the_end_of_a_wait(acme, unscoped):
    workload = running_on_hq(acme, tier="guaranteed")
    began = timezone.now() - timedelta(minutes=2)
    workload.attempts.update(started_at=began)
    move_workload(acme.member, workload, "hq")
    Sides(workload).allocate()
    record_waits(timezone.now())
    assert list(Wait.objects.values_list("until", "started")) == [(began, True)]


def test_the_command_submits_moves_and_shows(command_of, acme):
    run = command_of(acme.member)
    assert run("--json submit --project main --command true --movable handoff")["movable"] == "handoff"
    workload = running_on_hq(acme)
    assert run(f"--json workload move {workload} --to campus")["state"] == "moving"
    assert "already moving" in run(f"workload move {workload}", fails=True)
    Sides(workload).hand_over()
    line = " ".join(run(f"workload show {workload}").splitlines()[-1].split())
    assert line == "1 handoff user hq campus done 256.0 MB 261.3 MB 3 0.184 s - -"


def test_the_command_waits_for_a_move_and_fails_if_it_does(command_of, acme, monkeypatch):
    run, workload = command_of(acme.member), running_on_hq(acme)
    monkeypatch.setattr(cli_moves, "sleep", lambda _: Sides(workload).fail_copying())
    said = run(f"workload move {workload} --to campus --wait", fails=True)
    assert [line.split()[-1] for line in said.splitlines()[:-1]] == [
        *("allocate", "prepare", "copy", "undo", "failed")
    ]
    assert "did not move to campus. The destination's job ended. The node failed." in said
    monkeypatch.setattr(cli_moves, "sleep", lambda _: Sides(workload).hand_over())
    assert run(f"--json workload move {workload} --to campus --wait")["cluster"] == "campus"


def test_staff_describe_links_and_set_thresholds_on_record(command_of, world, acme):
    run = command_of(world.staff)
    assert run("--json cluster set hq --queue-threshold 0")["queue_threshold"] == 0
    run("link set campus hq --gbps 25 --trusted")
    link = run("--json link set hq campus --fabric 10.8.0.0/16")
    assert (link["gbps"], link["trusted"], link["fabric"]) == (25, True, "10.8.0.0/16")
    assert "Write networks like" in run("link set hq campus --fabric nowhere", fails=True)
    assert "No link joins" in run("link set hq mars --trusted", fails=True)
    link = run("--json link set hq campus --untrusted --fabric", "")
    assert (link["gbps"], link["trusted"], link["fabric"]) == (25, False, "")
    with scopes_disabled():
        entries = AuditEntry.objects.filter(action__in=["link.update", "cluster.update"]).order_by("pk")
        assert [sorted(entry.details) for entry in entries] == [
            *(["queue_threshold"], ["gbps", "trusted"], ["fabric"], ["fabric", "trusted"])
        ]
    for line in ("cluster set hq --queue-threshold 9", "link set hq campus --trusted"):
        assert "staff" in command_of(acme.owner)(line, fails=True)
    for wrong in (-1, 2**31):
        response = world.api(world.staff).patch("/api/v1/clusters/hq/", {"queue_threshold": wrong})
        assert response.status_code == 400


def test_a_site_file_sets_them_and_leaves_what_it_does_not_name(world, acme, unscoped):
    Link.objects.update(gbps=40)
    site = b"""
clusters: [{name: hq, queue_threshold: 2}]
links: [{between: [hq, campus], fabric: "10.8.0.0/16, fd00::/8", trusted: true}]
"""
    assert apply_site(world.staff, site).changes == [
        "Update cluster hq: queue_threshold",
        "Update link hq to campus: fabric, trusted",
    ]
    assert apply_site(world.staff, site).changes == []
    assert (Cluster.objects.get(name="hq").queue_threshold, Link.objects.get().gbps) == (2, 40)
    with pytest.raises(Refused, match="Write networks like"):
        apply_site(world.staff, site.replace(b"/16", b"/99"))
