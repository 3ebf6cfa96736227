"""Invoices, caps and prices through the command, the portal, the admin, the API and the site file."""

import json
import re
from decimal import Decimal

import pytest
from click.testing import CliRunner

from billing.actions.closing import close_month
from billing.models import Buyer, Invoice, SpendingCap
from portal.cli.main import main
from portal.sitefile.applying import apply_site
from tenants.actions.contracts import OtherRate, Rate, terms_of
from tenants.admin.cells import page_url
from tenants.errors import Refused
from tenants.models import Contract
from tests.support.money import FEBRUARY, JANUARY, PRICES, at, invoice_for, used
from tests.support.pages import body, signed_in, visitor, words

SITE = """
tenants:
  - slug: acme
    billing: {name: Acme AG, tax_percent: 8.1, payment_days: 10}
    contracts:
      - reference: C-9
        starts: 2024-01-01
        ends: 2090-01-01
        currency: chf
        purchase_order: 0042
        prices: {H100: {flexible: "3"}}
        other_prices: {cpu: "0.03", output_tokens: {Org/Big: "4"}, reservation: {H100: 2}, fee: {Care: 500}}
        price_changes:
          - {effective: 2024-02-15, prices: {h100: {flexible: "2.5"}}}
          - {effective: 2080-01-01, prices: {h100: {flexible: "9"}}, other_prices: {cpu: "0.07"}}
"""


def test_issuing_a_month_names_the_drafts_that_it_left(command_of, world, live_server):
    used(world.customer("acme", **PRICES), at(1, 10), 10)
    (draft,) = command_of(world.staff)("invoice close 2024-01 --json")["drafts"]
    runner = CliRunner(env={"MOORAGE_URL": live_server.url, "MOORAGE_TOKEN": world.token(world.staff)})
    done = runner.invoke(main, ["invoice", "issue", "--month", "2024-01", "--json"])
    assert (done.exit_code, json.loads(done.stdout)) == (0, [])
    assert f"acme: Draft {draft['id']} was not issued" in done.stderr


def test_staff_close_review_issue_and_credit_with_the_command(command_of, world, tmp_path):
    acme = world.customer("acme", **PRICES)
    used(acme, at(1, 10), 10, slurm_job_id=7)
    staff, billing, member = map(command_of, (world.staff, acme.billing, acme.member))
    assert "Write it like 2026-03" in staff("invoice close January", fails=True)
    staff("invoice adjust --tenant acme --amount -5 --description Goodwill")
    staff("spending prepay 5 --tenant acme --reference P-1 --starts 2024-01-01")
    (draft,) = staff("invoice close 2024-01 --json")["drafts"]
    assert (draft["total"], billing("invoice list --json")) == ("20.00", [])
    staff("invoice review --month 2024-01")
    (issued,) = staff("invoice issue --month 2024-01 --json")

    shown = billing("invoice show --json", issued["number"])
    assert ([line["amount"] for line in shown["lines"]], shown["warnings"]) == (
        ["30.00", "-5.00", "-5.00"],
        [],
    )
    (run,) = billing("invoice trace --json", shown["lines"][0]["id"])
    assert (run["slurm_job_id"], run["metered"]) == (7, "36000")
    billing("invoice pdf", issued["id"], "-o", tmp_path / "i.pdf")
    assert (tmp_path / "i.pdf").read_bytes().startswith(b"%PDF")
    assert "Only staff" in billing("invoice credit --reason x", issued["id"], fails=True)
    assert "no invoice" in member("invoice show", issued["number"], fails=True)
    note = staff("invoice credit --json --reason Outage --amount 2.5", issued["number"])
    assert (note["total"], note["credit_note"], note["corrects"]) == ("-2.50", True, issued["id"])
    staff("invoice discard", note["id"])

    cap = billing("spending cap 100 --project main --json")
    assert (cap["project"], cap["used"], cap["by_staff"]) == ("main", "0.00", False)
    staff("spending grant 50 --tenant acme --reference G-1 --ends 2090-01-01")
    assert [len(member(f"spending list {kind} --json")) for kind in ("grants", "caps", "prepayments")] == [
        1,
        0,
        0,
    ]
    assert "Only an owner" in member("spending show", fails=True)
    assert [row["currency"] for row in billing("spending show --json")] == ["EUR"]
    billing("spending remove caps", cap["id"])
    assert staff("spending list caps --json") == []


