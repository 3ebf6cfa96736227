"""What holds for every page of the admin. A model that is registered later is covered too."""

import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.actions.adjustments import add_adjustment
from billing.actions.allowances import set_cap, set_grant, set_prepayment
from billing.actions.closing import close_month
from billing.actions.parties import set_buyer
from billing.models import Seller
from federation.actions.folders import set_storage_quota
from federation.actions.links import link_between
from federation.actions.logins import create_login_credential
from federation.actions.volumes import create_volume, set_volume_grants
from federation.models import Cluster, GpuModel, Link, Node
from inference.actions.budgets import override_budget, set_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.models import CachedWeights, Endpoint, Key
from portal.approvals.actions import ask
from portal.approvals.kinds.budgets import BudgetAsk
from portal.approvals.rules import create_rule
from scheduling.actions.policy import request_policy
from scheduling.actions.quotas import override_quota, set_quota
from scheduling.actions.reserving import book_maintenance, book_reservation
from scheduling.models import (
    ClusterPolicy,
    Maintenance,
    Move,
    Notebook,
    NotebookProfile,
    PlacementPolicy,
    Quota,
    Reservation,
    TierPolicy,
)
from scheduling.models.telemetry import IdlePolicy
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.ssh_keys import add_ssh_key
from tenants.actions.webhooks import create_webhook, ping_webhook
from tenants.admin.cells import list_url, page_url
from tenants.identity.providers import create_provider
from tenants.models import ChangeRequest, Identity, Token, UsageRow, User
from tests.support.calls import add_replica, book_call
from tests.support.configs import SMOLLM2
from tests.support.files import public_key
from tests.support.history import grow_history
from tests.support.money import JANUARY
from tests.support.pages import visitor
from tests.support.provider import NOBODY_LISTENS
from tests.support.rows import lose
from tests.support.victims.deployments import add_deployment
from tests.support.victims.exports import add_failing_schedule
from tests.support.victims.health import add_incident
from tests.support.victims.levels import add_level_with_events
from tests.support.victims.loans import add_loan
from tests.support.victims.machines import add_racked_machine
from tests.support.victims.power import add_power
from tests.support.victims.readings import add_idle_spell
from tests.support.world import FAR_OFF, add_cluster

MODELS = sorted((m for m in apps.get_models() if admin.site.is_registered(m)), key=lambda m: m._meta.label)
WITHOUT_A_ROW = {TierPolicy: "flexible", PlacementPolicy: 1, Seller: 1, IdlePolicy: 1}
OWN_PAGES = ["/admin/", "/admin/fleet/", "/admin/onboard/", "/admin/reports/", "/admin/find/?q=script"]
OWN_PAGES += ["/admin/racks/", "/admin/import-machines/"]
MARKUP = "<script>alert(1)</script>"


