from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from scheduling.actions.idling import POLICY_FIELDS, set_idle_policy
from scheduling.models.telemetry import AttemptSample, IdlePolicy, IdleSpell
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.tiers import TIER_CHOICES


class HeldGpuSerializer(serializers.Serializer[Any]):
    node = serializers.CharField()
    index = serializers.IntegerField(help_text="Of the card on its node.")
    sliced = serializers.BooleanField(help_text="The workload holds MIG slices of it.")
    utilisation = serializers.FloatField(allow_null=True, help_text="In percent.")
    memory_used_mb = serializers.FloatField(allow_null=True)
    memory_total_mb = serializers.FloatField(allow_null=True)
    watts = serializers.FloatField(allow_null=True)
    celsius = serializers.FloatField(allow_null=True)


class GpuSampleSerializer(serializers.ModelSerializer[AttemptSample]):
    attempt = serializers.IntegerField(source="number")

    class Meta:
        model = AttemptSample
        fields = ["attempt", "at", "seconds", *AttemptSample.MEANS, *AttemptSample.PEAKS]


class WorkloadReadingsSerializer(serializers.Serializer[Any]):
    seen_at = serializers.DateTimeField(allow_null=True)
    emulated = serializers.BooleanField()
    watt_hours = serializers.FloatField(allow_null=True, help_text="What its GPUs have drawn while read.")
    gpus = HeldGpuSerializer(many=True, help_text="The latest readings of those that it holds now.")
    samples = GpuSampleSerializer(many=True)


class IdleSpellSerializer(serializers.ModelSerializer[IdleSpell]):
    workload = serializers.CharField(source="attempt.workload_id")
    name = serializers.CharField(source="attempt.workload.name")
    tenant = serializers.CharField(source="attempt.workload.project.tenant.slug")
    project = serializers.CharField(source="attempt.workload.project.slug")
    user = serializers.CharField(source="attempt.workload.user.email", allow_null=True)
    tier = serializers.CharField(source="attempt.workload.tier")
    cluster = serializers.CharField(source="attempt.cluster.name")
    reclaim_at = serializers.DateTimeField(allow_null=True)

    class Meta:
        model = IdleSpell
        fields = [
            *("id", "workload", "name", "tenant", "project", "user", "tier", "cluster", "state", "idle_gpus"),
            *("held_gpus", "since", "warned_at", "mailed_at", "reclaim_at", "ended_at"),
        ]


class IdleFilter(FilterSet):
    state = MultipleChoiceFilter(choices=IdleSpell.State.choices, distinct=False)
    tenant = CharFilter("attempt__workload__project__tenant__slug")
    cluster = CharFilter("attempt__cluster__name")


class IdleWorkloads(Door, mixins.ListModelMixin, GenericViewSet[IdleSpell]):
    """Staff only. Workloads that were warned of idle GPUs. Those that still are have the state `idle`."""

    queryset = IdleSpell.objects.none()
    serializer_class = IdleSpellSerializer
    filterset_class = IdleFilter
    ordering = ["-id"]

    def get_queryset(self) -> QuerySet[IdleSpell]:
        self.actor.require_staff()
        return IdleSpell.objects.select_related(
            "attempt__cluster", "attempt__workload__project__tenant", "attempt__workload__user"
        ).defer("attempt__verdicts", "attempt__workload__submission")


class IdlePolicySerializer(Input, serializers.ModelSerializer[IdlePolicy]):
    reclaim_tiers = serializers.ListField(child=serializers.ChoiceField(TIER_CHOICES), required=False)

    class Meta:
        model = IdlePolicy
        fields = POLICY_FIELDS


class IdlePolicyView(Door):
    @extend_schema(responses=IdlePolicySerializer)
    def get(self, request: Request) -> Response:
        """Staff only. When GPUs count as idle, and what follows."""
        self.actor.require_staff()
        return Response(IdlePolicySerializer(IdlePolicy.in_force()).data)

    @extend_schema(request=IdlePolicySerializer, responses=IdlePolicySerializer)
    def patch(self, request: Request) -> Response:
        """Staff only. A new threshold starts every GPU's idle time again."""
        self.actor.require_staff()
        set_idle_policy(self.actor, **self.body(IdlePolicySerializer))
        return self.get(request)
