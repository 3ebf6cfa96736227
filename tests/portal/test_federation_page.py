import re
from datetime import timedelta
from itertools import product

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.heartbeats import record_answer, record_silence
from federation.actions.links import link_between
from federation.models import Cluster, Link, Node
from portal.admin.federation.queues import AT_RISK
from portal.live import consumers
from scheduling import tasks
from scheduling.actions.evicting import CLEARING_QUOTA, evict
from scheduling.actions.placing import SOONER
from scheduling.actions.quotas import set_quota
from scheduling.actions.sharing import share_out
from scheduling.actions.stopping import recall
from scheduling.models import Attempt, Share, Workload
from tenants.actions.users import create_user, update_user
from tests.support.pages import socket, start, visitor, words
from tests.support.rows import lose, run
from tests.support.world import add_cluster

PAGE, SOCKET = "/admin/fleet/", "/admin/live/"
MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def staff(world, unscoped):
    return visitor("localhost", world.staff.user)


def part(staff, name):
    """The words of the section or the cluster's card with that id."""
    response = staff.get(PAGE)
    response.content = re.search(rf'<(\w+) id="{name}".*?</\1>', response.text, re.DOTALL)[0]
    return words(response)


def waiting(project, count, **fields):
    tiers = ("guaranteed", "flexible", "reclaimable")
    common = {"project": project, "unplaced": True, "gpus": 2, "minutes": 60}
    return Workload.objects.bulk_create(
        Workload(**common | {"name": f"w{n}", "tier": tiers[n % 3], "reason": f"Reason {n % 7}."} | fields)
        for n in range(count)
    )


def test_it_is_first_in_the_fleet_section_and_opens_with_no_cluster(staff):
    Node.objects.all().delete()
    Cluster.objects.update(membership="removed")
    response = staff.get(PAGE)
    assert re.search(r"Fleet (\w+ )?monitoring Federation hub Clusters", words(response))
    assert "No cluster has joined yet" in response.text


def test_a_cluster_shows_its_standing_and_its_gpus_by_model(world, staff):
    start(world.customer("acme").submit(), "hq-h100-1", [0, 1, 2])
    Node.objects.filter(name="hq-h100-1").update(state="draining")
    Cluster.objects.filter(name="hq").update(
        region="eu", standby=True, membership="cordoned", slurm_version="24.11.5"
    )
    card = f"cluster-{Cluster.objects.get(name='hq').pk}"
    assert part(staff, card) == "hq standby cordoned online Region eu · Slurm 24.11.5 a100 0 / 8 h100 3 / 16"
    assert "3 busy, 5 out of service" in staff.get(PAGE).text
    lose("hq")
    assert "failed over" in part(staff, card)


@pytest.mark.parametrize(("clusters", "drawn_as"), [(2, "<line"), (4, "<line"), (16, 'class="matrix"')])
def test_links_show_latency_bandwidth_and_errors(staff, clusters, drawn_as):
    link_between(*Cluster.objects.all())
    for number in range(2, clusters):
        add_cluster(f"c{number}", {})
    Link.objects.update(latency_ms=42.4, gbps=400)
    assert drawn_as in staff.get(PAGE).text
    assert re.search(r"\b42( ms)? 400\b", part(staff, "links"))
    Link.objects.update(last_error="Connection refused")
    assert "hq and campus : Connection refused" in part(staff, "links")


def test_the_global_queue_leads_with_the_soonest_start_and_says_why_it_waits(world, staff):
    project, now = world.customer("acme").project, timezone.now()
    waiting(project, 6, tier="flexible", reason="No room.")
    soon = {"estimated_start": now + timedelta(minutes=90), "deadline": now + timedelta(hours=2)}
    waiting(project, 1, tier="flexible", name="late", reason="Under a quota.", **soon)
    queue = part(staff, "global-queue")
    assert (
        "Flexible 7 waiting for 14 GPUs late acme/main · 2 GPUs Starts in 1 h 30 min Under a quota." in queue
    )
    assert "And 2 more Reclaimable Nothing waits" in queue
    assert part(staff, "reasons").endswith("6 No room. 1 Under a quota.")
    assert part(staff, "at-risk").count("Due") == 1


def test_the_database_agrees_with_a_workload_on_which_deadlines_are_at_risk(world, staff):
    project, now = world.customer("acme").project, timezone.now()
    times = [None, now, now + timedelta(hours=1), now + timedelta(hours=2)]
    for state, minutes, starts, due in product(
        ["queued", "unknown", "running"], [None, 60, 61], times, times
    ):
        waiting(project, 1, state=state, minutes=minutes, estimated_start=starts, deadline=due)
    expected = {workload for workload in Workload.objects.all() if workload.deadline_at_risk}
    assert set(Workload.objects.filter(AT_RISK)) == expected != set()


def test_each_cluster_shows_its_own_queue(world, staff):
    acme = world.customer("acme")
    run(acme.submit(cluster="hq"))
    acme.submit(cluster="hq", gpus=4, name="next-up")
    queues = part(staff, "cluster-queues")
    assert "hq 1 running · 1 waiting · 4 GPUs wanted next-up" in queues
    assert "campus 0 running · 0 waiting All" in queues


def test_shares_are_split_by_cluster_with_what_is_in_transit(world, staff):
    acme = world.customer("acme", burst=10)
    quota, _ = set_quota(world.staff, acme.project, 5)
    run(acme.submit(gpus=2))
    share_out()
    for cluster, granted, held in (("hq", 4000, 6500), ("campus", 3000, 3000)):
        Share.objects.filter(quota=None, cluster__name=cluster).update(granted=granted, held=held)
    shares = part(staff, "shares")
    assert "2.5 in transit · 2 of 10 GPUs in use hq 4 leaving hq 2.5 campus 3 on no cluster 0.5" in shares
    granted = " ".join(f"{share.cluster} {share.granted // 1000}" for share in quota.shares.all())
    assert shares.endswith(f"of 5 GPUs in use {granted}")


