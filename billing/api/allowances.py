from typing import Any, TypeVar

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from billing.actions.adjustments import add_adjustment, remove_adjustment
from billing.actions.allowances import (
    find_holder,
    remove_allowance,
    set_cap,
    set_grant,
    set_prepayment,
    visible_grants,
)
from billing.api.fields import Money, amount
from billing.models import Adjustment, Grant, Prepayment, SpendingCap
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, Moment
from tenants.models import Project, Tenant

Row = TypeVar("Row", Prepayment, Grant, SpendingCap, Adjustment)


class Held(serializers.ModelSerializer[Any]):
    tenant = serializers.CharField(source="tenant.slug")


class PrepaymentSerializer(Held):
    amount, used = Money(), Money(help_text="By invoices, and by what isn't invoiced yet.")

    class Meta:
        model = Prepayment
        fields = ["id", "tenant", "reference", "currency", "amount", "used", "starts", "ends", "stops_work"]


class GrantSerializer(Held):
    project = serializers.CharField(source="project.slug", allow_null=True)
    gpu_hours, used = amount(coerce_to_string=False), amount(coerce_to_string=False)

    class Meta:
        model = Grant
        fields = ["id", "tenant", "project", "reference", "gpu_hours", "used", "starts", "ends"]


class CapSerializer(Held):
    project = serializers.CharField(source="project.slug", allow_null=True)
    amount, used = Money(), Money(help_text="This month, as it was last counted.")

    class Meta:
        model = SpendingCap
        fields = ["id", "tenant", "project", "currency", "amount", "used", "warn_percent", "by_staff"]


class AdjustmentSerializer(Held):
    amount = Money()
    invoice = serializers.IntegerField(source="line.invoice_id", allow_null=True)

    class Meta:
        model = Adjustment
        fields = ["id", "tenant", "description", "currency", "amount", "invoice", "created_at"]


class MoneyInput(Input):
    tenant = serializers.CharField(default="")
    amount = amount("Before tax.")
    currency = serializers.CharField(required=False, help_text="Needed only if the tenant has several.")


class PrepaymentInput(MoneyInput):
    reference = serializers.CharField()
    starts = Moment(required=False, help_text="Without it, now.")
    ends = Moment(required=False)
    stops_work = serializers.BooleanField(required=False)


class GrantInput(Input):
    tenant = serializers.CharField(default="", help_text="Alone, it makes the grant the whole tenant's.")
    project = serializers.CharField(default="")
    reference = serializers.CharField()
    gpu_hours = amount()
    starts = Moment(required=False, help_text="Without it, now.")
    ends = Moment()


class CapInput(MoneyInput):
    project = serializers.CharField(default="", help_text="Without it, the cap is the whole tenant's.")
    warn_percent = serializers.IntegerField(required=False)


class AdjustmentInput(MoneyInput):
    description = serializers.CharField()


class Holdings(Door, ReadOnlyModelViewSet[Any]):
    filterset_class = filtered_by(tenant="tenant__slug")

    def _for_billing(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        sees = self.actor.is_staff or self.actor.can("view_billing", self.actor.member_of)
        return rows.select_related("tenant") if sees else rows.none()

    def _holder(self, fields: dict[str, Any]) -> Tenant | Project:
        tenant, project = fields.pop("tenant"), fields.pop("project")
        return find_holder(self.actor, tenant, project)

    def _made(self, row: object) -> Response:
        return Response(self.get_serializer(row).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        remove_allowance(self.actor, self.get_object())
        return Response(status=204)


class Prepayments(Holdings):
    """Prepaid credit. Staff give it, and owners and billing contacts see it."""

    queryset = Prepayment.objects.none()
    serializer_class = PrepaymentSerializer

    def get_queryset(self) -> QuerySet[Prepayment]:
        return self._for_billing(Prepayment.objects.all())

    @extend_schema(request=PrepaymentInput)
    def create(self, request: Request) -> Response:
        """If the tenant has one with the reference, that one is changed."""
        self.actor.require_staff()
        fields = self.body(PrepaymentInput)
        return self._made(set_prepayment(self.actor, self.actor.find_tenant(fields.pop("tenant")), **fields))


class Grants(Holdings):
    """Grants of GPU-hours. Staff give them, and members see those that their work draws on."""

    queryset = Grant.objects.none()
    serializer_class = GrantSerializer

    def get_queryset(self) -> QuerySet[Grant]:
        return visible_grants(self.actor)

    @extend_schema(request=GrantInput)
    def create(self, request: Request) -> Response:
        """If the tenant has one with the reference, that one is changed."""
        self.actor.require_staff()
        fields = self.body(GrantInput)
        return self._made(set_grant(self.actor, self._holder(fields), **fields))


class Caps(Holdings):
    """Monthly spending caps, for staff, owners and billing contacts."""

    queryset = SpendingCap.objects.none()
    serializer_class = CapSerializer

    def get_queryset(self) -> QuerySet[SpendingCap]:
        return self._for_billing(SpendingCap.objects.select_related("project"))

    @extend_schema(request=CapInput)
    def create(self, request: Request) -> Response:
        """If its holder has one in the currency, that one is changed. Staff's and the tenant's are apart."""
        fields = self.body(CapInput)
        return self._made(set_cap(self.actor, self._holder(fields), **fields))


class Adjustments(Holdings):
    """Staff only. A charge, or below zero a discount, for a tenant's next invoice."""

    queryset = Adjustment.objects.none()
    serializer_class = AdjustmentSerializer

    def get_queryset(self) -> QuerySet[Adjustment]:
        rows = Adjustment.objects.select_related("tenant", "line")
        return rows if self.actor.is_staff else rows.none()

    @extend_schema(request=AdjustmentInput)
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        fields = self.body(AdjustmentInput)
        return self._made(add_adjustment(self.actor, self.actor.find_tenant(fields.pop("tenant")), **fields))

    def destroy(self, request: Request, pk: str) -> Response:
        remove_adjustment(self.actor, self.get_object())
        return Response(status=204)
