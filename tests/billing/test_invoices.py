import csv
import io
import os
import random
import signal
import threading
from datetime import timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.db import DatabaseError, connection, connections, transaction
from django.db.models import Sum
from django.utils import timezone
from django_scopes import scopes_disabled
from PIL import Image
from pypdf import PdfReader

from billing.actions import drafts
from billing.actions.adjustments import add_adjustment, remove_adjustment
from billing.actions.allowances import remove_allowance, set_prepayment
from billing.actions.closing import close_month
from billing.actions.invoices import discard_invoice, draft_credit_note, issue_invoice, pdf_of, review_invoice
from billing.actions.parties import set_buyer, set_seller
from billing.downloads import trace_response
from billing.models import Invoice, InvoicePdf, Line
from billing.reading.tracing import trace
from federation.models import Cluster
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from scheduling.models import Reservation
from tenants.actions.contracts import OtherRate, Rate, Reserve
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import Contract, Letter, TermsVersion, UsageRow
from tests.support.calls import book_call
from tests.support.configs import SMOLLM2
from tests.support.history import load
from tests.support.money import FEBRUARY, JANUARY, MARCH, PRICES, amend, at, invoice_for, issue, used

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    return world.customer("acme", **PRICES)


def amounts(invoice):
    return [(line.description, line.month.month, line.amount) for line in invoice.lines.all()]


def check_traces():
    for line in Line.objects.filter(use__isnull=False):
        assert sum(row["metered"] for row in trace(line)) == pytest.approx(
            line.metered, abs=Decimal("1e-5")
        ), line
    for invoice in Invoice.objects.all():
        assert sum(line.amount for line in invoice.lines.all()) == invoice.subtotal


def test_a_month_is_closed_with_every_line_traced_to_its_jobs_and_requests(world):
    acme = world.customer("acme", reserved={"h100": 2}, purchase_order="PO-7", **PRICES)
    world.customer("idle")
    set_buyer(world.staff, acme.tenant, tax_percent=Decimal(19), payment_days=14)
    used(acme, at(1, 31, 22), 4, workload="across", slurm_job_id=7)
    used(acme, at(2, 29, 23), 2, tier="guaranteed")
    used(acme, at(2, 9), 7, gpu_model="a100_3g.20gb", tier="reclaimable")
    key, _ = create_key(acme.member, acme.project)
    shared = create_model(world.staff, "shared", source="org/small", config=SMOLLM2)
    own = create_model(acme.admin, "own", project=acme.project, source="org/small", config=SMOLLM2)
    call = book_call(key, shared, at=at(2, 2), input_tokens=3_000_000, output_tokens=250_000)
    book_call(key, own, at=at(2, 2), input_tokens=0, output_tokens=250_000)

    invoice, empty = close_month(world.staff, FEBRUARY).drafts
    assert (empty.tenant.slug, empty.total) == ("idle", 0)
    assert [(words, amount) for words, _, amount in amounts(invoice)] == [
        ("2 reserved GPUs: h100", 2 * 696 * 2),
        ("Work on reserved GPUs, included: h100", 0),
        ("Burst use: h100", 6),
        ("Reclaimable use: a100_3g.20gb, as 3/7 of a GPU", 3),
        ("Input tokens: shared", Decimal("1.5")),
        ("Output tokens on a dedicated endpoint, included: own", 0),
        ("Output tokens: shared", Decimal("0.5")),
    ]
    assert (invoice.subtotal, invoice.tax, invoice.purchase_order) == (2795, Decimal("531.05"), "PO-7")
    assert not [warning for warning in invoice.warnings if "gateway" in warning or "price" in warning]
    (job,) = trace(invoice.lines.get(kind="flexible"))
    assert (job["workload"], job["slurm_job_id"], job["first"], job["metered"]) == (
        "across",
        7,
        at(2, 1),
        7200,
    )
    assert [row["source"] for row in trace(invoice.lines.get(kind="input_tokens"))] == [f"call:{call}"]
    check_traces()

    with pytest.raises(Conflict, match="must be reviewed"):
        issue_invoice(world.staff, invoice)
    issue(world, invoice)
    assert invoice.due_on - invoice.issued_on == timedelta(days=14)
    letter = Letter.objects.get(subject__contains=invoice.number)
    assert (letter.recipients, "3,326.05 EUR" in letter.body) == (
        ["billing@acme.example", "owner@acme.example"],
        True,
    )


