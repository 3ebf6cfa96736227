from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from portal.approvals import actions, reading
from portal.approvals.inputs import INPUTS, KindInput
from portal.approvals.kinds import ASKS
from scheduling.actions.quotas import amount_of
from tenants.api.door import Door
from tenants.api.inputs import Input, Moment
from tenants.models.approvals import Approval, Kind

FILTERS = {"state": "state", "kind": "kind", "tenant": "tenant__slug", "project": "project__slug"}


class ChangeSerializer(serializers.Serializer[Any]):
    what = serializers.CharField()
    old = serializers.CharField(allow_blank=True, help_text="Empty if there was nothing before.")
    new = serializers.CharField()


class EffectSerializer(serializers.Serializer[Any]):
    changes = ChangeSerializer(many=True)
    notes = serializers.ListField(child=serializers.CharField())
    obstacle = serializers.CharField(allow_blank=True, help_text="Why it can't be granted, if it can't.")
    digest = serializers.CharField(help_text="Send it as `seen` to approve these changes.")


class ApprovalSerializer(serializers.ModelSerializer[Approval]):
    tenant = serializers.CharField(source="tenant.slug")
    project = serializers.CharField(source="project.slug", allow_null=True)
    requester = serializers.CharField(source="requester.email")
    asked = serializers.DictField()
    effect = serializers.SerializerMethodField(
        help_text="What it would do now or, once approved, what it did."
    )

    class Meta:
        model = Approval
        fields = [
            *("id", "kind", "title", "state", "tenant", "project", "requester", "reason", "asked", "effect"),
            *("desk", "created_at", "decided_by", "decided_at", "note"),
        ]

    @extend_schema_field(EffectSerializer)
    def get_effect(self, approval: Approval) -> Any:
        return EffectSerializer(self.context["effects"][approval.pk]).data


class ApprovalQuery(serializers.Serializer[Any]):
    state = serializers.ChoiceField(Approval.State.values, required=False)
    kind = serializers.ChoiceField(Kind.values, required=False)
    tenant = serializers.CharField(required=False)
    project = serializers.CharField(required=False)
    mine = serializers.BooleanField(default=False, help_text="Only those that you made.")
    inbox = serializers.BooleanField(default=False, help_text="Only those that you may decide now.")


class ApproveInput(Input):
    seen = serializers.CharField(help_text="The `effect.digest` that you read.")
    note = serializers.CharField(default="", allow_blank=True, max_length=1000)
    expires_at = Moment(required=False, help_text="For a project or a renewal: another end than it asks for.")


class RejectInput(Input):
    note = serializers.CharField(max_length=1000, help_text="Whoever asked reads it.")


class Approvals(Door, ReadOnlyModelViewSet[Approval]):
    queryset = Approval.objects.none()
    serializer_class = ApprovalSerializer
    ordering = ["-id"]
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[Approval]:
        return reading.visible_approvals(self.actor)

    def _shown(self, rows: Sequence[Approval]) -> Any:
        return ApprovalSerializer(
            rows, many=True, context={"effects": reading.effects_of(self.actor, rows)}
        ).data

    @extend_schema(parameters=[ApprovalQuery])
    def list(self, request: Request) -> Response:
        """Your own requests and your projects'. An owner sees all of the tenant's."""
        asked = self.query(ApprovalQuery)
        rows = reading.inbox(self.actor) if asked["inbox"] else self.get_queryset()
        rows = rows.filter(**{column: asked[name] for name, column in FILTERS.items() if name in asked})
        if asked["mine"]:
            rows = rows.filter(requester=self.actor.user)
        return self.get_paginated_response(self._shown(self.paginate_queryset(rows) or []))

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(self._shown([self.get_object()])[0])

    @extend_schema(
        request=PolymorphicProxySerializer("Ask", dict(INPUTS), resource_type_field_name="kind"),
        responses={201: ApprovalSerializer},
    )
    def create(self, request: Request) -> Response:
        """With a member's token. A rule may approve it at once. Sent again, it gives the same request."""
        _ = self.actor.member_of
        fields = self.body(INPUTS[self.body(KindInput)["kind"]])
        kind, reason, project = fields.pop("kind"), fields.pop("reason"), fields.pop("project", "")
        if kind == Kind.QUOTA:
            amount = amount_of(fields.pop("gpus", None), fields.pop("gpu_hours", None), fields.get("per", ""))
            fields["amount"] = Decimal(amount)
        wish = ASKS[kind](**fields)
        approval = actions.ask(self.actor, wish, self.actor.project(project) if project else None, reason)
        return Response(self._shown([approval])[0], status=201)

    @extend_schema(request=ApproveInput)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: str) -> Response:
        """It is applied at once. If its effect is no longer the one that was seen, that is a 409."""
        actions.approve(self.actor, self.get_object(), **self.body(ApproveInput))
        return self.retrieve(request, pk)

    @extend_schema(request=RejectInput)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, pk: str) -> Response:
        actions.reject(self.actor, self.get_object(), **self.body(RejectInput))
        return self.retrieve(request, pk)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, pk: str) -> Response:
        """For whoever made it."""
        actions.withdraw(self.actor, self.get_object())
        return self.retrieve(request, pk)
