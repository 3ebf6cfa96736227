from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django_filters import CharFilter
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from billing.actions.closing import close_month
from billing.actions.invoices import discard_invoice, draft_credit_note, issue_invoice, review_invoice
from billing.api.fields import Money, Month, amount
from billing.downloads import pdf_response
from billing.models import Invoice, Line
from billing.reading.issued import visible_invoices
from billing.reading.tracing import trace
from tenants.api.door import Door, validated
from tenants.api.filters import IdFilter, filtered_by
from tenants.api.inputs import Input, ReasonInput


class LineSerializer(serializers.ModelSerializer[Line]):
    month = Month(help_text="Another than the invoice's, for late usage or a correction.")
    amount = Money("invoice.currency")
    quantity = serializers.DecimalField(28, 6, normalize_output=True)
    unit_price = serializers.DecimalField(18, 6, normalize_output=True)
    meter = serializers.CharField(
        source="used.meter", allow_null=True, help_text="Null if no usage is behind it."
    )
    metered = serializers.DecimalField(28, 6, normalize_output=True, help_text="In the meter's own unit.")

    class Meta:
        model = Line
        fields = [
            *(
                "id",
                "invoice",
                "position",
                "kind",
                "description",
                "project",
                "subject",
                "contract",
                "month",
                "starts",
            ),
            *("ends", "quantity", "unit", "unit_price", "amount", "unpriced", "reversal", "meter", "metered"),
        ]


class InvoiceSerializer(serializers.ModelSerializer[Invoice]):
    tenant = serializers.CharField(source="tenant.slug")
    number = serializers.CharField(allow_blank=True)
    month = Month()
    credit_note = serializers.BooleanField(source="is_credit_note")
    subtotal, tax, total = Money(), Money(), Money()
    tax_percent = serializers.DecimalField(7, 4, normalize_output=True)
    seller = serializers.DictField(child=serializers.CharField())
    buyer = serializers.DictField(child=serializers.CharField())
    warnings = serializers.SerializerMethodField(help_text="Only staff are given them.")

    class Meta:
        model = Invoice
        fields = [
            *(
                "id",
                "number",
                "tenant",
                "month",
                "starts",
                "ends",
                "state",
                "credit_note",
                "corrects",
                "reason",
            ),
            *("currency", "subtotal", "tax_percent", "tax", "total", "purchase_order", "issued_on", "due_on"),
            *("seller", "buyer", "warnings"),
        ]

    def get_warnings(self, invoice: Invoice) -> list[str]:
        return invoice.warnings if self.context["request"].auth.is_staff else []


class WholeInvoiceSerializer(InvoiceSerializer):
    lines = LineSerializer(many=True)

    class Meta(InvoiceSerializer.Meta):
        fields = [*InvoiceSerializer.Meta.fields, "lines"]


class ClosedSerializer(serializers.Serializer[Any]):
    drafts = InvoiceSerializer(many=True)
    skipped = serializers.ListField(child=serializers.CharField(), help_text="Why a tenant got none.")


class TracedSerializer(serializers.Serializer[Any]):
    source = serializers.CharField(  # type: ignore[assignment]
        help_text='"call:" and a request\'s id, or a run, a reservation or a folder.'
    )
    workload = serializers.CharField()
    cluster = serializers.CharField()
    slurm_job_id = serializers.IntegerField(allow_null=True)
    reservation = serializers.CharField()
    user = serializers.CharField()
    institution = serializers.CharField()
    estimated = serializers.BooleanField()
    start = serializers.DateTimeField(source="first")
    end = serializers.DateTimeField(source="last")
    metered = serializers.DecimalField(30, 6, normalize_output=True)


class MonthInput(Input):
    month = Month()
    tenant = serializers.CharField(required=False, help_text="Without it, every tenant.")


class CreditNoteInput(ReasonInput):
    amount = amount("Before tax. Without it, all that hasn't been credited yet.", required=False)


def _of_month(rows: QuerySet[Invoice], _name: str, text: str) -> QuerySet[Invoice]:
    return rows.filter(month=validated(MonthInput(data={"month": text}))["month"])


class InvoiceFilters(filtered_by(tenant="tenant__slug", state="state", number="number")):  # type: ignore[misc]
    month = CharFilter(method=_of_month, help_text="Such as 2026-03.")


class LineFilters(filtered_by(kind="kind", project="project")):  # type: ignore[misc]
    invoice = IdFilter("invoice")


class Invoices(Door, ReadOnlyModelViewSet[Invoice]):
    """Invoices and credit notes. Owners and billing contacts see those that are issued."""

    queryset = Invoice.objects.none()
    filterset_class = InvoiceFilters

    def get_queryset(self) -> QuerySet[Invoice]:
        return visible_invoices(self.actor)

    def get_serializer_class(self) -> type[InvoiceSerializer]:
        return InvoiceSerializer if self.action == "list" else WholeInvoiceSerializer

    def _show(self, invoice: Invoice, status: int = 200) -> Response:
        return Response(self.get_serializer(invoice).data, status=status)

    @extend_schema(request=MonthInput, responses=ClosedSerializer)
    @action(detail=False, methods=["post"])
    def close(self, request: Request) -> Response:
        """Staff only. Drafts a month that is over, in place of its drafts that nobody has reviewed."""
        self.actor.require_staff()
        fields = self.body(MonthInput)
        tenant = self.actor.find_tenant(fields["tenant"]) if "tenant" in fields else None
        closed = close_month(self.actor, fields["month"], tenant)
        return Response(ClosedSerializer(closed, context=self.get_serializer_context()).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """Staff only, and only before it is issued."""
        discard_invoice(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def review(self, request: Request, pk: str) -> Response:
        """Staff only."""
        review_invoice(self.actor, invoice := self.get_object())
        return self._show(invoice)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def issue(self, request: Request, pk: str) -> Response:
        """Staff only, once it is reviewed. It gets its number, and the tenant is told."""
        issue_invoice(self.actor, invoice := self.get_object())
        return self._show(invoice)

    @extend_schema(request=CreditNoteInput, responses={201: WholeInvoiceSerializer})
    @action(detail=True, methods=["post"])
    def credit(self, request: Request, pk: str) -> Response:
        """Staff only. Drafts a credit note, which is reviewed and issued like an invoice."""
        return self._show(draft_credit_note(self.actor, self.get_object(), **self.body(CreditNoteInput)), 201)

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=force or self.action == "pdf")

    @extend_schema(responses={(200, "application/pdf"): OpenApiTypes.BINARY})
    @action(detail=True)
    def pdf(self, request: Request, pk: str) -> HttpResponse:
        return pdf_response(self.get_object())


class Lines(Door, ReadOnlyModelViewSet[Line]):
    queryset = Line.objects.none()
    filterset_class = LineFilters
    serializer_class = LineSerializer
    ordering = ("id",)

    def get_queryset(self) -> QuerySet[Line]:
        return Line.objects.filter(invoice__in=visible_invoices(self.actor)).select_related("invoice")

    @extend_schema(responses=TracedSerializer(many=True), filters=False)
    @action(detail=True, ordering=("source",))
    def usage(self, request: Request, pk: str) -> Response:
        """The runs and requests that it bills. Their `metered` sum to its own."""
        runs: Any = trace(self.get_object())
        page = self.paginate_queryset(runs)
        return self.get_paginated_response(TracedSerializer(page, many=True).data)