def test_the_reviewer_is_told_of_use_without_a_price_and_of_tokens_that_the_gateway_never_counted(
    world, acme
):
    used(acme, at(1, 3), meter="cpu_seconds", gpu_model="")
    used(acme, at(1, 3), 0, meter="input_tokens", quantity=5)
    (draft,) = close_month(world.staff, JANUARY).drafts
    assert draft.warnings[-2:] == [
        "The gateway counted 0 input tokens, and the ledger has 5.",
        "No contract has a price for: CPU time.",
    ]


def test_late_usage_and_a_new_price_become_lines_of_the_next_invoice(world, acme):
    used(acme, at(1, 10), 10)
    january = invoice_for(world, acme, JANUARY)
    late = used(acme, at(1, 20), 2)
    again = close_month(world.staff, JANUARY)
    assert (again.drafts, "goes on its next invoice" in again.skipped[0]) == ([], True)
    used(acme, at(2, 1), 1)
    february = invoice_for(world, acme, FEBRUARY)
    assert amounts(february) == [("Burst use: h100", 2, 3), ("Burst use: h100", 1, 6)]
    assert [row["source"] for row in trace(february.lines.last())] == [late.source]

    amend(world, acme, prices=(*PRICES["prices"], Rate("default", "flexible", Decimal(1), at(1, 15))))
    march = invoice_for(world, acme, MARCH)
    assert sorted((month, amount) for _, month, amount in amounts(march)) == [
        (1, -36),
        (1, 2),
        (1, 30),
        (2, -3),
        (2, 1),
    ]
    assert (march.total, march.title, march.number[:3], march.due_on) == (-6, "Credit note", "CN-", None)
    assert amounts(january) == [("Burst use: h100", 1, 30)]
    assert amounts(invoice_for(world, acme, MARCH.replace(month=4))) == []
    check_traces()


def test_an_amendment_leaves_the_months_before_it_alone(world):
    acme = world.customer("acme", reserved={"h100": 1}, **PRICES)
    invoice_for(world, acme, JANUARY)
    amend(
        world,
        acme,
        reserved=(Reserve("h100", 3),),
        prices=(Rate("h100", "guaranteed", Decimal(5)),),
        reference="C-2",
    )
    TermsVersion.objects.filter(since__gt=at(1, 1), reserved={"h100": 1}).update(since=at(1, 1))
    TermsVersion.objects.filter(reserved={"h100": 3}).update(since=at(2, 20))
    assert amounts(invoice_for(world, acme, FEBRUARY)) == [
        ("1 reserved GPU: h100", 2, 19 * 24 * 2),
        ("3 reserved GPUs: h100", 2, 10 * 24 * 15),
    ]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu"])
def test_usage_that_comes_in_any_order_around_the_closings_is_billed_once(world, acme, settings, zone):
    settings.BILLING_ZONE, chance = ZoneInfo(zone), random.Random(zone)
    edges = [at(1, 31, 12), at(2, 28, 12), at(2, 29, 12), at(3, 30, 20), at(3, 31, 12)]
    rows = [
        (chance.choice(edges) + timedelta(minutes=chance.randrange(600)), chance.randrange(1, 30))
        for _ in range(40)
    ]
    for number, month in enumerate((JANUARY, FEBRUARY, MARCH, MARCH.replace(month=4))):
        for start, hours in rows[number::4]:
            used(acme, start, hours, 20)
        close_month(world.staff, month)
        invoice_for(world, acme, month)
    assert Invoice.objects.aggregate(n=Sum("total"))["n"] == sum(hours for _, hours in rows) * 20 * 3
    check_traces()


