"""The dashboard, projects, usage, the contract, settings and tokens; and what holds for every page."""

import csv
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_scopes import scopes_disabled

from federation.models import Cluster, Node
from portal.pages.charts import daily_chart
from portal.pages.periods import Period
from scheduling.actions.contracts import sign_contract
from scheduling.models import Attempt, ClusterPolicy
from tenants.actions.contracts import Rate
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.actions.tenants import suspend_tenant, update_tenant
from tenants.actions.tokens import actor_for_token, create_token
from tenants.models import UsageRow
from tests.support.pages import body, finish, record_usage, signed_in, start, words
from tests.support.world import add_cluster, terms

PAGES = [
    "/",
    "/workloads/",
    "/workloads/new/",
    "/projects/",
    "/reservations/",
    "/quotas/",
    "/usage/",
    "/tokens/",
]
OWNERS_PAGES = [*PAGES, "/projects/main/", "/contract/", "/settings/"]
MARCH = "first=2024-03-01&last=2024-03-31"


@pytest.fixture
def acme(world):
    prices = (Rate("h100", "guaranteed", Decimal("2.1")), Rate("default", "flexible", Decimal("0.0125")))
    return world.customer("acme", reserved={"h100": 8}, prices=prices)


@pytest.fixture
def private(acme):
    """A project of the same tenant, in which only `acme.admin` works."""
    with acme.owner.scope():
        project = create_project(acme.owner, acme.tenant, "private", "Private")
        set_role(acme.owner, project, acme.admin.user.email, "member")
    return project


def at(month, day, hour=0):
    return datetime(2024, month, day, hour, tzinfo=UTC)


def test_each_role_is_offered_and_let_into_only_its_own_pages(acme):
    extra = {"owner": {"/contract/", "/settings/"}, "billing": {"/contract/"}}
    for role in ("owner", "billing", "admin", "member", "viewer"):
        client = signed_in(getattr(acme, role))
        assert {client.get(url).status_code for url in PAGES} == {200}
        for url in ("/contract/", "/settings/"):
            allowed = url in extra.get(role, ())
            assert client.get(url).status_code == (200 if allowed else 403), (role, url)
            assert (f'href="{url}"' in body(client.get("/tokens/"))) == allowed, (role, url)


def test_the_dashboard_sets_use_against_the_commitment(acme, world):
    start(acme.submit(tier="guaranteed", gpus=3), "hq-h100-1", [0, 1, 2])
    start(acme.submit(tier="flexible", gpus=2), "hq-h100-1", [3, 4])
    start(acme.submit(tier="reclaimable"), "hq-a100-1", [0])
    acme.submit(tier="guaranteed")
    start(world.customer("other").submit(), "hq-a100-1", [1])
    record_usage(acme.project, 5400)
    page = words(signed_in(acme.viewer).get("/"))
    for text in ("Guaranteed H100 3 of 8", "Flexible 2 of 8", "Reclaimable 1 GPU in", "1.50 GPU-hours"):
        assert text in page
    assert "3 running, 1 queued" in page


def test_the_map_links_the_viewers_workloads_and_calls_the_rest_busy(acme, private):
    ours = start(acme.submit(tier="guaranteed"), "hq-h100-1", [5])
    hidden = start(acme.submit(acme.admin, private, name="hidden-run"), "hq-h100-1", [0, 1])
    Node.objects.filter(name="hq-h100-2").update(state="draining", reason="a private ticket")
    Cluster.objects.filter(name="campus").update(state="lost")
    response = signed_in(acme.member).get("/")
    html = body(response)
    assert re.findall(r'id="gpu-\d+-(\d)" class="(\w+)" href="(.*?)"', html) == [
        ("5", "guaranteed", f"/workloads/{ours}/")
    ]
    assert html.count('<i class="busy"') == 2
    assert not [text for text in (hidden.pk, "hidden-run", "a private ticket") if text in html]
    for text in ("hq Online 13 of 24 GPUs idle", "hq-h100-2 Draining", "campus Lost"):
        assert text in words(response)


def test_a_tenant_that_cannot_start_work_is_told_why(acme, world):
    assert "no new work" not in words(signed_in(acme.member).get("/"))
    with scopes_disabled():
        suspend_tenant(world.staff, acme.tenant, "unpaid")
    assert "is suspended" in words(signed_in(acme.member).get("/"))
    assert "no contract in force" in words(signed_in(world.customer("new", contract=False).member).get("/"))


