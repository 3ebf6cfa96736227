from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.clusters import find_cluster
from scheduling.actions import reserving
from scheduling.models import Maintenance, Reservation
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, Moment, ReasonInput
from tenants.errors import Refused

WINDOW = ("id", "cluster", "nodes", "starts", "ends", "state")


class WindowSerializer(serializers.ModelSerializer[Any]):
    cluster = serializers.CharField(source="cluster.name")
    nodes = serializers.ListField(child=serializers.CharField())
    state = serializers.CharField(help_text="pending (not yet in Slurm), booked, active, ended or cancelled")


class ReservationSerializer(WindowSerializer):
    tenant = serializers.CharField(source="project.tenant.slug")
    project = serializers.CharField(source="project.slug")
    slurm_name = serializers.CharField()

    class Meta:
        model = Reservation
        fields = [*WINDOW, "name", "tenant", "project", "gpu_model", "gpus", "slurm_name", "booked_by"]


class MaintenanceSerializer(WindowSerializer):
    class Meta:
        model = Maintenance
        fields = [*WINDOW, "reason"]


class TermInput(Input):
    starts = Moment(required=False, help_text="By default, now.")
    ends = Moment()


class ReservationInput(TermInput):
    project = serializers.CharField()
    gpus = serializers.IntegerField(help_text="They are rounded up to whole nodes.")
    gpu_model = serializers.CharField()
    cluster = serializers.CharField(required=False, help_text="By default, Moorage chooses.")
    name = serializers.CharField(required=False)


class MaintenanceInput(TermInput, ReasonInput):
    cluster = serializers.CharField()
    nodes = serializers.CharField(required=False, help_text="A host list. By default, all of them.")
    force = serializers.BooleanField(default=False, help_text="Even if commitments go short meanwhile.")


class AvailabilityQuery(TermInput):
    project = serializers.CharField(required=False, help_text="Leaves out clusters that it may not use.")


class AvailabilitySerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    gpu_model = serializers.CharField()
    gpus = serializers.IntegerField(help_text="The most that can be booked for all of the time.")


class Reservations(Door, ReadOnlyModelViewSet[Reservation]):
    queryset = Reservation.objects.none()
    filterset_class = filtered_by(
        tenant="project__tenant__slug", project="project__slug", cluster="cluster__name"
    )
    serializer_class = ReservationSerializer
    ordering = ["-starts", "id"]

    def get_queryset(self) -> QuerySet[Reservation]:
        return reserving.visible_reservations(self.actor)

    @extend_schema(request=ReservationInput)
    def create(self, request: Request) -> Response:
        """For a project's admins. GPUs that aren't free for all of the time are a 409."""
        fields = self.body(ReservationInput)
        row = reserving.book_reservation(self.actor, self.actor.project(fields.pop("project")), **fields)
        return Response(ReservationSerializer(row).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """The project's work in it is cancelled too."""
        reserving.cancel_reservation(self.actor, self.get_object())
        return self.retrieve(request)


class Availability(Door):
    @extend_schema(parameters=[AvailabilityQuery], responses=AvailabilitySerializer(many=True))
    def get(self, request: Request) -> Response:
        """What can be booked from `starts` up to `ends`."""
        fields, diary = self.query(AvailabilityQuery), Diary(Fleet(timezone.now()))
        starts, ends = max(fields.get("starts", diary.fleet.now), diary.fleet.now), fields["ends"]
        if ends - starts < timedelta(seconds=1):
            raise Refused("The time has to end after it starts, and in the future.", "ends")
        project = self.actor.project(fields["project"]) if "project" in fields else None
        rows = [
            pool.place._asdict() | {"gpus": sum(node.gpus for node in diary.bookable(pool, starts, ends))}
            for pool in diary.pools_for(project)
        ]
        return Response(AvailabilitySerializer(rows, many=True).data)


class MaintenanceWindows(Door, ReadOnlyModelViewSet[Maintenance]):
    queryset = Maintenance.objects.select_related("cluster")
    filterset_class = filtered_by(cluster="cluster__name")
    serializer_class = MaintenanceSerializer
    ordering = ["-starts", "id"]

    @extend_schema(request=MaintenanceInput)
    def create(self, request: Request) -> Response:
        """Staff only. No job starts on those nodes unless it will have ended by then."""
        self.actor.require_staff()
        fields = self.body(MaintenanceInput)
        row = reserving.book_maintenance(self.actor, find_cluster(fields.pop("cluster")), **fields)
        return Response(MaintenanceSerializer(row).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """Staff only."""
        reserving.cancel_maintenance(self.actor, self.get_object())
        return self.retrieve(request)
