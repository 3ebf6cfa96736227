"""The portal's pages, the admin's and the command."""

import json
import re

import pytest
from click.testing import CliRunner
from django.db import connection
from django.test.utils import CaptureQueriesContext

from federation.actions.volumes import create_volume
from portal.approvals import actions
from portal.cli.main import main
from scheduling.actions.quotas import set_quota
from scheduling.models import Quota
from tenants.actions.projects import create_project, set_expiry
from tenants.models import Project
from tenants.models.approvals import Approval, ApprovalRule
from tests.support.approvals import Desk, in_days, newcomer
from tests.support.pages import body, signed_in, visitor, words

pytestmark = pytest.mark.usefixtures("unscoped")
ADMIN = "/admin/tenants/approval/"


def seen_in(response):
    return {"seen": re.search(r'name="seen" value="(\w+)"', body(response))[1]}


def test_a_guest_asks_in_the_portal_and_an_owner_approves_with_one_click(world):
    acme = world.customer("acme")
    guest, owner = signed_in(newcomer(world, acme)), signed_in(acme.owner)
    assert "Ask for a project" in words(guest.get("/requests/"))
    assert "First, a project" in words(guest.get("/requests/new/quota/"))
    assert guest.get("/requests/new/wish/").status_code == 404
    refused = guest.post("/requests/new/project/", {"name": "Main", "reason": "Kept as typed"})
    assert refused.status_code == 400
    assert "already a project" in words(refused)
    assert "Kept as typed" in words(refused)
    form = {"name": "<b>Cells</b>", "slug": "cells", "reason": "Imaging", "expires_at": "2080-06-30"}
    page = guest.post("/requests/new/project/", form).url
    assert "Withdraw" in words(guest.get(page))

    inbox = owner.get("/requests/")
    assert "<b>" not in body(inbox)
    assert "Its admin guest@acme.example Expires 30 Jun 2080, 23:59 UTC" in words(inbox)
    assert guest.post(f"{page}approve/", seen_in(inbox)).status_code == 403
    for _ in range(2):
        assert "Approved: New project" in words(owner.post(f"{page}approve/", seen_in(inbox), follow=True))
    assert "Open the project" in words(guest.get(page))
    assert "Ask for a renewal" in words(guest.get("/projects/cells/"))

    assert guest.post("/projects/cells/term/").status_code == 403
    renewal = {"project": "cells", "reason": "More", "expires_at": "2081-01-01"}
    page = guest.post("/requests/new/renewal/", renewal).url
    owner.post(f"{page}reject/", {"note": "Ask nearer the time"})
    assert "Ask nearer the time" in words(guest.get(page))
    assert "It never expires" in words(owner.post("/projects/cells/term/", follow=True))


def test_every_kind_has_a_form_and_no_inbox_makes_more_queries_for_more_rows(world, monkeypatch):
    monkeypatch.setattr(actions, "MOST_WAITING", 99)
    acme = world.customer("acme")
    create_volume(world.staff, "data", kind="nfs", path="/data", public=True)
    asker = signed_in(newcomer(world, acme, "deputy", "owner"))
    owner, staff = signed_in(acme.owner), visitor("localhost", world.staff.user)
    api = world.api(world.staff)

    def ask_for_everything(slug):
        project = create_project(world.staff, acme.tenant, slug, slug)
        set_expiry(world.staff, project, in_days(50))
        set_quota(world.staff, project, 16)
        for kind, fields in {
            "project": {"name": f"new {slug}"},
            "quota": {"amount": 32},
            "budget": {"per": "week", "units": 9},
            "reservation": {"gpus": 8, "gpu_model": "h100", "ends": f"{in_days(2):%Y-%m-%dT%H:%M}"},
            "model": {"model": slug},
            "storage": {"volume": "data", "gigabytes": 5},
            "renewal": {"expires_at": "2080-01-01"},
        }.items():
            url = f"/requests/new/{kind}/?project={slug}"
            if slug == "one":
                assert kind == "project" or 'value="one" selected' in body(asker.get(url))
            sent = asker.post(url, {"project": slug, "reason": "Work"} | fields)
            assert sent.status_code == 302, words(sent)

    def queries():
        counts = []
        for client, path in ((owner, "/requests/"), (staff, ADMIN), (api, "/api/v1/approvals/")):
            with CaptureQueriesContext(connection) as made:
                assert client.get(path).status_code == 200
            counts.append(len(made))
        return counts

    ask_for_everything("one")
    queries()  # what is read only once
    few = queries()
    ask_for_everything("two")
    assert queries() == few
    assert Approval.objects.count() == 14


