"""Service levels, how they stand, and the events that they are measured from."""

from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, URLResolver
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import GenericViewSet

from billing.actions.levels import TERMS, add_level, change_level, remove_level
from billing.levels.budget import Health
from billing.levels.results import (
    Result,
    covering,
    month_named,
    require_billing,
    results_of,
    this_month,
    visible_levels,
)
from billing.models.levels import Outage, ServiceLevel, Wait
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound
from tenants.models import Contract

MONTH = OpenApiParameter("month", description="Such as 2026-03. By default, this one.")


def _decimal(places: int, help_text: str = "", **options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(max_digits=24, decimal_places=places, help_text=help_text, **options)


class LevelResultSerializer(serializers.Serializer[Any]):
    health = serializers.ChoiceField([health.value for health in Health])
    attainment = _decimal(4, "In percent, so far.", allow_null=True)
    unit = serializers.CharField(help_text="Of total, bad, budget and budget_left.")
    total = _decimal(3)
    bad = _decimal(3)
    budget = _decimal(3, "How much may be bad.")
    budget_left = _decimal(3, "Below zero once it is spent.")
    budget_used = _decimal(3, "In percent.")
    burn_rate = _decimal(3, "In the last hour. At 1, the budget lasts exactly the month.")


class ServiceLevelChangeInput(Input):
    objective = _decimal(4, "In percent, such as 99.5.", required=False)
    threshold_seconds = _decimal(3, "For start_time and endpoint_latency.", required=False, allow_null=True)
    credit_percent = _decimal(2, required=False)


class ServiceLevelInput(ServiceLevelChangeInput):
    tenant = serializers.CharField()
    contract = serializers.CharField(help_text="Its reference.")
    indicator = serializers.ChoiceField(ServiceLevel.Indicator.choices)
    subject = serializers.CharField(default="", allow_blank=True, help_text="A GPU model, or a model's name.")
    objective = _decimal(4, "In percent, such as 99.5.")


class ServiceLevelSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField()
    tenant = serializers.CharField()
    contract = serializers.CharField()
    indicator = serializers.ChoiceField(ServiceLevel.Indicator.choices)
    subject = serializers.CharField(allow_blank=True)
    month = serializers.CharField()
    objective = _decimal(4, "As it was in that month, like the threshold and the credit.")
    threshold_seconds = _decimal(3, allow_null=True)
    credit_percent = _decimal(2)
    result = LevelResultSerializer(allow_null=True, help_text="Null if it doesn't cover the month.")


def _result(result: Result | None) -> dict[str, object] | None:
    if result is None:
        return None
    return {
        "health": result.budget.health,
        "attainment": result.attainment,
        "unit": result.unit,
        **result.figures(),
    }


class ServiceLevels(Door, GenericViewSet[ServiceLevel]):
    """For staff, and a tenant's owners and billing contacts. Only staff change them."""

    queryset = ServiceLevel.objects.none()
    serializer_class = ServiceLevelSerializer
    filterset_class = filtered_by(
        tenant="contract__tenant__slug", contract="contract__reference", indicator="indicator"
    )
    lookup_value_regex = r"\d{1,18}"

    def _find(self, pk: str | int) -> ServiceLevel:
        if (level := visible_levels(self.actor).filter(pk=pk).first()) is None:
            raise NotFound(f"There is no service level {pk} that you can see.")
        return level

    def _shown(self, levels: Sequence[ServiceLevel], *, asked: bool = False) -> Sequence[Any]:
        month = month_named(self.request.query_params.get("month", "")) if asked else this_month()
        results = {result.level.pk: result for result in results_of(levels, month)}
        rows = (
            {"id": level.pk, "tenant": level.contract.tenant.slug, "contract": level.contract.reference}
            | {"indicator": level.indicator, "subject": level.subject, "month": f"{month:%Y-%m}"}
            | {name: getattr(level.terms_in(month), name) for name in TERMS}
            | {"result": _result(results.get(level.pk))}
            for level in levels
        )
        return [ServiceLevelSerializer(row).data for row in rows]

    @extend_schema(parameters=[MONTH])
    def list(self, request: Request) -> Response:
        levels = visible_levels(self.actor).filter(
            covering(month_named(request.query_params.get("month", "")))
        )
        page = self.paginate_queryset(self.filter_queryset(levels)) or []
        return self.get_paginated_response(self._shown(page, asked=True))

    @extend_schema(parameters=[MONTH])
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(self._shown([self._find(pk)], asked=True)[0])

    @extend_schema(request=ServiceLevelInput)
    def create(self, request: Request) -> Response:
        """It covers this month, and later ones."""
        self.actor.require_staff()
        fields = self.body(ServiceLevelInput)
        tenant, reference = self.actor.find_tenant(fields.pop("tenant")), fields.pop("contract")
        if (contract := Contract.objects.filter(tenant=tenant, reference=reference).first()) is None:
            raise NotFound(f"Tenant {tenant.slug} has no contract {reference[:60]!r}.")
        return Response(self._shown([add_level(self.actor, contract, **fields)])[0], status=201)

    @extend_schema(request=ServiceLevelChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Months that are over keep their terms."""
        change_level(self.actor, self._find(pk), **self.body(ServiceLevelChangeInput))
        return Response(self._shown([self._find(pk)])[0])

    def destroy(self, request: Request, pk: str) -> Response:
        """It still covers the months that are over."""
        remove_level(self.actor, self._find(pk))
        return Response(status=204)


class OutageSerializer(serializers.ModelSerializer[Outage]):
    tenant = serializers.CharField(source="contract.tenant.slug")
    contract = serializers.CharField(source="contract.reference")

    class Meta:
        model = Outage
        fields = ["id", "tenant", "contract", "cluster", "gpu_model", "gpus", "since", "until"]


class WaitSerializer(serializers.ModelSerializer[Wait]):
    tenant = serializers.CharField(source="tenant.slug")
    workload = serializers.CharField(source="workload_id")

    class Meta:
        model = Wait
        fields = ["id", "tenant", "workload", "gpu_model", "since", "until", "started"]


class Outages(Door, mixins.ListModelMixin, GenericViewSet[Outage]):
    """When reserved GPUs were missing, the latest first."""

    queryset = Outage.objects.none()
    serializer_class = OutageSerializer
    filterset_class = filtered_by(tenant="contract__tenant__slug", cluster="cluster", gpu_model="gpu_model")
    ordering = ("-id",)

    def get_queryset(self) -> QuerySet[Outage]:
        require_billing(self.actor)
        return Outage.objects.select_related("contract__tenant")


class Waits(Door, mixins.ListModelMixin, GenericViewSet[Wait]):
    """How long guaranteed work waited once it could have started, the latest first."""

    queryset = Wait.objects.none()
    serializer_class = WaitSerializer
    filterset_class = filtered_by(tenant="tenant__slug", workload="workload__id")
    ordering = ("-id",)

    def get_queryset(self) -> QuerySet[Wait]:
        require_billing(self.actor)
        return Wait.objects.exclude(since=None).select_related("tenant")


router = SimpleRouter()
router.register("service-levels", ServiceLevels, "service-level")
router.register("outages", Outages, "outage")
router.register("waits", Waits, "wait")
urlpatterns: list[URLPattern | URLResolver] = router.urls
