"""The staff's report."""

from datetime import date
from typing import Any

from django.urls import URLPattern, URLResolver, path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.actions.reports import set_utilisation_target
from billing.reports.capacity import Hours
from billing.reports.report import MOST_DAYS, USUAL_AHEAD, draw_up, utilisation_target
from billing.reports.scope import DAY
from tenants.api.door import Door
from tenants.api.inputs import Input

HOURS = ("capacity", "sold", "allocated", "idle", "guaranteed", "flexible", "reclaimable", "serving")


class Figure(serializers.FloatField):
    def to_representation(self, value: Any) -> Any:
        return round(float(value), 3)


def _amounts(help_text: str) -> serializers.DictField:
    return serializers.DictField(child=serializers.CharField(), help_text=help_text)


class ReportQuery(Input):
    to = serializers.DateField(required=False, help_text="The day after the last. By default, tomorrow.")
    gpu_model = serializers.CharField(required=False, max_length=60)
    cluster = serializers.CharField(required=False, max_length=40)
    ahead = serializers.IntegerField(
        default=USUAL_AHEAD, min_value=1, max_value=MOST_DAYS, help_text="The days in `left_to_sell`."
    )

    def get_fields(self) -> dict[str, Any]:
        first = serializers.DateField(required=False, help_text="By default, 30 days before `to`.")
        return {"from": first, **super().get_fields()}


class ReportHoursSerializer(serializers.Serializer[Any]):
    """In GPU-hours."""

    capacity = Figure()
    sold = Figure(help_text="Reserved by contracts, and booked.")
    allocated = Figure(help_text="The sum of guaranteed, flexible, reclaimable and serving.")
    idle = Figure()
    guaranteed = Figure()
    flexible = Figure()
    reclaimable = Figure()
    serving = Figure(help_text="By the replicas of shared models.")
    utilisation = Figure(allow_null=True, help_text="Allocated, in percent of capacity.")


class ReportDaySerializer(ReportHoursSerializer):
    day = serializers.DateField()


class ReportModelSerializer(ReportHoursSerializer):
    gpu_model = serializers.CharField(allow_blank=True)


class ReportRevenueSerializer(serializers.Serializer[Any]):
    gpu_model = serializers.CharField(allow_blank=True)
    currency = serializers.CharField()
    total = serializers.CharField()
    by_source = _amounts("Of reserved, reservation, flexible, reclaimable and endpoint.")


class ReportSpareSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(allow_blank=True, help_text="A GPU model, or a shared model.")
    gpu_hours = Figure()
    earned = _amounts("By currency.")
    per_gpu_hour = _amounts("By currency.")


class ReportSharedModelSerializer(ReportSpareSerializer):
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()


class ReportUnsoldSerializer(serializers.Serializer[Any]):
    gpu_model = serializers.CharField()
    first = serializers.DateField()
    last = serializers.DateField(help_text="Included.")
    gpus = serializers.IntegerField(help_text="The most that a contract for any one of the days can reserve.")
    sellable = serializers.IntegerField()


class ReportSerializer(serializers.Serializer[Any]):
    target = Figure(help_text="The utilisation that staff aim for, in percent.")
    recorded_since = serializers.DateTimeField(allow_null=True, help_text="Earlier capacity is assumed.")
    total = ReportHoursSerializer()
    days = ReportDaySerializer(many=True)
    gpu_models = ReportModelSerializer(many=True)
    revenue = ReportRevenueSerializer(many=True)
    reclaimable = ReportSpareSerializer(many=True)
    shared_models = ReportSharedModelSerializer(many=True)
    left_to_sell = ReportUnsoldSerializer(many=True)


class UtilisationTargetSerializer(Input):
    percent = serializers.DecimalField(max_digits=4, decimal_places=1)


def _row(hours: Hours, **key: object) -> dict[str, object]:
    return {name: getattr(hours, name) for name in (*HOURS, "utilisation")} | key


class FleetReport(Door):
    @extend_schema(parameters=[ReportQuery], responses=ReportSerializer)
    def get(self, request: Request) -> Response:
        """Staff only. Days are in the billing time zone, and today counts up to now."""
        self.actor.require_staff()
        asked = self.query(ReportQuery)
        first, after = asked.pop("from", None), asked.pop("to", None)
        report = draw_up(self.actor, first, after and max(after, date.min + DAY) - DAY, **asked)
        same = ("target", "recorded_since", "total", "revenue", "reclaimable", "shared_models")
        shown = {name: getattr(report, name) for name in same} | {
            "days": [_row(hours, day=day) for day, hours in report.by_day.items()],
            "gpu_models": [_row(hours, gpu_model=model) for model, hours in report.by_model.items()],
            "left_to_sell": report.unsold,
        }
        return Response(ReportSerializer(shown).data)


class Target(Door):
    """Staff only. The utilisation that reports are set against."""

    serializer_class = UtilisationTargetSerializer

    def get(self, request: Request) -> Response:
        self.actor.require_staff()
        return Response(UtilisationTargetSerializer(utilisation_target()).data)

    def put(self, request: Request) -> Response:
        self.actor.require_staff()
        set_utilisation_target(self.actor, **self.body(UtilisationTargetSerializer))
        return self.get(request)


urlpatterns: list[URLPattern | URLResolver] = [
    path("report/", FleetReport.as_view(), name="report"),
    path("report/target/", Target.as_view(), name="report-target"),
]
