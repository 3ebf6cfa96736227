"""Health rules and incidents. For staff."""

from typing import Any

from django.db.models import QuerySet
from django_filters import BooleanFilter, CharFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from federation.actions.clusters import find_cluster
from scheduling.actions.health_rules import add_rule, change_rule, remove_rule
from scheduling.actions.incidents import dismiss_incident, force_incident, real_incidents
from scheduling.models import HealthRule, Incident
from scheduling.models.incidents import REMEDIES, SIGNALS
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound


class HealthRuleChangeInput(Input):
    name = serializers.CharField(required=False)
    enabled = serializers.BooleanField(required=False)
    cluster = serializers.CharField(required=False, allow_null=True, help_text="Without one, all.")
    signal = serializers.ChoiceField(list(SIGNALS), required=False)
    threshold = serializers.FloatField(required=False, allow_null=True)
    xids = serializers.ListField(child=serializers.IntegerField(), required=False, max_length=200)
    lasting_seconds = serializers.IntegerField(required=False)
    quiet_seconds = serializers.IntegerField(required=False)
    remedy = serializers.ChoiceField(list(REMEDIES), required=False)
    automatic = serializers.BooleanField(required=False)
    patience_seconds = serializers.IntegerField(required=False, allow_null=True)
    check_script = serializers.CharField(required=False, allow_blank=True, max_length=20_000)


class HealthRuleInput(HealthRuleChangeInput):
    name = serializers.CharField()
    signal = serializers.ChoiceField(list(SIGNALS))


class HealthRuleSerializer(serializers.ModelSerializer[HealthRule]):
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    signal = serializers.CharField()
    remedy = serializers.CharField()
    xids = serializers.ListField(child=serializers.IntegerField())

    class Meta:
        model = HealthRule
        fields = ["id", *HealthRuleChangeInput().fields]


class HealthRules(Door, mixins.ListModelMixin, GenericViewSet[HealthRule]):
    queryset = HealthRule.objects.none()
    serializer_class = HealthRuleSerializer
    filterset_class = filtered_by(name="name")
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[HealthRule]:
        self.actor.require_staff()
        return HealthRule.objects.select_related("cluster")

    def _find(self, pk: str) -> HealthRule:
        if not self.actor.is_staff or (rule := self.get_queryset().filter(pk=pk).first()) is None:
            raise NotFound(f"There is no health rule {pk} that you can see.")
        return rule

    def _values(self, kind: type[Input]) -> dict[str, Any]:
        fields = self.body(kind)
        return fields | ({"cluster": find_cluster(fields["cluster"])} if fields.get("cluster") else {})

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(HealthRuleSerializer(self._find(pk)).data)

    @extend_schema(request=HealthRuleInput)
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        return Response(
            HealthRuleSerializer(add_rule(self.actor, **self._values(HealthRuleInput))).data, status=201
        )

    @extend_schema(request=HealthRuleChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        rule = change_rule(self.actor, self._find(pk), **self._values(HealthRuleChangeInput))
        return Response(HealthRuleSerializer(rule).data)

    def destroy(self, request: Request, pk: str) -> Response:
        remove_rule(self.actor, self._find(pk))
        return Response(status=204)


class IncidentSerializer(serializers.ModelSerializer[Incident]):
    cluster = serializers.CharField(source="machine.cluster.name")
    machine = serializers.CharField(source="machine.name")
    rule = serializers.CharField(source="rule.name")
    remedy = serializers.CharField()
    request = serializers.IntegerField(
        source="operation.request_id", allow_null=True, help_text="The change request for its BMC."
    )
    course = serializers.SerializerMethodField()

    class Meta:
        model = Incident
        fields = [
            *("id", "cluster", "machine", "rule", "finding", "present", "appearances", "remedy"),
            *("stage", "note", "course", "request", "check_job", "created_at", "ended_at"),
        ]

    def get_course(self, incident: Incident) -> list[dict[str, str]]:
        return [dict(zip(("stage", "at", "note"), row, strict=True)) for row in incident.course]


class IncidentFilter(FilterSet):
    cluster = CharFilter("machine__cluster__name")
    machine = CharFilter("machine__name")
    open = BooleanFilter("ended_at", "isnull")


class DismissalInput(Input):
    reason = serializers.CharField(max_length=1000)


class Incidents(Door, mixins.ListModelMixin, GenericViewSet[Incident]):
    queryset = Incident.objects.none()
    serializer_class = IncidentSerializer
    filterset_class = IncidentFilter
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[Incident]:
        self.actor.require_staff()
        return real_incidents()

    def _find(self, pk: str) -> Incident:
        if not self.actor.is_staff or (incident := real_incidents().filter(pk=pk).first()) is None:
            raise NotFound(f"There is no incident {pk} that you can see.")
        return incident

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(IncidentSerializer(self._find(pk)).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def force(self, request: Request, pk: str) -> Response:
        """Let its playbook begin, however many nodes are out."""
        return Response(IncidentSerializer(force_incident(self.actor, self._find(pk))).data)

    @extend_schema(request=DismissalInput)
    @action(detail=True, methods=["post"])
    def dismiss(self, request: Request, pk: str) -> Response:
        """Stop its playbook, and return its node to service unchecked."""
        incident = dismiss_incident(self.actor, self._find(pk), self.body(DismissalInput)["reason"])
        return Response(IncidentSerializer(incident).data)
