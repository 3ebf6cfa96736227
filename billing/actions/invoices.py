"""An invoice's life after its draft: review, issue, and credit notes."""

from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from billing.actions.amounts import check_amount
from billing.actions.drafts import BILLING_LOCK, store_lines
from billing.models import Invoice, InvoicePdf, Series
from billing.pdf.invoice import draw_invoice
from billing.rating.charges import Kind
from billing.rating.lines import Item
from billing.rating.money import percent_of, spelled
from billing.rating.periods import Period
from billing.reading.parties import billing_contacts, buyers_of
from scheduling.models import Restoration
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.errors import Conflict, NotFound, Refused, validate_fields
from tenants.locks import lock_until_commit


def _locked(actor: Actor, invoice: Invoice) -> None:
    actor.require_staff()
    lock_until_commit(BILLING_LOCK)
    try:
        invoice.refresh_from_db()
    except Invoice.DoesNotExist:
        raise NotFound("That draft has been discarded, or replaced by closing its month again.") from None


def _still_a_draft(invoice: Invoice) -> None:
    if invoice.issued:
        raise Conflict(f"{invoice} is issued, and never changes. Correct it with a credit note.")


@transaction.atomic
def review_invoice(actor: Actor, invoice: Invoice) -> None:
    _locked(actor, invoice)
    _still_a_draft(invoice)
    invoice.state, invoice.reviewed_by = Invoice.State.REVIEWED, str(actor)
    invoice.save(update_fields=["state", "reviewed_by"])
    # Not the tenant's to see, in its audit log or through its webhooks, until it is issued.
    audit.record(actor, "invoice.review", invoice, None, warnings=invoice.warnings)


@transaction.atomic
def discard_invoice(actor: Actor, invoice: Invoice) -> None:
    _locked(actor, invoice)
    _still_a_draft(invoice)
    audit.record(actor, "invoice.discard", invoice, None)
    Invoice.objects.filter(pk=invoice.pk).delete()


def _next_number(prefix: str) -> str:
    if restored := Restoration.objects.filter(numbers_confirmed_at=None).last():
        raise Conflict(
            f"Moorage was restored from {restored}, and the next number may have been used since. "
            "On a server, run: moorage backup confirm-numbers"
        )
    series, _ = Series.objects.get_or_create(prefix=prefix)
    series.last += 1
    series.save()
    return f"{prefix}-{series.last:05}"


def _send_word(invoice: Invoice) -> None:
    amount = spelled(abs(invoice.total), invoice.currency)
    due = f", due on {invoice.due_on}" if invoice.due_on else ""
    post_letter(
        invoice.tenant,
        billing_contacts(invoice.tenant),
        f"{invoice.title} {invoice.number} for {invoice.month:%B %Y}",
        f"{invoice.seller['name']} has issued {invoice.title.lower()} {invoice.number} for {amount}{due}.",
        link=f"{invoice.tenant.portal_url}/billing/invoices/{invoice.pk}/",
        button=f"See the {invoice.title.lower()}",
    )


@transaction.atomic
def issue_invoice(actor: Actor, invoice: Invoice) -> None:
    """Issuing it again changes nothing, so a request that timed out can be repeated."""
    _locked(actor, invoice)
    if invoice.issued:
        return
    if invoice.state != Invoice.State.REVIEWED:
        raise Conflict(f"{invoice} must be reviewed before it is issued.")
    today = timezone.localdate(timezone=settings.BILLING_ZONE)
    prefix = settings.CREDIT_NOTE_PREFIX if invoice.is_credit_note else settings.INVOICE_PREFIX
    invoice.state, invoice.issued_by, invoice.issued_on = Invoice.State.ISSUED, str(actor), today
    invoice.number = _next_number(f"{prefix}-{today.year}")
    if invoice.total > 0:
        invoice.due_on = today + timedelta(days=buyers_of([invoice.tenant])[invoice.tenant_id].payment_days)
    invoice.save()
    InvoicePdf.objects.create(invoice=invoice, content=draw_invoice(invoice))
    details = {
        "id": invoice.pk,
        "month": f"{invoice.month:%Y-%m}",
        "total": spelled(invoice.total, invoice.currency),
    }
    audit.record(actor, "invoice.issue", invoice, invoice.tenant, **details)
    _send_word(invoice)


@transaction.atomic
def draft_credit_note(actor: Actor, invoice: Invoice, reason: str, amount: Decimal | None = None) -> Invoice:
    """The amount is before tax. Without one, it is all that hasn't been credited yet."""
    _locked(actor, invoice)
    if not invoice.issued or invoice.is_credit_note:
        raise Conflict("Only an issued invoice can have a credit note.")
    given = invoice.credit_notes.aggregate(net=Sum("subtotal", default=0), taxed=Sum("tax", default=0))
    left, tax_left, currency = invoice.subtotal + given["net"], invoice.tax + given["taxed"], invoice.currency
    amount = left if amount is None else amount
    check_amount(amount, currency)
    if not 0 < amount <= left:
        raise Refused(
            f"{spelled(left, currency)} of {invoice} is left to credit, before tax. "
            "Give more than 0, and no more than that.",
            "amount",
        )
    if not reason.strip():
        raise Refused("Give a reason. The credit note states it.", "reason")
    tax = tax_left if amount == left else min(tax_left, percent_of(amount, invoice.tax_percent, currency))
    copied = (
        "tenant",
        "month",
        "starts",
        "ends",
        "currency",
        "tax_percent",
        "seller",
        "buyer",
        "purchase_order",
    )
    note = Invoice(
        corrects=invoice,
        reason=reason,
        subtotal=-amount,
        tax=-tax,
        total=-amount - tax,
        **{name: getattr(invoice, name) for name in copied},
    )
    validate_fields(note, ["reason"])
    note.save()
    line = Item(
        kind=Kind.ADJUSTMENT,
        month=note.month,
        period=Period(note.starts, note.ends),
        currency=currency,
        description=reason,
        amount=-amount,
    )
    store_lines([(note, [line])])
    audit.record(actor, "invoice.credit", invoice, None, amount=spelled(amount, currency), reason=reason)
    return note


def pdf_of(invoice: Invoice) -> bytes:
    """A draft's is drawn afresh, and says that it is one."""
    return bytes(invoice.pdf.content) if invoice.issued else draw_invoice(invoice)
