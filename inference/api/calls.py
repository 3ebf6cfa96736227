from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.viewsets import ReadOnlyModelViewSet

from inference.gateway.records import Outcome
from inference.models import Call
from inference.windows import MILLI
from tenants.api.door import Door
from tenants.api.inputs import Input, Moment

LOOKUPS = {
    "from": "started_at__gte",
    "to": "started_at__lt",
    "model": "endpoint__name",
    "key": "key",
    "outcome": "outcome",
    "estimated": "estimated",
}


class CallSerializer(serializers.ModelSerializer[Call]):
    tenant = serializers.CharField(source="project.tenant.slug")
    project = serializers.CharField(source="project.slug")
    model = serializers.CharField(source="endpoint.name")
    units = serializers.SerializerMethodField(help_text="What it took from the budget.")

    class Meta:
        model = Call
        fields = [
            *("id", "tenant", "project", "key", "model", "started_at", "ms", "first_byte_ms", "outcome"),
            *("input_tokens", "output_tokens", "units", "estimated"),
        ]

    def get_units(self, call: Call) -> float:
        return call.milliunits / MILLI


class CallQuery(Input):
    to = Moment(required=False, help_text="Those that started before this.")
    tenant = serializers.CharField(required=False)
    project = serializers.CharField(required=False)
    model = serializers.CharField(required=False)
    key = serializers.IntegerField(required=False, help_text="Its id.")
    outcome = serializers.ChoiceField([outcome.value for outcome in Outcome], required=False)
    estimated = serializers.BooleanField(required=False)
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(required=False)

    def get_fields(self) -> dict[str, Any]:
        return {"from": Moment(required=False), **super().get_fields()}


@extend_schema_view(list=extend_schema(parameters=[CallQuery]))
class Calls(Door, ReadOnlyModelViewSet[Call]):
    """Your projects' requests at the gateway, newest first. A call's id is its `x-request-id`."""

    queryset = Call.objects.none()
    serializer_class = CallSerializer
    lookup_value_regex = "[^/]+"
    ordering = ["-started_at"]

    def get_queryset(self) -> QuerySet[Call]:
        query = {} if self.detail else self.query(CallQuery)
        calls = Call.objects.filter(
            **{lookup: query[name] for name, lookup in LOOKUPS.items() if name in query}
        )
        projects = self.actor.projects()
        if "tenant" in query:
            projects = projects.filter(tenant=self.actor.find_tenant(query["tenant"]))
        if "project" in query:
            projects = projects.filter(pk=self.actor.project(query["project"], query.get("tenant", "")).pk)
        if "key" in query:
            projects = projects.filter(keys=query["key"])
        if not self.actor.is_staff or query.keys() & {"tenant", "project", "key"}:
            # Given the ids themselves, PostgreSQL knows how rare they are, and chooses its index by that.
            calls = calls.filter(project__in=list(projects.values_list("pk", flat=True)))
        return calls.select_related("project__tenant", "endpoint")