def test_a_placement_says_why_the_winner_won_and_the_others_lost(world, staff):
    world.customer("acme").submit(name="render", gpu_model="l40s")
    placements = part(staff, "placements")
    assert "render → campus" in placements
    assert re.search(r"campus l40s It can start now [\d.]+ hq It has no l40s GPUs", placements)


def test_failovers_recalls_and_evictions_are_told_in_words(world, staff):
    acme = world.customer("acme", reserved={"h100": 4})
    home = acme.contract.commitments.get().cluster
    moved, evicted = run(acme.submit(tier="guaranteed")), run(acme.submit(cluster=home.name))
    recalled = acme.submit(cluster=home.name)
    share_out()
    evict(CLEARING_QUOTA, {evicted.attempts.get().pk: 1}, "To make room.")
    recall(SOONER, recalled.attempts.get())
    lose(home.name)
    record_answer(home)
    Attempt.objects.filter(workload=moved).update(waiting=0)
    tasks.sweep()
    upsets = part(staff, "upsets")
    for sentence in (
        f"{home} was given up, while",
        f"Workload {moved} left {home}",
        f"stand in for a commitment on {home}",
        "is handed back",
        f"burst ceiling of acme on {home} was handed on",
        f"Workload {evicted} was stopped: weaker work gives up its quota",
        f"Workload {recalled} was taken back from {home}",
    ):
        assert sentence in upsets
    assert "?" not in upsets


def test_users_text_stays_text_and_nothing_comes_from_outside(world, staff):
    acme = world.customer("acme")
    acme.submit(name=MARKUP)
    waiting(acme.project, 1, name=MARKUP, reason=MARKUP, gpu_model=MARKUP, deadline=timezone.now())
    link_between(*Cluster.objects.all())
    Link.objects.update(last_error=MARKUP)
    record_silence(Cluster.objects.get(name="hq"), MARKUP)
    page = staff.get(PAGE).text
    assert MARKUP not in page
    assert page.count("&lt;script&gt;") >= 10
    assert not re.search(r'(src|href)="(https?:)?//', page)


def test_every_link_on_it_opens(world, staff):
    acme = world.customer("acme")
    set_quota(world.staff, acme.project, 4)
    run(acme.submit())
    waiting(acme.project, 18)
    lose("campus")
    links = set(re.findall(r'href="(/admin/[^"]*)"', staff.get(PAGE).context["board"]))
    assert len(links) > 20
    assert {staff.get(url.replace("&amp;", "&")).status_code for url in links} == {200}


def test_ten_thousand_waiting_workloads_take_no_more_queries_and_no_more_rows(world, staff):
    def grow(slug):
        customer = world.customer(slug)
        add_cluster(slug, {"h100": 1})
        set_quota(world.staff, customer.project, 4)
        customer.submit(cluster=slug)
        return customer

    def cost():
        with CaptureQueriesContext(connection) as queries:
            page = staff.get(PAGE).text
        return len(queries), page.count(">Due "), page

    project = grow("first").project
    waiting(project, 30, deadline=timezone.now())
    *few, _ = cost()
    Workload.objects.filter(unplaced=True).delete()  # or the next submission's cycle would place some
    for number in range(3):
        grow(f"t{number}")
    waiting(project, 10_000, deadline=timezone.now())
    *many, page = cost()
    assert many == few == [few[0], 20]
    assert '<dd id="unplaced">10,000</dd>' in page


@pytest.fixture
def watcher(committed, world, monkeypatch):
    # No heartbeat, so that an update can only have come through Redis.
    monkeypatch.setattr(consumers, "HEARTBEAT_SECONDS", 3600)
    monkeypatch.setattr(consumers, "PAUSE_SECONDS", 0)
    with scopes_disabled():
        user = create_user(world.staff, "watcher@operator.example")
        update_user(world.staff, user, staff=True)
    return user


def test_the_socket_follows_every_tenants_work_and_the_fleet(watcher, world):
    acme = world.customer("acme")
    with socket(SOCKET, visitor("localhost", watcher)) as opened:
        assert "burst ceiling" in opened.update()["map"]
        acme.submit(name="just-in")
        assert "just-in" in opened.update()["map"]
        record_silence(Cluster.objects.get(name="campus"), "No route to host")
        while "No route to host" not in opened.update()["map"]:
            pass


def test_the_socket_closes_and_says_no_more_once_staff_rights_have_gone(watcher, world):
    acme = world.customer("acme")
    with socket(SOCKET, visitor("localhost", watcher)) as opened:
        opened.update()
        with scopes_disabled():
            update_user(world.staff, watcher, staff=False)
        acme.submit()
        closing = opened.receive()
    assert (closing["type"], closing["code"]) == ("websocket.close", consumers.NOT_A_MEMBER)


def test_the_socket_is_only_on_the_operators_host_and_for_its_own_pages(watcher, world):
    world.customer("acme")
    for host, headers in [("acme.localhost", {}), ("localhost", {"origin": "http://acme.localhost"})]:
        with socket(SOCKET, visitor(host, watcher), **headers) as opened:
            assert not opened.accepted, host
    with socket("/live/map/", visitor("localhost", watcher)) as opened:
        assert not opened.accepted
