from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html
from unfold.decorators import action
from unfold.widgets import UnfoldAdminDecimalFieldWidget, UnfoldAdminTextInputWidget

from billing.actions.closing import close_month
from billing.actions.invoices import discard_invoice, draft_credit_note, issue_invoice, review_invoice
from billing.downloads import pdf_response
from billing.models import Invoice, Line
from billing.rating.money import spelled
from billing.rating.periods import month_of, previous_month, read_month
from billing.reading.tracing import trace
from billing.reading.wording import figure, remark, unit_price
from tenants.access import Actor
from tenants.admin.base import ReadOnlyAdmin, show_refusal, staff_actor
from tenants.admin.cells import NOTHING, badge, bullets, link, list_url, page_url, table, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Refused

CLOSING = (
    "Each tenant gets a draft, which it can't see until it has been reviewed and issued. "
    "Closing a month again replaces the drafts that nobody has reviewed."
)


class MonthForm(forms.Form):
    month = forms.CharField(widget=UnfoldAdminTextInputWidget, help_text="Such as 2026-03.")

    def clean_month(self) -> object:
        try:
            return read_month(self.cleaned_data["month"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class CreditForm(ReasonForm):
    amount = forms.DecimalField(
        required=False,
        max_digits=20,
        decimal_places=4,
        widget=UnfoldAdminDecimalFieldWidget,
        help_text="Before tax. Empty credits all that is left.",
    )


def _line(line: Line, invoice: Invoice) -> list[object]:
    what = link(reverse("admin:billing_invoice_trace", args=[invoice.pk, line.pk]), line.description)
    return [
        format_html(
            '{}<br><span class="text-xs">{}</span>',
            what if line.use else line.description,
            remark(line, invoice),
        ),
        f"{figure(line.quantity)} {line.unit}" if line.unit else NOTHING,
        unit_price(line, invoice.currency) or NOTHING,
        spelled(line.amount, invoice.currency),
    ]


@admin.register(Invoice)
class InvoiceAdmin(ReadOnlyAdmin):
    list_display = ["name", "tenant", "period", "status", "to_pay", "doubts", "issued_on"]
    list_select_related = ["tenant"]
    list_filter = ["state", "tenant"]
    link_filters = ["month"]
    list_per_page = 50
    search_fields = ["number", "tenant__slug", "tenant__name", "purchase_order"]
    fieldsets = [
        (
            None,
            {
                "fields": [
                    "tenant",
                    "period",
                    "status",
                    "to_check",
                    "parties",
                    "purchase_order",
                    "related",
                    "file",
                ]
            },
        ),
        ("Lines", {"fields": ["items", "sums"]}),
        ("Record", {"fields": ["reviewed_by", "issued_by", "issued_on", "due_on"]}),
    ]
    actions = ["review_all", "issue_all"]  # type: ignore[assignment]
    actions_list = ["close"]
    actions_detail = ["review", "issue", "credit", "discard"]

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("<int:object_id>/pdf/", guarded(self.pdf), name="billing_invoice_pdf"),
            path("<int:object_id>/lines/<int:line_id>/", guarded(self.trace), name="billing_invoice_trace"),
            *super().get_urls(),
        ]

    @admin.display(description="invoice", ordering="number")
    def name(self, invoice: Invoice) -> str:
        return invoice.number or f"Draft {invoice.title.lower()}"

    @admin.display(description="month", ordering="month")
    def period(self, invoice: Invoice) -> str:
        return f"{invoice.month:%Y-%m}"

    @admin.display(description="state", ordering="state")
    def status(self, invoice: Invoice) -> str:
        return badge(invoice.state)

    @admin.display(description="total", ordering="total")
    def to_pay(self, invoice: Invoice) -> str:
        return spelled(invoice.total, invoice.currency)

    @admin.display(description="warnings")
    def doubts(self, invoice: Invoice) -> object:
        return len(invoice.warnings) or NOTHING

    @admin.display(description="warnings")
    def to_check(self, invoice: Invoice) -> str:
        agreed = (
            NOTHING
            if invoice.corrects
            else "None. Its usage agrees with Slurm's accounting and the gateway's count."
        )
        return bullets(invoice.warnings) if invoice.warnings else agreed

    @admin.display(description="to")
    def parties(self, invoice: Invoice) -> str:
        return ", ".join(filter(None, (invoice.buyer[name] for name in ("name", "address", "tax_id"))))

    @admin.display(description="corrections")
    def related(self, invoice: Invoice) -> str:
        rows = [invoice.corrects] if invoice.corrects else invoice.credit_notes.select_related("tenant")
        return bullets(link(page_url(row), f"{row.title} {row}") for row in rows)

    @admin.display(description="PDF")
    def file(self, invoice: Invoice) -> str:
        return link(reverse("admin:billing_invoice_pdf", args=[invoice.pk]), "Download")

    @admin.display(description="charges")
    def items(self, invoice: Invoice) -> str:
        return table(
            ["Description", "Quantity", "Price", "Amount"],
            (_line(row, invoice) for row in invoice.lines.all()),
        )

    @admin.display(description="total")
    def sums(self, invoice: Invoice) -> str:
        net, tax, total = (
            spelled(n, invoice.currency) for n in (invoice.subtotal, invoice.tax, invoice.total)
        )
        return format_html(
            "<strong>{}</strong>: {}, and {} of tax at {}%", total, net, tax, figure(invoice.tax_percent)
        )

    def _page(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        return TemplateResponse(
            request, template, self.admin_site.each_context(request) | {"opts": self.opts, **context}
        )

    def pdf(self, request: HttpRequest, object_id: int) -> HttpResponse:
        return pdf_response(get_object_or_404(Invoice, pk=object_id))

    def trace(self, request: HttpRequest, object_id: int, line_id: int) -> HttpResponse:
        line = get_object_or_404(Line, invoice=object_id, pk=line_id)
        page = Paginator(trace(line, "first"), 100).get_page(request.GET.get("page"))
        rows = (
            [
                link(reverse("admin:scheduling_workload_change", args=[r["workload"]]), r["workload"])
                if r["workload"]
                else NOTHING,
                *(
                    r["source"],
                    r["user"] or NOTHING,
                    when(r["first"]),
                    when(r["last"]),
                    figure(round(r["metered"], 6)),
                ),
            ]
            for r in page
        )
        shown = table(["Workload", "Run or request", "User", "Start", "End", "Metered"], rows)
        facts = {"line": line, "metered": figure(line.metered), "back": page_url(line.invoice)}
        return self._page(
            request, "admin/moorage/trace.html", title=line.description, page=page, rows=shown, **facts
        )

    @action(description="Close a month", icon="event_available", url_path="close")
    def close(self, request: HttpRequest) -> HttpResponse:
        last = previous_month(month_of(timezone.now(), settings.BILLING_ZONE))
        form = MonthForm(
            request.POST if request.method == "POST" else None, initial={"month": f"{last:%Y-%m}"}
        )
        if form.is_valid():
            try:
                closed = close_month(staff_actor(request), form.cleaned_data["month"])
            except Refused as refusal:
                show_refusal(form, refusal)
            else:
                messages.success(request, f"Drafts made: {len(closed.drafts):,}.")
                if more := closed.skipped:
                    messages.warning(
                        request, " ".join(more[:5]) + f" And {len(more) - 5:,} more." * (len(more) > 5)
                    )
                return redirect(list_url(Invoice, month__exact=form.cleaned_data["month"]))
        asked = {
            "title": "Close a month?",
            "label": "Make the drafts",
            "effect": CLOSING,
            "back": list_url(Invoice),
        }
        return self._page(request, "admin/moorage/confirm.html", form=form, **asked)

    def _each(self, request: HttpRequest, invoices: QuerySet[Invoice], step: Any, done: str) -> None:
        count = 0
        for invoice in invoices.order_by("month", "tenant__slug", "id"):
            try:
                step(staff_actor(request), invoice)
                count += 1
            except Refused as refusal:
                messages.error(request, str(refusal))
        messages.success(request, f"{done}: {count:,}.")

    @admin.action(description="Mark as reviewed")
    def review_all(self, request: HttpRequest, invoices: QuerySet[Invoice]) -> None:
        self._each(request, invoices.filter(state=Invoice.State.DRAFT), review_invoice, "Reviewed")

    @admin.action(description="Issue, for good")
    def issue_all(self, request: HttpRequest, invoices: QuerySet[Invoice]) -> None:
        self._each(request, invoices.exclude(state=Invoice.State.ISSUED), issue_invoice, "Issued")

    @Operation(
        label="Mark as reviewed",
        icon="fact_check",
        question="Is it right? {}",
        effect="It can then be issued, and closing its month again leaves it as it is.",
        offered=lambda row: row.state == Invoice.State.DRAFT,
        lines=lambda row: row.warnings,
    )
    def review(self, actor: Actor, invoice: Invoice) -> str:
        review_invoice(actor, invoice)
        return "It is reviewed."

    @Operation(
        label="Issue",
        icon="send",
        question="Issue it? {}",
        effect="It gets the next number and never changes again. The tenant is told by mail.",
        offered=lambda row: row.state == Invoice.State.REVIEWED,
    )
    def issue(self, actor: Actor, invoice: Invoice) -> str:
        issue_invoice(actor, invoice)
        return f"It is issued as {invoice}."

    @Operation(
        label="Credit",
        icon="undo",
        question="Draft a credit note for {}?",
        form=CreditForm,
        effect="The note states your reason. It is reviewed and issued like an invoice.",
        offered=lambda row: row.issued and row.total > 0,
    )
    def credit(self, actor: Actor, invoice: Invoice, reason: str, amount: Decimal | None) -> HttpResponse:
        return redirect(page_url(draft_credit_note(actor, invoice, reason, amount)))

    @Operation(
        label="Discard",
        icon="delete",
        question="Discard it? {}",
        danger=True,
        effect="No usage is lost: closing the month again makes another.",
        offered=lambda row: not row.issued,
    )
    def discard(self, actor: Actor, invoice: Invoice) -> str:
        discard_invoice(actor, invoice)
        return "It is discarded."