def test_staff_approve_from_the_admins_list_and_keep_rules_and_terms_there(world):
    acme = world.customer("acme")
    staff, member = visitor("localhost", world.staff.user), Desk(world, acme.member)
    set_quota(world.staff, acme.project, 4)
    approve = f"{ADMIN}{member.ask('quota', gpus=8)['id']}/approve/"
    stale = staff.get(ADMIN)
    assert "GPUs at once: 4 → 8" in words(stale)
    assert f'formaction="{approve}"' in body(stale)
    set_quota(world.staff, acme.project, 5)
    assert "has changed" in words(staff.post(approve, seen_in(stale)))
    assert "is approved" in words(staff.post(approve, seen_in(staff.get(ADMIN)), follow=True))
    assert Quota.objects.get().amount == 8

    until = f"{ADMIN}{member.ask('project', name='Cells')['id']}/approve_until/"
    staff.post(until, seen_in(staff.get(until)) | {"expires_at": "2080-01-01"})
    cells = Project.objects.get(slug="cells")
    assert cells.expires_at.year == 2080
    edit = {"name": "Cells", "expires_at_0": "2081-01-01", "expires_at_1": "00:00"}
    assert staff.post(f"/admin/tenants/project/{cells.pk}/change/", edit).status_code == 302
    assert Project.objects.get(slug="cells").expires_at.year == 2081

    rules, rule = "/admin/tenants/approvalrule/", {"name": "Grace", "kind": "renewal", "total": 30}
    assert "name the tenant" in words(staff.post(f"{rules}add/", rule))
    staff.post(f"{rules}add/", rule | {"tenant": acme.tenant.pk})
    page = f"{rules}{ApprovalRule.objects.get().pk}/"
    staff.post(f"{page}change/", rule | {"most": 7})
    assert ApprovalRule.objects.get().most == 7
    staff.post(f"{page}remove/")
    assert not ApprovalRule.objects.exists()


def test_the_command_asks_and_decides(committed, world, live_server):
    acme = world.customer("acme")

    def run(actor, line, **options):
        runner = CliRunner(env={"MOORAGE_URL": live_server.url, "MOORAGE_TOKEN": world.token(actor)})
        done = runner.invoke(main, ["approval", *line.split()], catch_exceptions=False, **options)
        return json.loads(done.stdout) if "--json" in line and not done.exit_code else done.output

    number = run(acme.member, "ask quota --project main --gpus 8 --reason Paper --json")["id"]
    assert "8 GPUs at once for main" in run(world.staff, "list --inbox")
    assert "GPUs at once: No limit -> 8" in run(world.staff, f"approve {number}", input="n\n")
    assert "no longer the same" in run(world.staff, f"approve {number} --seen old")
    assert run(world.staff, f"approve {number} --yes --json")["state"] == "approved"
    rule = run(world.staff, "rule add Small --kind quota --total 4 --json")
    assert "rule: Small" in run(acme.member, "ask quota --project main --gpus 10 --reason Paper")
    assert run(world.staff, f"rule remove {rule['id']} --json") == rule
    number = run(acme.member, "ask project Cells --until 2080-01-01 --reason Paper --json")["id"]
    assert run(acme.owner, f"reject {number} --note No --json")["state"] == "rejected"
    assert "already been rejected" in run(acme.member, f"withdraw {number}")
