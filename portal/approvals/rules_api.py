from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from portal.approvals.rules import SETTINGS, UNITS, create_rule, delete_rule, update_rule
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.models.approvals import ApprovalRule, Kind

SIZE: dict[str, Any] = {"min_value": 1, "max_value": 10**15}


class ApprovalRuleSerializer(serializers.ModelSerializer[ApprovalRule]):
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)

    class Meta:
        model = ApprovalRule
        fields = ["id", "kind", "tenant", *SETTINGS]


class RuleChangeInput(Input):
    name = serializers.CharField(required=False, max_length=100)
    per = serializers.CharField(required=False, allow_blank=True, help_text="Of the quota or the budget.")
    only = serializers.CharField(required=False, allow_blank=True, help_text="A GPU model, volume or model.")
    most = serializers.IntegerField(required=False, allow_null=True, help_text="For one request.", **SIZE)
    total = serializers.IntegerField(required=False, **SIZE)
    days = serializers.IntegerField(
        required=False,
        allow_null=True,
        min_value=1,
        max_value=3660,
        help_text="Of the total. Null is for ever.",
    )


class RuleInput(RuleChangeInput):
    kind = serializers.ChoiceField(Kind.values)
    tenant = serializers.CharField(required=False, help_text="By default, every tenant.")
    name = serializers.CharField(max_length=100)
    total = serializers.IntegerField(help_text=f"For one tenant's requests together. {UNITS}", **SIZE)


class RuleQuery(serializers.Serializer[Any]):
    kind = serializers.ChoiceField(Kind.values, required=False)
    tenant = serializers.CharField(source="tenant__slug", required=False)


class ApprovalRules(Door, ReadOnlyModelViewSet[ApprovalRule]):
    """Staff only."""

    queryset = ApprovalRule.objects.none()
    serializer_class = ApprovalRuleSerializer
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[ApprovalRule]:
        if not self.actor.is_staff:
            return ApprovalRule.objects.none()
        return ApprovalRule.objects.select_related("tenant")

    @extend_schema(parameters=[RuleQuery])
    def list(self, request: Request) -> Response:
        self.actor.require_staff()
        rows = self.paginate_queryset(self.get_queryset().filter(**self.query(RuleQuery)))
        return self.get_paginated_response(ApprovalRuleSerializer(rows, many=True).data)

    @extend_schema(request=RuleInput)
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        fields = self.body(RuleInput)
        slug = fields.pop("tenant", "")
        rule = create_rule(self.actor, tenant=self.actor.find_tenant(slug) if slug else None, **fields)
        return Response(ApprovalRuleSerializer(rule).data, status=201)

    @extend_schema(request=RuleChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        update_rule(self.actor, self.get_object(), **self.body(RuleChangeInput))
        return self.retrieve(request)

    def destroy(self, request: Request, pk: str) -> Response:
        delete_rule(self.actor, self.get_object())
        return Response(status=204)