def grow(world, number):
    """More rows in every table that the admin lists."""
    cluster = add_cluster(f"c{number}", {"h100": 1, "a40": 2}, policy_approval="manual", last_error=MARKUP)
    customer = world.customer(f"t{number}", reserved={"h100": 1})
    world.token(customer.member)
    workload = customer.submit(name=MARKUP, cluster="hq")
    now = timezone.now()
    with scopes_disabled():
        ClusterPolicy.objects.create(cluster=cluster, agreed_at=now, waiting={"a@example.org": MARKUP})
        request_policy(world.staff, MARKUP, [cluster], tenant=customer.tenant, changes=[MARKUP])
        GpuModel.objects.create(cluster=cluster, name=MARKUP)
        link_between(cluster, Cluster.objects.get(name="hq"))
        Link.objects.update(last_error=MARKUP)
        mounts = {"clusters": [cluster.name], "home": cluster.name}
        volume = create_volume(world.staff, f"v{number}", kind="nfs", path=f"/{MARKUP}", **mounts)
        set_volume_grants(world.staff, volume, [customer.project])
        institution = create_institution(world.staff, customer.tenant, "faculty", MARKUP)
        affiliate(world.staff, institution, customer.member.user.email)
        for holder in (institution, customer.project):
            quota, _ = set_quota(world.staff, holder, 8, cluster=cluster.name)
        ends = now + timedelta(hours=1)
        override_quota(world.staff, quota, 16, ends, MARKUP)
        Quota.objects.update(used=16)
        book_maintenance(world.staff, cluster, ends=ends, reason=MARKUP, nodes=f"{cluster}-a40-1")
        book_reservation(world.staff, customer.project, gpus=8, gpu_model="a40", ends=ends, name=MARKUP)
        for model in (Maintenance, Reservation):
            model.objects.update(created_at=now - timedelta(hours=1))
        UsageRow.objects.create(
            key=f"k{number}",
            tenant=customer.tenant,
            project="main",
            meter="gpu_seconds",
            quantity=Decimal(3600),
            start=now - timedelta(hours=1),
            end=now,
        )
        grow_inference(world, customer, cluster, workload)
        grow_history(world.staff, customer, cluster, MARKUP)
        add_incident(cluster, MARKUP)
        add_racked_machine(cluster, MARKUP)
        add_failing_schedule(customer.tenant, MARKUP)
        add_level_with_events(world.staff, customer, workload, MARKUP)
        grow_self_service(world, customer, cluster, volume, workload)
        grow_invoices(world, customer)
        add_idle_spell(workload, MARKUP)
        add_deployment(cluster.name, MARKUP)
        add_loan(workload, cluster, MARKUP)
        add_power(world.staff, cluster, MARKUP)
        ended = {"phase": "failed", "ended_at": now, "reason": MARKUP, "why": MARKUP, "asked_by": MARKUP}
        source = workload.attempts.get()
        Move.objects.create(workload=workload, source=source, to=cluster, method="handoff", **ended)
    return customer


def grow_invoices(world, customer):
    staff, tenant = world.staff, customer.tenant
    set_buyer(staff, tenant, name=MARKUP)
    add_adjustment(staff, tenant, MARKUP, Decimal(5))
    set_prepayment(staff, tenant, MARKUP, Decimal(5))
    set_grant(staff, customer.project, MARKUP, Decimal(500), ends=FAR_OFF)
    set_cap(staff, customer.project, Decimal(5))
    close_month(staff, JANUARY, tenant)


def grow_inference(world, customer, cluster, workload):
    audience = {"tenants": [customer.tenant], "description": MARKUP}
    model = create_model(world.staff, customer.slug, source="org/small", config=SMOLLM2, **audience)
    Endpoint.objects.update(state="failing", reason=MARKUP, failure=MARKUP)
    add_replica(model, workload, reason=MARKUP)
    CachedWeights.objects.create(cluster=cluster, user=customer.member.user, name=MARKUP, size=10**9)
    book_call(create_key(customer.member, customer.project, name=MARKUP)[0], model)
    set_budget(world.staff, customer.project, "day", 100)
    override_budget(world.staff, customer.project, "day", 200, MARKUP)


def grow_self_service(world, customer, cluster, volume, workload):
    staff, tenant, member = world.staff, customer.tenant, customer.member
    provider = create_provider(staff, tenant, "campus", name=MARKUP, issuer=NOBODY_LISTENS, client_id=MARKUP)
    Identity.objects.create(provider=provider, subject=MARKUP, user=member.user, problem=MARKUP)
    set_storage_quota(staff, customer.project, volume, 5)
    add_ssh_key(member, public_key(), MARKUP)
    create_login_credential(staff, cluster)
    NotebookProfile.objects.create(name=customer.slug, title=MARKUP)
    Notebook.objects.create(workload=workload, tenant=tenant, user=member.user, title=MARKUP, idle_minutes=60)
    ask(customer.admin, BudgetAsk(per="day", units=500), customer.project, MARKUP)
    create_rule(staff, "renewal", tenant, name=f"{MARKUP} {tenant.slug}", total=1)
    ping_webhook(staff, create_webhook(staff, tenant, f"https://hooks.invalid/{MARKUP}")[0])


