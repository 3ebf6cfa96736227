from typing import Any

from django.db.models import Prefetch, QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet, ReadOnlyModelViewSet

from scheduling.actions.quotas import (
    amount_of,
    end_override,
    override_quota,
    remove_quota,
    set_quota,
    visible_quotas,
)
from scheduling.api.serializers import OrNull
from scheduling.models import Period, Quota, QuotaOverride, Share
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.terms import allowed, used_so_far
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, Moment, ReasonInput
from tenants.errors import NotFound, Refused
from tenants.models import Institution, Project, Tenant


def _amount(help_text: str = "", **options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(16, 4, coerce_to_string=False, help_text=help_text, **options)


@extend_schema_field(float)
class Gpus(serializers.Field[int, float, float, Any]):
    def to_representation(self, units: Any) -> float:
        return units / UNITS_PER_GPU


class ShareSerializer(serializers.ModelSerializer[Share]):
    tenant = serializers.CharField(source="tenant.slug")
    cluster = serializers.CharField(source="cluster.name")
    gpus = Gpus(source="granted", help_text="The limit that the cluster should have.")
    held = Gpus(help_text="More than `gpus` until the cluster has confirmed that, and vacated the rest.")

    class Meta:
        model = Share
        fields = ["tenant", "quota", "cluster", "account", "unix_user", "partition", "gpus", "held"]


class OverrideSerializer(serializers.ModelSerializer[QuotaOverride]):
    amount = _amount()

    class Meta:
        model = QuotaOverride
        fields = ["amount", "reason", "granted_by", "expires_at"]


class QuotaSerializer(serializers.ModelSerializer[Quota]):
    tenant = serializers.CharField(source="tenant.slug")
    project = serializers.CharField(source="project.slug", allow_null=True)
    institution = serializers.CharField(source="institution.slug", allow_null=True)
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    gpu_model = OrNull()
    per = OrNull(help_text="With a period the amounts are GPU-hours, and otherwise GPUs at once.")
    title = serializers.CharField()
    amount = _amount()
    allowed = serializers.SerializerMethodField(help_text="The amount, or its override's.")
    used = serializers.SerializerMethodField()
    override = serializers.SerializerMethodField()

    class Meta:
        model = Quota
        fields = [
            *("id", "title", "tenant", "project", "institution", "cluster", "gpu_model", "per"),
            *("amount", "allowed", "used", "override"),
        ]

    def get_allowed(self, quota: Quota) -> float:
        return float(allowed(quota))

    def get_used(self, quota: Quota) -> float:
        return float(used_so_far(quota, timezone.now()))

    @extend_schema_field(OverrideSerializer(allow_null=True))
    def get_override(self, quota: Quota) -> object:
        return next((OverrideSerializer(override).data for override in quota.overrides.all()), None)


class QuotaInput(Input):
    tenant = serializers.CharField(default="", help_text="Alone, it makes the quota the whole tenant's.")
    project = serializers.CharField(default="")
    institution = serializers.CharField(default="")
    gpus = serializers.IntegerField(required=False, help_text="At once.")
    gpu_hours = _amount("In each period.", required=False)
    per = serializers.ChoiceField(Period.choices, required=False)
    cluster = serializers.CharField(default="")
    gpu_model = serializers.CharField(default="")


class OverrideInput(ReasonInput):
    amount = _amount("In the quota's own unit.")
    expires_at = Moment()


class Quotas(Door, ReadOnlyModelViewSet[Quota]):
    """Members see those that count their work."""

    queryset = Quota.objects.none()
    filterset_class = filtered_by(
        tenant="tenant__slug", project="project__slug", cluster="cluster__name", gpu_model="gpu_model"
    )
    serializer_class = QuotaSerializer

    def get_queryset(self) -> QuerySet[Quota]:
        current = QuotaOverride.objects.filter(expires_at__gt=timezone.now())
        return visible_quotas(self.actor).prefetch_related(Prefetch("overrides", current))

    def _show(self, quota: Quota, status: int = 200) -> Response:
        return Response(QuotaSerializer(self.get_queryset().get(pk=quota.pk)).data, status=status)

    def _holder(self, tenant: str, project: str, institution: str) -> Tenant | Project | Institution:
        if project and institution:
            raise Refused("A quota is a project's or an institution's, and not both.")
        if project:
            return self.actor.project(project, tenant)
        found = self.actor.find_tenant(tenant)
        holder = Institution.objects.filter(tenant=found, slug=institution).first() if institution else found
        if holder is None:
            raise NotFound(f"Tenant {found.slug} has no institution {institution[:40]!r}.")
        return holder

    @extend_schema(request=QuotaInput)
    def create(self, request: Request) -> Response:
        """Staff only. If its holder has one for the same cluster, model and period, that one is changed."""
        self.actor.require_staff()
        fields = self.body(QuotaInput)
        holder = self._holder(fields.pop("tenant"), fields.pop("project"), fields.pop("institution"))
        amount = amount_of(fields.pop("gpus", None), fields.pop("gpu_hours", None), fields.get("per", ""))
        return self._show(set_quota(self.actor, holder, amount, **fields)[0], 201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Staff only."""
        remove_quota(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=OverrideInput)
    @action(detail=True, methods=["post"])
    def override(self, request: Request, pk: str) -> Response:
        """Staff only. It replaces any earlier override."""
        quota = self.get_object()
        override_quota(self.actor, quota, **self.body(OverrideInput))
        return self._show(quota)

    @extend_schema(responses={200: QuotaSerializer})
    @override.mapping.delete
    def end_override(self, request: Request, pk: str) -> Response:
        """Staff only."""
        quota = self.get_object()
        end_override(self.actor, quota)
        return self._show(quota)


class Shares(Door, mixins.ListModelMixin, GenericViewSet[Share]):
    """For staff, owners and billing contacts. One with no quota is a share of the burst ceiling."""

    queryset = Share.objects.none()
    filterset_class = filtered_by(tenant="tenant__slug", cluster="cluster__name")
    serializer_class = ShareSerializer

    def get_queryset(self) -> QuerySet[Share]:
        if self.actor.tenant and not self.actor.can("view_billing", self.actor.tenant):
            return Share.objects.none()
        return Share.objects.select_related("tenant", "cluster")
