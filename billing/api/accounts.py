"""The month so far, and who invoices are from and to."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.actions.parties import BUYER_FIELDS, SELLER_FIELDS, set_buyer, set_seller
from billing.api.fields import Money, Month
from billing.models import Buyer, Seller
from billing.reading.outlook import outlooks
from billing.reading.parties import buyers_of, seller
from tenants.api.door import Door
from tenants.api.inputs import Input, Upload
from tenants.models import Tenant


class SubtotalSerializer(serializers.Serializer[Any]):
    description = serializers.CharField()
    project = serializers.CharField()
    quantity = serializers.FloatField()
    unit = serializers.CharField()
    amount = Money()


class OutlookSerializer(serializers.Serializer[Any]):
    month = Month()
    currency = serializers.CharField()
    so_far = Money(help_text="Before tax and credits.")
    forecast = Money(help_text="For the whole month, if use goes on as in the last seven days.")
    charges = SubtotalSerializer(many=True, source="subtotals")


class TenantQuery(Input):
    tenant = serializers.CharField(default="", help_text="Staff name one.")


class BuyerSerializer(serializers.ModelSerializer[Buyer]):
    class Meta:
        model = Buyer
        fields = BUYER_FIELDS


class SellerSerializer(serializers.ModelSerializer[Seller]):
    class Meta:
        model = Seller
        fields = SELLER_FIELDS


class BuyerInput(Input, BuyerSerializer):
    pass


class SellerInput(Input, SellerSerializer):
    logo = Upload(required=False, allow_blank=True, help_text="An image in Base64. Empty removes it.")

    class Meta(SellerSerializer.Meta):
        fields = [*SELLER_FIELDS, "logo"]  # type: ignore[assignment]


class OfATenant(Door):
    def tenant(self) -> Tenant:
        tenant = self.actor.find_tenant(self.query(TenantQuery)["tenant"])
        self.actor.require("view_billing", tenant)
        return tenant


class Spending(OfATenant):
    @extend_schema(parameters=[TenantQuery], responses=OutlookSerializer(many=True))
    def get(self, request: Request) -> Response:
        """This month, in each of the tenant's currencies."""
        return Response(OutlookSerializer(outlooks(self.tenant(), timezone.now()), many=True).data)


class BillingDetails(OfATenant):
    @extend_schema(parameters=[TenantQuery], responses=BuyerSerializer)
    def get(self, request: Request) -> Response:
        tenant = self.tenant()
        return Response(BuyerSerializer(buyers_of([tenant])[tenant.pk]).data)

    @extend_schema(parameters=[TenantQuery], request=BuyerInput, responses=BuyerSerializer)
    def patch(self, request: Request) -> Response:
        """A tenant may change its name, address and tax number."""
        set_buyer(self.actor, self.tenant(), **self.body(BuyerInput))
        return self.get(request)


class OperatorDetails(Door):
    @extend_schema(responses=SellerSerializer)
    def get(self, request: Request) -> Response:
        """Staff only. The operator, as its invoices name it."""
        self.actor.require_staff()
        return Response(SellerSerializer(seller()).data)

    @extend_schema(request=SellerInput, responses=SellerSerializer)
    def patch(self, request: Request) -> Response:
        self.actor.require_staff()
        set_seller(self.actor, **self.body(SellerInput))
        return self.get(request)