def test_one_months_draft_holds_up_the_next_and_a_review_outlasts_closing_again(world, acme):
    (first,) = close_month(world.staff, JANUARY).drafts
    assert close_month(world.staff, FEBRUARY).skipped == [
        "acme: its draft for 2024-01 must be issued or discarded first."
    ]
    (second,) = close_month(world.staff, JANUARY).drafts
    with pytest.raises(Refused, match="replaced"):
        review_invoice(world.staff, first)
    review_invoice(world.staff, second)
    assert (close_month(world.staff, JANUARY).drafts, Invoice.objects.get()) == ([], second)
    with pytest.raises(Refused, match="isn't over"):
        close_month(world.staff, timezone.now().date().replace(day=1))
    with pytest.raises(Forbidden):
        close_month(acme.owner, JANUARY)


def test_the_database_refuses_to_change_what_is_issued(world, acme):
    used(acme, at(1, 10))
    invoice = invoice_for(world, acme, JANUARY)
    line = invoice.lines.get()
    line.pk = None
    (draft,) = close_month(world.staff, FEBRUARY).drafts
    wrong = {"subtotal": 1, "total": 1, "state": "issued", "number": "X", "issued_on": JANUARY}
    for change in (
        lambda: Invoice.objects.filter(pk=invoice.pk).update(purchase_order="x"),
        lambda: connection.cursor().execute("DELETE FROM billing_invoice"),
        lambda: invoice.lines.update(amount=0),
        lambda: invoice.lines.all().delete(),
        lambda: InvoicePdf.objects.update(content=b""),
        lambda: Invoice.objects.filter(pk=draft.pk).update(**wrong),
        line.save,
    ):
        with (
            pytest.raises(DatabaseError, match=r"never changes|append-only|do not sum"),
            transaction.atomic(),
        ):
            change()
    with pytest.raises(Conflict, match="credit note"):
        discard_invoice(world.staff, invoice)


def test_credit_notes_give_back_no_more_than_the_invoice_and_are_never_billed_again(world, acme):
    set_buyer(world.staff, acme.tenant, tax_percent=Decimal("7.7"))
    used(acme, at(1, 10), 1)
    invoice = invoice_for(world, acme, JANUARY)
    notes = [
        issue(world, draft_credit_note(world.staff, invoice, "Goodwill", amount))
        for amount in (Decimal(1), Decimal(1), None)
    ]
    assert [note.tax for note in notes] == [Decimal("-0.08"), Decimal("-0.08"), Decimal("-0.07")]
    assert sum(note.total for note in notes) == -invoice.total
    for amount, complaint in ((None, "0.00 EUR of"), (Decimal("0.001"), "2 decimal places")):
        with pytest.raises(Refused, match=complaint):
            draft_credit_note(world.staff, invoice, "More", amount)
    amend(world, acme, burst=9)
    assert amounts(invoice_for(world, acme, FEBRUARY)) == []


def test_prepaid_credit_and_adjustments_are_each_used_once(world, acme):
    credit = set_prepayment(world.staff, acme.tenant, "P-1", Decimal(50), starts=at(1, 1))
    extra = add_adjustment(world.staff, acme.tenant, "Set-up", Decimal(10))
    for month in (1, 2, 3):
        used(acme, at(month, 10), 10)
    discard_invoice(world.staff, close_month(world.staff, JANUARY).drafts[0])
    invoices = [invoice_for(world, acme, month) for month in (JANUARY, FEBRUARY, MARCH)]
    assert [[amount for *_, amount in amounts(invoice)] for invoice in invoices] == [
        [30, 10, -40],
        [30, -10],
        [30],
    ]
    for undo in (
        lambda: remove_adjustment(world.staff, extra),
        lambda: remove_allowance(world.staff, credit),
        lambda: set_prepayment(world.staff, acme.tenant, "P-1", Decimal(49)),
    ):
        with pytest.raises(Conflict):
            undo()


