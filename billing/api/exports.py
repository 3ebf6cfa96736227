"""Exports that run on a schedule."""

from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, URLResolver
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import GenericViewSet

from billing.actions.exports import add_schedule, change_schedule, remove_schedule
from billing.exports.formats import Dialect, Format
from billing.exports.selection import GROUPS
from billing.models.exports import ExportSchedule
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound


class ExportScheduleChangeInput(Input):
    format = serializers.ChoiceField(Format.values, required=False)
    dialect = serializers.ChoiceField(
        Dialect.values, required=False, allow_blank=True, help_text="Empty is excel for csv, or else plain."
    )
    group_by = serializers.ListField(child=serializers.ChoiceField(GROUPS), required=False)
    institution = serializers.CharField(required=False, allow_blank=True)
    paused = serializers.BooleanField(required=False)
    next_day = serializers.DateField(
        required=False, help_text="A day in the next period to write. At first, the last that is over."
    )


class ExportScheduleInput(ExportScheduleChangeInput):
    name = serializers.CharField(help_text="Of its folder and its files.")
    every = serializers.ChoiceField(ExportSchedule.Every.values)
    tenant = serializers.CharField(required=False, allow_null=True, help_text="Without one, all of them.")


class ExportScheduleSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    every = serializers.ChoiceField(ExportSchedule.Every.values)
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    format = serializers.ChoiceField(Format.values)
    dialect = serializers.ChoiceField(Dialect.values, allow_blank=True)
    group_by = serializers.ListField(child=serializers.ChoiceField(GROUPS))
    institution = serializers.CharField()
    paused = serializers.BooleanField()
    next_day = serializers.DateField()
    last_file = serializers.CharField()
    written_at = serializers.DateTimeField(allow_null=True)
    error = serializers.CharField(help_text="Why its last try failed.")
    failing_since = serializers.DateTimeField(allow_null=True)


class ExportSchedules(Door, mixins.ListModelMixin, GenericViewSet[ExportSchedule]):
    """Files that a worker writes each day or month. For staff."""

    queryset = ExportSchedule.objects.none()
    serializer_class = ExportScheduleSerializer
    filterset_class = filtered_by(tenant="tenant__slug", name="name")
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[ExportSchedule]:
        self.actor.require_staff()
        return ExportSchedule.objects.select_related("tenant")

    def _find(self, pk: str) -> ExportSchedule:
        if not self.actor.is_staff or (schedule := self.get_queryset().filter(pk=pk).first()) is None:
            raise NotFound(f"There is no scheduled export {pk} that you can see.")
        return schedule

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(ExportScheduleSerializer(self._find(pk)).data)

    @extend_schema(request=ExportScheduleInput)
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        fields = self.body(ExportScheduleInput)
        slug = fields.pop("tenant", None)
        schedule = add_schedule(self.actor, tenant=self.actor.find_tenant(slug) if slug else None, **fields)
        return Response(ExportScheduleSerializer(schedule).data, status=201)

    @extend_schema(request=ExportScheduleChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        schedule = change_schedule(self.actor, self._find(pk), **self.body(ExportScheduleChangeInput))
        return Response(ExportScheduleSerializer(schedule).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """Its files stay."""
        remove_schedule(self.actor, self._find(pk))
        return Response(status=204)


router = SimpleRouter()
router.register("export-schedules", ExportSchedules, "export-schedule")
urlpatterns: list[URLPattern | URLResolver] = router.urls