def test_a_billing_contact_reads_an_invoice_down_to_its_jobs_and_sets_a_cap(world, unscoped):
    acme = world.customer("acme", reserved={"h100": 1}, **PRICES)
    used(acme, at(1, 10), 10, slurm_job_id=12345, user="=1+1")
    invoice = invoice_for(world, acme, JANUARY)
    (draft,) = close_month(world.staff, FEBRUARY).drafts
    line, billing, member = invoice.lines.last(), signed_in(acme.billing), signed_in(acme.member)
    assert all(
        part in words(billing.get("/billing/"))
        for part in ("Forecast", "1 reserved GPU: h100", invoice.number)
    )
    assert "Total 1,518.00 EUR" in words(billing.get(f"/billing/invoices/{invoice.pk}/"))
    assert "Job 12345 on hq" in words(billing.get(f"/billing/lines/{line.pk}/"))
    assert "'=1+1" in body(billing.get(f"/billing/lines/{line.pk}/export/"))
    assert billing.get(f"/billing/invoices/{draft.pk}/pdf/").status_code == 404
    refused = [
        member.get(url).status_code
        for url in ("/billing/", f"/billing/invoices/{invoice.pk}/", f"/billing/lines/{line.pk}/")
    ]
    assert refused == [403, 404, 404]

    cap = {"project": "", "currency": "EUR", "warn_percent": 80}
    assert "2 decimal places" in words(billing.post("/billing/caps/", cap | {"amount": "1.234"}))
    assert "Used up" in words(billing.post("/billing/caps/", cap | {"amount": "0"}, follow=True))
    assert "used up its monthly spending cap" in words(member.get("/"))
    billing.post(f"/billing/caps/{SpendingCap.objects.get().pk}/remove/")
    billing.post("/billing/details/", {"name": "Acme AG"})
    assert (SpendingCap.objects.count(), Buyer.objects.get().name) == (0, "Acme AG")
    assert world.api(acme.billing).patch("/api/v1/billing-details/", {"tax_percent": 5}).status_code == 403


def test_staff_close_a_month_in_the_admin_and_give_credit(world, unscoped):
    acme, staff = world.customer("acme", **PRICES), visitor("localhost", world.staff.user)
    job = used(acme, at(1, 10), 10)
    given = {
        "tenant": acme.tenant.pk,
        "reference": "R",
        "starts": "2024-01-01",
        "ends": "2090-01-01",
        "warn_percent": 80,
    }
    given |= {
        "amount": "10",
        "gpu_hours": "99",
        "description": "Set-up",
        "tax_percent": "10",
        "payment_days": 5,
    }
    for model in ("prepayment", "grant", "spendingcap", "adjustment", "buyer"):
        assert staff.post(f"/admin/billing/{model}/add/", given).status_code == 302, model
    assert "already has one" in staff.post("/admin/billing/grant/add/", given).text
    assert staff.post("/admin/billing/seller/", {"name": "Harbour Compute"}).status_code == 302
    assert "isn't over" in words(staff.post("/admin/billing/invoice/close/", {"month": "2089-01"}))
    assert "33.00 EUR" in staff.post("/admin/billing/invoice/close/", {"month": "2024-01"}, follow=True).text

    invoice = Invoice.objects.get()
    (link,) = re.findall(r'href="([^"]*/lines/\d+/)"', staff.get(page_url(invoice)).text)
    assert job.source in staff.get(link).text
    for action in ("review_all", "issue_all"):
        staff.post("/admin/billing/invoice/", {"action": action, "_selected_action": invoice.pk})
    invoice.refresh_from_db()
    assert (invoice.issued, invoice.seller["name"]) == (True, "Harbour Compute")
    assert (
        "-33.00 EUR"
        in staff.post(f"/admin/billing/invoice/{invoice.pk}/credit/", {"reason": "Outage"}, follow=True).text
    )


def test_a_site_file_gives_prices_their_dates_and_an_older_program_leaves_them_be(world, unscoped):
    acme = world.customer("acme", contract=False)
    apply_site(world.staff, SITE.encode())
    assert apply_site(world.staff, SITE.encode()).changes == []
    terms = terms_of(contract := Contract.objects.get())
    assert Rate("h100", "flexible", Decimal("2.5"), at(2, 15)) in terms.prices
    assert {OtherRate("reservation", "h100", 2), OtherRate("output_tokens", "Org/Big", 4)} < set(
        terms.other_prices
    )
    used(acme, at(2, 14), 48)
    invoice = invoice_for(world, acme, FEBRUARY)
    assert (invoice.subtotal, invoice.tax, invoice.purchase_order) == (
        72 + 60 + 500,
        Decimal("51.19"),
        "0042",
    )
    page = words(signed_in(acme.billing).get("/contract/"))
    assert all(
        part in page for part in ("H100 \N{EN DASH} 2.50", "9.00 CHF from 1 Jan 2080", "Care 500.00 CHF")
    )

    old = {"reference": "C-9", "starts": "2024-01-01", "ends": "2090-01-01", "currency": "CHF"}
    answer = world.api(world.staff).put(f"/api/v1/contracts/{contract.pk}/", old).json()
    assert (len(answer["other_prices"]), answer["purchase_order"], answer["prices"]) == (5, "0042", [])
    with pytest.raises(Refused, match="Give the fee a name"):
        apply_site(world.staff, SITE.replace("{Care: 500}", "500").encode())
