from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from inference.actions.budgets import override_budget, set_budget
from inference.models import BudgetOverride
from inference.reading.budgets import windows_of
from inference.windows import Per
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.models import Project


class BudgetOverrideSerializer(serializers.ModelSerializer[BudgetOverride]):
    class Meta:
        model = BudgetOverride
        fields = ["units", "granted_by", "reason", "created_at"]


class BudgetWindowSerializer(serializers.Serializer[Any]):
    starts = serializers.DateTimeField()
    ends = serializers.DateTimeField()
    cap = serializers.IntegerField(allow_null=True, help_text="The override's, or else the budget.")
    spent = serializers.FloatField()
    left = serializers.FloatField(allow_null=True)
    budget = serializers.IntegerField(allow_null=True, help_text="As it was when the window opened.")
    next = serializers.IntegerField(source="next_budget", allow_null=True, help_text="The next window's cap.")
    override = BudgetOverrideSerializer(allow_null=True)


class BudgetSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    project = serializers.CharField()
    day = BudgetWindowSerializer()
    week = BudgetWindowSerializer()


class BudgetInput(Input):
    day = serializers.IntegerField(required=False, allow_null=True, help_text="In units. Null lifts the cap.")
    week = serializers.IntegerField(required=False, allow_null=True)


class BudgetOverrideInput(Input):
    per = serializers.ChoiceField([per.value for per in Per])
    units = serializers.IntegerField(help_text="The whole cap, and not an addition to it.")
    reason = serializers.CharField(help_text="The project's members see it.")


def _budgets(projects: Sequence[Project]) -> list[Any]:
    windows = windows_of(projects, timezone.now())
    rows = (
        {"tenant": project.tenant.slug, "project": project.slug, **{w.per: w for w in windows[project.pk]}}
        for project in projects
    )
    return [BudgetSerializer(row).data for row in rows]


@extend_schema(
    parameters=[OpenApiParameter("tenant", description="Tells like-named projects apart, for staff.")]
)
class Budgets(Door, GenericViewSet[Project]):
    """Each project's windows that are open now: the UTC day, and the week from Monday."""

    queryset = Project.objects.none()
    serializer_class = BudgetSerializer
    lookup_field = "slug"

    def get_queryset(self) -> QuerySet[Project]:
        tenant = self.request.query_params.get("tenant")
        return self.actor.projects().filter(tenant__slug=tenant) if tenant else self.actor.projects()

    def _project(self) -> Project:
        return self.actor.project(self.kwargs["slug"], self.request.query_params.get("tenant", ""))

    def list(self, request: Request) -> Response:
        return self.get_paginated_response(_budgets(self.paginate_queryset(self.get_queryset()) or []))

    def retrieve(self, request: Request, slug: str) -> Response:
        return Response(_budgets([self._project()])[0])

    @extend_schema(request=BudgetInput)
    @transaction.atomic
    def partial_update(self, request: Request, slug: str) -> Response:
        """Staff only. A window that has a cap and has been used keeps it, and the next takes the new one."""
        project = self._project()
        self.actor.require_staff()
        for per, units in self.body(BudgetInput).items():
            set_budget(self.actor, project, per, units)
        return self.retrieve(request, slug)

    @extend_schema(request=BudgetOverrideInput)
    @action(detail=True, methods=["post"])
    def override(self, request: Request, slug: str) -> Response:
        """Staff only. Another cap for the window that is open now."""
        override_budget(self.actor, self._project(), **self.body(BudgetOverrideInput))
        return self.retrieve(request, slug)