def test_the_pdf_has_every_line_as_text_and_stays_as_it_was_issued(world, acme):
    logo = io.BytesIO()
    Image.new("RGB", (80, 40), "teal").save(logo, "PNG")
    set_seller(world.staff, name="Łódź Compute <b>", payment="IBAN XX00", logo=logo.getvalue())
    set_buyer(acme.billing, acme.tenant, name="Πανεπιστήμιο & 東京", address="a\n" * 240)
    for number in range(60):
        used(acme, at(1, 10), project=f"p{number}")
    invoice = invoice_for(world, acme, JANUARY)
    set_seller(world.staff, name="Renamed", logo=b"")
    pages = PdfReader(io.BytesIO(pdf_of(Invoice.objects.get()))).pages
    text = " ".join(" ".join(page.extract_text() for page in pages).split())
    assert (len(pages) > 1, len(pages[0].images), text.count("Burst use: h100")) == (True, 1, 60)
    for words in (invoice.number, "Łódź Compute <b>", "Πανεπιστήμιο &", "東京", "180.00 EUR", "IBAN XX00"):
        assert words in text


def test_numbers_have_no_gaps_when_issuing_is_repeated_undone_and_done_at_once(committed, world):
    for number in range(6):
        world.customer(f"t{number}")
    discarded, undone, *rest = close_month(world.staff, JANUARY).drafts
    discard_invoice(world.staff, discarded)
    with transaction.atomic():
        issue(world, undone)
        transaction.set_rollback(True)

    @scopes_disabled()
    def run(pk):
        issue_invoice(world.staff, Invoice.objects.get(pk=pk))
        connection.close()

    for draft in rest:
        review_invoice(world.staff, draft)
    threads = [threading.Thread(target=run, args=[draft.pk]) for draft in rest * 2]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    numbers = sorted(Invoice.objects.filter(state="issued").values_list("number", flat=True))
    assert numbers == [f"INV-{timezone.now().year}-{n:05}" for n in range(1, 5)]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_process_killed_while_closing_leaves_no_partial_or_second_invoice(committed, world, acme):
    other = world.customer("other", **PRICES)
    for customer in (acme, other):
        used(customer, at(1, 10))
    before = [draft.pk for draft in close_month(world.staff, JANUARY).drafts]
    used(acme, at(1, 11))
    connections.close_all()
    if not (child := os.fork()):
        store = drafts.store_lines
        drafts.store_lines = lambda made: (store(made[:1]), os.kill(os.getpid(), signal.SIGKILL))
        try:
            close_month(world.staff, JANUARY)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert sorted(Invoice.objects.values_list("pk", "total")) == [(pk, 3) for pk in before]
    close_month(world.staff, JANUARY)
    assert sorted(Invoice.objects.values_list("tenant__slug", "total")) == [("acme", 6), ("other", 3)]
    check_traces()


def test_cpu_time_is_charged_on_the_tier_that_reserved_gpus_make_the_default(world):
    prices = PRICES | {"other_prices": (OtherRate("cpu", "default", Decimal("0.5")),)}
    acme = world.customer("acme", reserved={"h100": 1}, **prices)
    used(acme, at(1, 10), 10, meter="cpu_seconds", gpu_model="", tier=acme.submit(gpus=0).tier)
    assert ("CPU time", 1, 5) in amounts(invoice_for(world, acme, JANUARY))


