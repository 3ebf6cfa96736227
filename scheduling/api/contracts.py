from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from scheduling.actions.contracts import amend_contract, offboard_tenant, sign_contract
from scheduling.models import Commitment
from tenants.actions.contracts import OtherRate, Rate, Reserve, Terms, terms_of
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, Moment, ReasonInput
from tenants.api.tenants import TenantSerializer
from tenants.models import Contract, OtherPrice, Price
from tenants.models.contracts import EFFECTIVE
from tenants.tiers import TIER_CHOICES


class ReserveSerializer(Input):
    gpu_model = serializers.CharField()
    gpus = serializers.IntegerField()
    cluster = serializers.CharField(default="", allow_blank=True, help_text="Empty lets Moorage choose.")


class Dated(Input):
    effective = Moment(required=False, allow_null=True, help_text=EFFECTIVE)

    def to_representation(self, price: Any) -> dict[str, Any]:
        return {name: value for name, value in super().to_representation(price).items() if value is not None}


class PriceSerializer(Dated):
    gpu_model = serializers.CharField(help_text='"default" covers the other models.')
    tier = serializers.ChoiceField(TIER_CHOICES)
    per_gpu_hour = serializers.DecimalField(max_digits=14, decimal_places=6, normalize_output=True)


class OtherPriceSerializer(Dated):
    item = serializers.ChoiceField(OtherPrice.Item.choices)
    name = serializers.CharField(
        default=Price.OTHER_MODELS, help_text="A GPU model, a model, a volume or a fee."
    )
    amount = serializers.DecimalField(max_digits=18, decimal_places=6, normalize_output=True)


class CommitmentSerializer(serializers.ModelSerializer[Commitment]):
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Commitment
        fields = ["cluster", "gpu_model", "gpus", "starts", "ends"]


class ContractSerializer(serializers.ModelSerializer[Contract]):
    tenant = serializers.CharField(source="tenant.slug")
    reserved = ReserveSerializer(many=True)
    prices = PriceSerializer(many=True)
    other_prices = OtherPriceSerializer(many=True)
    commitments = CommitmentSerializer(many=True)

    class Meta:
        model = Contract
        fields = [
            *("id", "tenant", "reference", "starts", "ends", "currency", "burst", "priority"),
            *("reserved", "prices", "other_prices", "purchase_order", "commitments"),
        ]


class TermsInput(Input):
    reference = serializers.CharField()
    starts = Moment()
    ends = Moment()
    currency = serializers.CharField()
    burst = serializers.IntegerField(required=False)
    priority = serializers.IntegerField(required=False)
    reserved = ReserveSerializer(many=True, default=list)
    prices = PriceSerializer(many=True, default=list)
    other_prices = OtherPriceSerializer(many=True, required=False)
    purchase_order = serializers.CharField(required=False, allow_blank=True)


class ContractInput(TermsInput):
    tenant = serializers.CharField()


def _terms(fields: dict[str, Any]) -> Terms:
    reserved = tuple(Reserve(**line) for line in fields.pop("reserved"))
    prices = tuple(Rate(**line) for line in fields.pop("prices"))
    if "other_prices" in fields:
        fields["other_prices"] = tuple(OtherRate(**line) for line in fields["other_prices"])
    return Terms(**fields, reserved=reserved, prices=prices)


class Contracts(Door, ReadOnlyModelViewSet[Contract]):
    """For staff, owners and billing contacts."""

    queryset = Contract.objects.none()
    filterset_class = filtered_by(tenant="tenant__slug", reference="reference")
    serializer_class = ContractSerializer

    def get_queryset(self) -> QuerySet[Contract]:
        if self.actor.tenant and not self.actor.can("view_billing", self.actor.tenant):
            return Contract.objects.none()
        return Contract.objects.select_related("tenant").prefetch_related(
            "reserved", "prices", "other_prices", "commitments__cluster"
        )

    @extend_schema(request=ContractInput)
    def create(self, request: Request) -> Response:
        """Staff only. One that would oversell the fleet is a 409, with the shortfall and its dates."""
        self.actor.require_staff()
        fields = self.body(ContractInput)
        contract = sign_contract(self.actor, self.actor.find_tenant(fields.pop("tenant")), _terms(fields))
        return Response(ContractSerializer(contract).data, status=201)

    @extend_schema(request=TermsInput)
    def update(self, request: Request, pk: str) -> Response:
        """Staff only. Replace the terms, from now on. `other_prices` and `purchase_order` stay if absent."""
        contract, fields = self.get_object(), self.body(TermsInput)
        kept = {
            name: getattr(terms_of(contract), name)
            for name in {"other_prices", "purchase_order"} - set(fields)
        }
        amend_contract(self.actor, contract, replace(_terms(fields), **kept))
        return self.retrieve(request)


class Offboarding(Door):
    @extend_schema(request=ReasonInput, responses=TenantSerializer)
    def post(self, request: Request, slug: str) -> Response:
        """Staff only, and for good. Work is cancelled and access ends; usage and the audit log stay."""
        tenant = self.actor.find_tenant(slug)
        offboard_tenant(self.actor, tenant, **self.body(ReasonInput))
        return Response(TenantSerializer(tenant).data)