@pytest.fixture
def staff(world):
    return visitor("localhost", world.staff.user)


def panel(staff, title):
    return next(each["rows"] for each in staff.get("/admin/").context["panels"] if each["title"] == title)


def pages_of(model):
    """Its list, a search, its add page, one row's page, and each operation's question."""
    model_admin = admin.site.get_model_admin(model)
    with scopes_disabled():
        row = (
            model(pk=WITHOUT_A_ROW[model]) if model in WITHOUT_A_ROW else model._default_manager.latest("pk")
        )
    yield from (list_url(model), list_url(model, q="t0 1"), page_url(row))
    if model_admin.has_add_permission(None):
        yield f"{list_url(model)}add/"
    for name in model_admin.actions_detail:
        yield f"{list_url(model)}{row.pk}/{name}/"


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model._meta.model_name)
def test_pages_open_with_text_escaped_and_nothing_loaded_from_outside(world, staff, model):
    grow(world, 0)
    for url in pages_of(model):
        response = staff.get(url)
        assert response.status_code == 200, url
        assert MARKUP not in response.text, url
        assert not re.search(r'<(script|link|img)[^>]+(src|href)="(https?:)?//', response.text), url


def test_members_are_sent_to_sign_in_from_every_page(world, client):
    client.force_login(grow(world, 0).owner.user)
    for url in (*OWN_PAGES, *(url for model in MODELS for url in pages_of(model))):
        for send in (client.get, client.post):
            assert send(url, HTTP_HOST="localhost").url.startswith("/admin/login/"), url


def test_lists_keep_their_query_count_at_ten_times_the_rows(world, staff):
    def counts():
        found = {}
        for url in [*OWN_PAGES, *map(list_url, MODELS)]:
            with CaptureQueriesContext(connection) as queries:
                assert staff.get(url).status_code == 200
            found[url] = len(queries)
        return found

    grow(world, 0)
    counts()  # Django remembers content types
    few = counts()
    for number in range(1, 10):
        grow(world, number)
    assert counts() == few


def test_tables_that_only_grow_are_never_counted(world, staff):
    grow(world, 0)
    names = ["tenants.AuditEntry", "tenants.UsageRow", "tenants.ChangeRequest", "scheduling.Workload"]
    for name in [*names, "inference.Call", "inference.Key", "inference.Replica", "scheduling.Move"]:
        with CaptureQueriesContext(connection) as queries:
            assert staff.get(list_url(apps.get_model(name))).status_code == 200
        assert not [query for query in queries if re.search(r"COUNT\(|DISTINCT", query["sql"])], name


def test_nothing_can_be_deleted_and_records_cannot_be_edited(world, staff):
    grow(world, 0)
    records = {"auditentry", "usagerow", "changerequest", "workload", "node", "token"}
    records |= {"reservation", "maintenance", "call", "key", "replica", "cachedweights", "budgetoverride"}
    records |= {"approval", "delivery", "notebook", "sshkey", "invoice", "adjustment", "move"}
    for model in MODELS:
        page = next(url for url in pages_of(model) if url.endswith("/change/"))
        assert staff.post(page.replace("/change/", "/delete/"), {"post": "yes"}).status_code == 403, page
        if model._meta.model_name in records:
            assert staff.post(page).status_code == 403, page


def test_the_sidebar_has_every_model_and_all_are_moorages_own(staff):
    page = staff.get("/admin/").text
    assert [model for model in MODELS if f'href="{list_url(model)}"' not in page] == []
    assert {model._meta.app_label for model in MODELS} <= {
        "tenants",
        "federation",
        "scheduling",
        "inference",
        "billing",
    }