def test_only_an_owner_creates_a_project(acme):
    new = {"slug": "vision", "name": "Vision"}
    assert signed_in(acme.admin).post("/projects/", new).status_code == 403
    owner = signed_in(acme.owner)
    assert "inner hyphens" in words(owner.post("/projects/", new | {"slug": "Not_this"}))
    assert "mg_acme_vision" in words(owner.post("/projects/", new, follow=True))
    assert owner.post("/projects/", new).status_code == 409


def test_a_projects_admin_manages_it_and_a_member_does_not(acme):
    admin, member, url = signed_in(acme.admin), signed_in(acme.member), "/projects/main/members/"
    person = {"email": "new@acme.example", "role": "viewer"}
    assert member.post(url, person).status_code == 403
    assert member.post("/projects/main/", {"name": "Taken"}).status_code == 403
    assert "can't be done" in words(admin.post(url, person | {"role": "owner"}))
    admin.post(url, person)
    admin.post(url, person | {"role": "member"})
    admin.post("/projects/main/", {"name": "Renamed"})
    assert re.search("Renamed .* new@acme.example Member", words(member.get("/projects/main/")))
    admin.post(url, person | {"remove": "1"})
    assert "new@acme.example" not in words(member.get("/projects/main/"))


def test_a_project_shows_its_sbatch_flags_and_who_is_waiting(acme):
    waiting = {acme.member.user.email: "Waiting for a Unix name.", "else@other.example": "Not ours."}
    ClusterPolicy.objects.update_or_create(cluster=Cluster.objects.first(), defaults={"waiting": waiting})
    page = words(signed_in(acme.viewer).get("/projects/main/"))
    assert "member@acme.example Waiting for a Unix name." in page
    assert "Not ours" not in page
    assert re.findall(r"--account=mg_acme_main --partition=(\S+) --qos=(mg_hq\S+)", page) == [
        ("mg_h100", "mg_hq_acme_guaranteed_h100"),
        ("mg_all", "mg_hq_acme_flexible"),
        ("mg_all", "mg_hq_reclaimable"),
    ]


def test_owners_hand_over_but_the_last_cannot_leave(acme):
    owner, url = signed_in(acme.owner), "/settings/members/"
    step_down = {"email": acme.owner.user.email, "role": "billing"}
    assert "no owner left" in words(owner.post(url, step_down))
    assert signed_in(acme.billing).post(url, step_down).status_code == 403
    owner.post(url, {"email": acme.billing.user.email, "role": "owner"})
    assert owner.post(url, step_down).url == "/"
    assert owner.get("/settings/").status_code == 403


def test_usage_is_cut_to_the_period_and_to_what_the_viewer_may_see(acme, private):
    record_usage(acme.project, 7200, at(3, 31, 23), at(4, 1, 1), workload="w1")
    record_usage(private, 3 * 3600, at(3, 5), at(3, 5, 3), workload="w2", tier="guaranteed", gpu_model="a100")
    record_usage(private, 1800, at(3, 6), at(3, 6, 1), workload="w3", meter="cpu_seconds", gpu_model="")
    everything = signed_in(acme.billing).get(f"/usage/?{MARCH}")
    for text in ("GPU-hours 4.00 CPU-hours 0.50", "private 3.00 main 1.00", "Guaranteed 3.00", "H100 1.00"):
        assert text in words(everything)
    assert re.findall(r"\bw\d\b", words(everything)) == ["w1", "w3", "w2"]
    assert "/workloads/w1/" not in body(everything)

    member = signed_in(acme.member)
    assert "private" not in words(member.get(f"/usage/?{MARCH}"))
    as_csv, as_json = (member.get(f"/usage/export/?{MARCH}&format={kind}") for kind in ("csv", "json"))
    assert [row["quantity"] for row in csv.DictReader(body(as_csv).splitlines())] == ["3600"]
    assert [row["quantity"] for row in json.loads(body(as_json))] == [3600]
    assert as_json["Content-Disposition"] == 'attachment; filename="usage-acme-2024-03-01-2024-03-31.json"'


@pytest.mark.parametrize("query", ["first=soon", "first=2024-03-02&last=2024-03-01", "last=9999-12-31"])
def test_a_period_that_makes_no_sense_is_refused(acme, query):
    client = signed_in(acme.member)
    assert "This month is shown instead" in words(client.get(f"/usage/?{query}"))
    assert client.get(f"/usage/export/?{query}&format=csv").status_code == 400


