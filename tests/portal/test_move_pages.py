"""Moves in the portal and the admin, with the test in the part of the site workers."""

import re

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.db import connection
from django.utils import timezone
from django_scopes import scopes_disabled
from playwright.sync_api import expect

from federation.models import Cluster, Link
from portal.pages.gauges import gauges
from portal.templatetags.figures import duration
from scheduling.actions.moving import move_workload
from scheduling.files.places import find_place
from scheduling.models import Move, Workload
from tenants.admin.cells import list_url, page_url
from tenants.models import Tenant
from tests.portal.test_accessibility import DESKTOP, faults_of
from tests.support.browser import chromium
from tests.support.move_rows import Sides, running_on_hq
from tests.support.moves import join_up
from tests.support.pages import body, signed_in, visitor, words
from tests.support.portal import running_portal, visit_as
from tests.support.replica_moves import begun
from tests.support.serving import report

# No worker is there to read output.
NO_OUTPUT = """
const piece = { text: "step 1", offset: 0, next_offset: 6, size: 6, file: "log", attempts: [1, 2] };
const real = fetch;
const canned = () => Response.json({ ...piece, complete: true, task: null });
window.fetch = async (url, ...rest) => (/.output.[?]/.test(url) ? canned() : real(url, ...rest));
"""


@pytest.fixture
def acme(world):
    with scopes_disabled():
        join_up()
    return world.customer("acme")


def begin(customer, workload, to="campus"):
    with scopes_disabled():
        move_workload(customer.member, workload, to)
    return Sides(workload)


def stepper(page):
    """Of the newest move."""
    newest = body(page).partition("</ol>")[0]
    return re.findall(r'<li class="(passed|current|stopped|ahead)".*?"name">(\w+)', newest, re.S)


def test_the_form_submits_movable_work_and_keeps_the_choice_after_a_mistake(acme):
    client, typed = signed_in(acme.member), {"source": "command", "project": "main", "movable": "checkpoint"}
    assert re.search(r'value="checkpoint"[^>]* checked', body(client.post("/workloads/new/", typed)))
    page = client.post("/workloads/new/", typed | {"command": "true"}, follow=True)
    assert "Moves by Checkpoint" in words(page)
    assert "It can be moved while it is running." in words(page)


def test_the_control_is_for_those_who_may_move_it_and_offers_the_projects_regions(acme):
    url = f"/workloads/{running_on_hq(acme)}/"
    assert 'id="move"' not in body(signed_in(acme.viewer).get(url))
    assert signed_in(acme.viewer).post(f"{url}move/").status_code == 403
    assert 'id="moves"' not in body(signed_in(acme.member).get(f"/workloads/{running_on_hq(acme, '')}/"))
    Cluster.objects.filter(name="hq").update(region="eu")
    Tenant.objects.update(regions=["eu"])
    assert re.findall(r'<option value="(\w*)"', body(signed_in(acme.member).get(url))) == ["", "hq"]


def test_a_refusal_is_shown_on_the_workloads_page(acme):
    client, url = signed_in(acme.member), f"/workloads/{running_on_hq(acme)}/"
    Link.objects.update(latency_ms=None)
    for to, why in (("campus", "has not been measured"), ("mars", "There is no cluster 'mars'")):
        back = {"Referer": f"http://{acme.host}{url}"}
        assert why in words(client.post(f"{url}move/", {"to": to}, headers=back, follow=True))


def test_a_failed_move_shows_where_it_stopped_and_the_workload_is_still_its_source(acme):
    workload = running_on_hq(acme)
    begin(acme, workload).fail_copying("<b>Smoke</b>")
    page = signed_in(acme.member).get(f"/workloads/{workload}/")
    assert stepper(page)[1:4] == [("passed", "Prepare"), ("stopped", "Copy"), ("ahead", "Pause")]
    for text in ("The destination's job ended. <b>Smoke</b>", "Never took over", "Directory /work/first"):
        assert text in words(page)
    with acme.member.scope():
        assert find_place(acme.member, workload=workload.pk).attempt.number == 1
    begin(acme, workload).hand_over()
    with acme.member.scope():
        assert find_place(acme.member, workload=workload.pk).attempt.number == 3