def test_every_link_on_a_tenants_and_a_clusters_page_opens(world, staff):
    tenant = grow(world, 0).tenant
    for row in (tenant, Cluster.objects.get(name="c0")):
        links = set(re.findall(r'href="(/admin/[^"]*\?[^"]*)"', staff.get(page_url(row)).text))
        assert len(links) >= 2
        assert {staff.get(url.replace("&amp;", "&")).status_code for url in links} == {200}


def test_hashes_are_neither_shown_nor_filtered_on(world, staff):
    user = grow(world, 0).member.user
    user.set_password("a long enough password")
    user.save()
    with scopes_disabled():
        token, key = Token.objects.get(), Key.objects.get()
    for row, field in ((user, "password"), (token, "digest"), (key, "digest")):
        assert getattr(row, field)[-20:] not in staff.get(page_url(row)).text
    assert staff.get(list_url(User, password__startswith="md5")).status_code == 400
    assert staff.get(list_url(Token, digest__startswith="a")).status_code == 400


def test_the_overview_sets_what_is_sold_against_what_can_be(world, staff):
    world.customer("aurora", reserved={"h100": 20, "a100": 2})
    Node.objects.filter(name="campus-h100-1").update(shared=True)
    rows = panel(staff, "GPUs reserved now")
    assert [row[:4] for row in rows] == [
        ["a100", "2", "8", "6"],
        ["h100", "20", "16", "Oversold by 4"],
        ["l40s", "0", "8", "8"],
    ]


def test_the_overview_lists_waiting_requests_and_recent_failures(world, staff):
    cluster = add_cluster("gated", {}, policy_approval="manual")
    request_policy(world.staff, "Needs a person", [cluster])
    with scopes_disabled():
        for result, days in (("Failed today", 0), ("Failed long ago", 30)):
            (request,) = request_policy(world.staff, "Any", Cluster.objects.filter(name="hq"))
            ChangeRequest.objects.filter(pk=request.pk).update(
                state="failed", result=result, finished_at=timezone.now() - timedelta(days=days)
            )
    page = staff.get("/admin/").text
    assert "Needs a person" in page
    assert "Failed today" in page
    assert "Failed long ago" not in page


def test_the_overview_counts_a_stand_in_once_and_says_what_has_none(world, staff, unscoped):
    world.customer("aurora", reserved={"h100": 12, "l40s": 2}).submit(gpus=8, tier="guaranteed")
    assert panel(staff, "Needs attention") == []
    lose("hq")
    assert [row[:2] for row in panel(staff, "GPUs reserved now")][1] == ["h100", "12"]
    assert [row[1] for row in panel(staff, "Needs attention")] == [
        "It has failed over. Work that may not run twice waits for it to come back.",
        "Its commitment on hq has no stand-in for 4 h100.",
    ]


def test_the_overview_names_full_quotas_and_bookings_that_are_long_unconfirmed(world, staff, unscoped):
    aurora, now = world.customer("aurora"), timezone.now()
    for holder, used in ((aurora.project, 4), (aurora.tenant, 3)):
        Quota.objects.filter(pk=set_quota(world.staff, holder, 4)[0].pk).update(used=used)
    spent, _ = set_quota(world.staff, aurora.project, 1, per="day")
    Quota.objects.filter(pk=spent.pk).update(used=9, counted_at=now - timedelta(days=2))
    for node, minutes, confirmed in (("h100-1", 10, False), ("h100-2", 10, True), ("a100-1", 1, False)):
        hq, ends = Cluster.objects.get(name="hq"), now + timedelta(hours=1)
        row = book_maintenance(world.staff, hq, ends=ends, reason="Firmware", nodes=f"hq-{node}")
        filed = now - timedelta(minutes=minutes)
        Maintenance.objects.filter(pk=row.pk).update(created_at=filed, in_slurm=confirmed)
    assert [row[1] for row in panel(staff, "Needs attention")] == [
        "hq hasn't confirmed it, so its nodes may not be set aside.",
        "It is at 100%: 4 of 4 GPUs at once.",
    ]