def test_the_chart_shares_a_row_between_the_days_that_it_covers(acme, unscoped):
    record_usage(acme.project, 48, at(2, 29, 12), at(3, 2, 12))
    record_usage(acme.project, 5, at(3, 2, 1), at(3, 2, 2), tier="guaranteed")
    record_usage(acme.project, 99, at(3, 3), at(3, 3, 1), meter="cpu_seconds")
    chart = daily_chart(UsageRow.objects.all(), Period(date(2024, 3, 1), date(2024, 3, 3)))
    assert [column.seconds for column in chart.columns] == [24, 17, 0]


def test_the_contract_shows_its_terms_and_exact_prices(acme):
    page = words(signed_in(acme.billing).get("/contract/"))
    for text in ("C-1 In force", "Reserved H100 8 GPUs on hq", "Burst ceiling 8", "H100 2.10", "0.0125"):
        assert text in page


def test_a_token_is_shown_once_and_only_its_holder_revokes_it(acme):
    client = signed_in(acme.viewer)
    assert "from 1 to 730" in words(client.post("/tokens/", {"days": 0}))
    made = client.post("/tokens/", {"name": "laptop", "days": 30})
    secret = re.search(r'id="secret">(.*?)<', body(made))[1]
    assert "no-store" in made["Cache-Control"]
    assert actor_for_token(secret) == acme.viewer
    listed = body(client.get("/tokens/"))
    assert secret not in listed
    revoke = re.search(r"/tokens/\d+/revoke/", listed)[0]
    assert signed_in(acme.owner).post(revoke).status_code == 404
    assert "Revoked" in words(client.post(revoke, follow=True))
    assert actor_for_token(secret) is None


def test_users_text_stays_text(acme):
    markup = "\"'><b onx=1>"
    owner = acme.owner
    with owner.scope():
        update_tenant(owner, acme.tenant, name=markup)
        project = create_project(owner, acme.tenant, "odd", markup, markup)
        set_role(owner, project, owner.user.email, "admin")
        create_token(owner, owner.user, acme.tenant, name=markup)
    workload = start(acme.submit(owner, project, name=markup, command=markup), "hq-h100-1", [0])
    record_usage(project, 1, user=markup)
    client = signed_in(owner)
    pages = [
        client.get(url, {"q": markup}) for url in (*OWNERS_PAGES, "/projects/odd/", f"/workloads/{workload}/")
    ]
    typed = {"source": "command", "command": markup, "project": "odd", "time": markup}
    for response in (*pages, client.post("/workloads/new/", typed), client.post("/workloads/check/", typed)):
        html = body(response)
        assert "&lt;b onx=1&gt;" in html
        assert "<b onx" not in html
        assert not re.search(r"<script(?![^>]* src=)|<[^>]* on[a-z]{4,}=|(src|href)=\"(https?:)?//", html)


def test_no_page_asks_more_of_the_database_with_ten_times_the_rows(acme, world, unscoped):
    staff, owner = world.staff, acme.owner
    set_role(staff, acme.project, owner.user.email, "admin")
    retried = acme.submit()

    def grow(numbers):
        for n in numbers:
            cluster = add_cluster(f"c{n}", {f"m{n}": 1})
            ClusterPolicy.objects.create(cluster=cluster, waiting={f"p{n}@acme.example": "Waiting."})
            rates = (Rate(f"m{n}", "flexible", Decimal(1)),)
            sign_contract(staff, acme.tenant, terms(f"R-{n}", reserved={f"m{n}": 1}, prices=rates))
            project = create_project(staff, acme.tenant, f"p{n}", f"P{n}")
            set_role(staff, project, owner.user.email, "member")
            set_role(staff, acme.project, f"p{n}@acme.example", "member")
            set_role(staff, acme.tenant, f"p{n}@acme.example", "billing")
            create_token(staff, owner.user, acme.tenant)
            running = start(acme.submit(owner, project, tier="reclaimable"), f"c{n}-m{n}-1", [0])
            finish(acme.submit(owner, project, tier="reclaimable"))
            record_usage(project, 60, workload=running.pk, gpu_model=f"m{n}")
            Attempt.objects.create(workload=retried, number=n + 2, cluster=cluster, ended_at=at(1, 1))

    def counts():
        found = {}
        for url in (*OWNERS_PAGES, f"/workloads/{retried}/"):
            with CaptureQueriesContext(connection) as queries:
                assert client.get(url).status_code == 200
            found[url] = len(queries)
        return found

    client = signed_in(owner)
    grow([0])
    counts()  # fills Django's cache of content types
    few = counts()
    grow(range(1, 10))
    assert counts() == few