def test_guaranteed_work_is_charged_once_its_gpus_are_no_longer_paid_for(world):
    acme = world.customer("acme", reserved={"h100": 1}, **PRICES)
    Contract.objects.update(ends=at(1, 2))
    used(acme, at(1, 1, 20), 14, tier="guaranteed")
    used(acme, at(1, 2), 1, tier="guaranteed", meter="refunded_gpu_seconds")
    assert [(words, amount) for words, _, amount in amounts(invoice_for(world, acme, JANUARY))] == [
        ("1 reserved GPU: h100", 48),
        ("Work on reserved GPUs, included: h100", 0),
        ("Work that outlasted its contract: h100", 20),
        ("Lost time given back (work that outlasted its contract): h100", -2),
    ]
    check_traces()
    report = world.api(world.staff).get("/api/v1/report/", {"from": "2024-01-01", "to": "2024-02-01"})
    assert [row["total"] for row in report.json()["revenue"]] == ["66.00"]


def test_late_usage_draws_on_the_credit_that_was_good_in_its_month(world, acme):
    set_prepayment(world.staff, acme.tenant, "Old", Decimal(50), starts=at(1, 1), ends=at(2, 1))
    set_prepayment(world.staff, acme.tenant, "New", Decimal(5), starts=at(2, 1))
    used(acme, at(1, 10), 10)
    invoice_for(world, acme, JANUARY)
    used(acme, at(1, 31), 4)
    used(acme, at(2, 10), 10)
    february = invoice_for(world, acme, FEBRUARY)
    assert amounts(february)[2:] == [("Prepaid credit: Old", 2, -12), ("Prepaid credit: New", 2, -5)]
    assert february.total == 25


def test_the_reviewer_is_told_of_a_month_that_was_passed_over(world, acme):
    invoice_for(world, acme, JANUARY)
    (draft,) = close_month(world.staff, MARCH).drafts
    assert "No invoice was issued for 2024-02. A month isn't billed until it is closed." in draft.warnings
    discard_invoice(world.staff, draft)
    assert invoice_for(world, acme, FEBRUARY).warnings == invoice_for(world, acme, MARCH).warnings == []


def test_a_credit_note_whose_reason_fills_pages_can_be_issued(world, acme):
    used(acme, at(1, 10))
    note = draft_credit_note(world.staff, invoice_for(world, acme, JANUARY), "job\n" * 200)
    pages = PdfReader(io.BytesIO(pdf_of(issue(world, note)))).pages
    assert "".join(page.extract_text() for page in pages).count("job") == 200


def test_imported_runs_are_not_charged_for_a_failed_node_or_inside_their_own_reservation(world, acme):
    booking = Reservation.objects.create(
        project=acme.project,
        cluster=Cluster.objects.get(name="hq"),
        gpu_model="h100",
        gpus=8,
        nodes=[],
        starts=at(1, 10),
        ends=at(1, 11),
    )
    runs = [("NODE_FAIL", ""), ("COMPLETED", booking.slurm_name), ("COMPLETED", "the-sites-own")]
    lines = [
        f"{job}|{acme.account}|{state}|2024-01-10T10:00:00|2024-01-10T11:00:00|gres/gpu:h100=1|{inside}"
        for job, (state, inside) in enumerate(runs, 1)
    ]
    load(world.staff, "\n".join(["JobID|Account|State|Start|End|AllocTRES|Reservation", *lines]))
    assert amounts(invoice_for(world, acme, JANUARY)) == [
        ("Work in reservations, included: h100", 1, 0),
        ("Burst use: h100", 1, 6),
        ("Lost time given back (burst use): h100", 1, -3),
    ]


def test_the_download_of_a_line_names_each_source_and_sums_to_the_line_even_if_it_is_taken_back(world, acme):
    used(acme, at(1, 10), 2)
    line = invoice_for(world, acme, JANUARY).lines.get()
    for line.reversal, seconds in ((False, "7200"), (True, "-7200")):
        text = b"".join(trace_response(line)._pieces).decode("utf-8-sig")
        (row,) = csv.DictReader(io.StringIO(text))
        assert (row["source"], row["quantity"]) == (UsageRow.objects.get().source, seconds)