def test_a_checkpoint_has_only_its_own_phases(acme):
    workload = running_on_hq(acme, "checkpoint")
    begin(acme, workload).allocate()
    assert stepper(signed_in(acme.member).get(f"/workloads/{workload}/")) == [
        *(("passed", "Allocate"), ("current", "Prepare"), ("ahead", "Pause"), ("ahead", "Resume"))
    ]


def test_moving_work_counts_as_running_and_its_gpus_count_once(acme):
    client, workload = signed_in(acme.owner), running_on_hq(acme, name="wanderer")
    sides = begin(acme, workload)
    for step in (lambda: None, sides.copy):
        step()
        assert "1 running, 0 queued" in words(client.get("/"))
        listed = client.get("/workloads/?state=running")
        assert "wanderer" in words(listed)
        assert "data-seconds" in body(listed)
        assert [row.gpus for row in client.get("/projects/").context["page"]] == [2]
        with acme.owner.scope():
            assert sum(gauge.used for gauge in gauges(acme.tenant, 8, timezone.now())) == 2


def test_a_duration_has_the_unit_that_suits_it():
    shown = [duration(seconds) for seconds in (0.0421, 0.9999, 3.46, 59.99, 130.2)]
    assert shown == ["42 ms", "1.0 s", "3.5 s", "1 min", "2 min 10 s"]


def test_staff_move_a_workload_and_read_its_moves(world, acme):
    staff, workload = visitor("localhost", world.staff.user), running_on_hq(acme)
    operation, campus = f"{list_url(Workload)}{workload}/move/", Cluster.objects.get(name="campus")
    assert operation in body(staff.get(page_url(workload)))
    assert "is moving to campus" in words(staff.post(operation, {"to": campus.pk}, follow=True))
    assert "already moving" in words(staff.post(operation))
    move = Sides(workload).hand_over().move
    assert page_url(move) in body(staff.get(page_url(workload)))
    assert "Asked for by staff" in words(staff.get(list_url(Move, q=workload.pk)))
    page = words(staff.get(page_url(move)))
    assert all(text in page for text in ("0.184 s", "261.3 MB", "Release"))
    assert "private-peer" not in page


def test_staff_trust_a_link_and_forget_its_bandwidth(world, acme):
    Link.objects.update(gbps=10)
    typed = {"gbps": "", "fabric": "10.8.0.0/16", "trusted": "on"}
    visitor("localhost", world.staff.user).post(page_url(Link.objects.get()), typed)
    assert Link.objects.values_list("gbps", "fabric", "trusted").get() == (None, "10.8.0.0/16", True)


def test_a_move_begins_on_the_page_and_is_followed_there_live(committed, world, acme, monkeypatch):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # this test writes rows while Playwright runs
    workload = running_on_hq(acme, name="train.py")
    begin(acme, workload).fail_copying()
    client = signed_in(acme.member)
    with running_portal() as port, chromium() as browser:
        visit = visit_as(browser, port, client, viewport=DESKTOP)
        for script in (NO_OUTPUT, AXE_SCRIPT):
            visit.context.add_init_script(script)
        page = visit.open(f"/workloads/{workload}/")
        newest, button = page.locator("article.move"), page.get_by_role("button", name="Move", exact=True)
        expect(page.locator("#output select[name=attempt] option")).to_have_text(
            ["All, as one log", "1", "2"]
        )
        faults = list(faults_of(page, "move-failed"))

        page.get_by_label("Destination").select_option("campus")
        button.click()
        expect(newest.locator("[aria-current=step]")).to_contain_text("Allocate")
        expect(button).to_be_hidden()
        sides = Sides(workload).copy()
        expect(newest.locator("[aria-current=step]")).to_contain_text("Copy")
        expect(newest).to_contain_text("96 MB for 256 MB of state")
        faults += faults_of(page, "move-copying")

        sides.hand_over()
        expect(newest).to_contain_text("184 ms")
        expect(newest.locator(".passed")).to_have_count(7)
        expect(button).to_be_visible()
        faults += faults_of(page, "move-done")
        connection.close()  # under Playwright's event loop this thread has one of its own
        assert faults + visit.faults == []


def test_a_replicas_page_follows_its_replacement(acme, unscoped):
    report()
    _, _, old, _ = begun(acme)
    page = signed_in(acme.admin).get(f"/workloads/{old.pk}/")
    assert [name for _, name in stepper(page)] == ["Allocate", "Prepare", "Resume", "Confirm", "Release"]
    assert "data-may-move" not in body(page)
