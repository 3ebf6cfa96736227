from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.clusters import find_cluster
from federation.actions.importing import import_machines
from federation.actions.machines import as_known_now, listed_machines, remove_machine, save_machine
from federation.actions.racks import find_rack
from federation.models import BmcOperation, Machine, MachineEvent
from scheduling.actions.by_hand import change_lifecycle, command_bmc, work_on, workloads_by_card
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, ReasonInput, Upload
from tenants.errors import Refused


class MachineSerializer(serializers.ModelSerializer[Machine]):
    cluster = serializers.CharField(source="cluster.name")
    site = serializers.CharField(source="rack.site.name", allow_null=True)
    rack = serializers.CharField(source="rack.name", allow_null=True)
    lifecycle = serializers.CharField()
    holds = serializers.SerializerMethodField(help_text="Why Moorage keeps its node drained.")

    class Meta:
        model = Machine
        fields = [
            *("id", "cluster", "name", "lifecycle", "site", "rack", "position", "height"),
            *("idle_watts", "most_watts", "bmc_url", "bmc_secret", "bmc_fingerprint", "metrics_url"),
            *("power", "health", "faults", "watts", "celsius", "cap_watts", "emulated"),
            *("bmc_seen_at", "bmc_error", "gpus_seen_at", "gpus_error", "holds"),
        ]

    def to_representation(self, instance: Machine) -> dict[str, Any]:
        return super().to_representation(as_known_now(instance))

    def get_holds(self, machine: Machine) -> list[str]:
        return [hold.reason for hold in machine.holds.all()]


class WholeMachineSerializer(MachineSerializer):
    gpus = serializers.SerializerMethodField(help_text="Each one's readings, and its `workloads`.")
    work = serializers.SerializerMethodField(help_text="What runs on it, in words.")

    class Meta(MachineSerializer.Meta):
        fields = [*MachineSerializer.Meta.fields, "sensors", "inventory", "gpus", "work"]

    def get_gpus(self, machine: Machine) -> list[dict[str, Any]]:
        workloads = workloads_by_card(machine)
        return [gpu | {"workloads": workloads[gpu["index"]]} for gpu in machine.gpus]

    def get_work(self, machine: Machine) -> list[str]:
        return work_on(machine)


class MachineEventSerializer(serializers.ModelSerializer[MachineEvent]):
    kind = serializers.CharField(help_text=", ".join(MachineEvent.Kind.values))

    class Meta:
        model = MachineEvent
        fields = ["id", "at", "kind", "severity", "text", "actor"]


class BmcOperationSerializer(serializers.ModelSerializer[BmcOperation]):
    action = serializers.CharField()
    request = serializers.IntegerField(source="request_id", help_text="It says what comes of it.")

    class Meta:
        model = BmcOperation
        fields = ["action", "argument", "request"]


class MachinesImportedSerializer(serializers.Serializer[Any]):
    changes = serializers.ListField(child=serializers.CharField())
    notes = serializers.ListField(child=serializers.CharField())


def _text(help_text: str | None = None) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, help_text=help_text)


class MachineInput(Input):
    site = _text("Needed where several sites have a rack of that name.")
    rack = _text("Empty takes it out of its rack.")
    position = serializers.IntegerField(required=False, allow_null=True, help_text="Its lowest unit.")
    height = serializers.IntegerField(required=False)
    idle_watts = serializers.IntegerField(required=False, allow_null=True)
    most_watts = serializers.IntegerField(required=False, allow_null=True)
    bmc_url = _text()
    bmc_secret = _text("The name of the site worker's file with its login.")
    bmc_fingerprint = _text()
    metrics_url = _text()


class NewMachineInput(MachineInput):
    cluster = serializers.CharField()
    name = serializers.CharField(help_text="Its NodeName in Slurm.")


class LifecycleInput(ReasonInput):
    lifecycle = serializers.ChoiceField(Machine.Lifecycle.values)


class BmcCommandInput(ReasonInput):
    operation = serializers.ChoiceField(BmcOperation.Action.values)
    argument = _text("Watts for `cap`, a device for `boot`, or an image's URL for `insert`.")
    force = serializers.BooleanField(default=False, help_text="Even if that kills the work on it.")


class RackSheetInput(Input):
    file = Upload(allow_blank=True, help_text="A CSV or .xlsx file, in Base64.")
    cluster = _text("For the rows that name none.")
    dry_run = serializers.BooleanField(default=False)


def _with_rack(given: dict[str, Any]) -> dict[str, Any]:
    site = given.pop("site", "")
    if site and not given.get("rack"):
        raise Refused("A machine is at a site by being in one of its racks. Name the rack.", "rack")
    if "rack" in given:
        given["rack"] = find_rack(site, given["rack"]) if given["rack"] else None
    return given


class Machines(Door, ReadOnlyModelViewSet[Machine]):
    """Staff only. A reading that isn't known is null, or `unknown`."""

    queryset = Machine.objects.none()
    filterset_class = filtered_by(
        name="name",
        cluster="cluster__name",
        lifecycle="lifecycle",
        site="rack__site__name",
        rack="rack__name",
    )
    ordering: tuple[str, ...] = ("id",)

    def get_queryset(self) -> QuerySet[Machine]:
        self.actor.require_staff()
        machines = listed_machines().prefetch_related("holds")
        return machines.defer("sensors", "inventory", "gpus") if self.action == "list" else machines

    def get_serializer_class(self) -> type[BaseSerializer[Any]]:
        return MachineSerializer if self.action == "list" else WholeMachineSerializer

    @extend_schema(request=NewMachineInput, responses={201: WholeMachineSerializer})
    def create(self, request: Request) -> Response:
        """For a machine whose node Slurm doesn't have yet. The others appear by themselves."""
        self.actor.require_staff()
        given = self.body(NewMachineInput)
        machine = Machine(cluster=find_cluster(given.pop("cluster")), name=given.pop("name"))
        save_machine(self.actor, machine, **_with_rack(given))
        return Response(WholeMachineSerializer(machine).data, status.HTTP_201_CREATED)

    @extend_schema(request=MachineInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        save_machine(self.actor, self.get_object(), **_with_rack(self.body(MachineInput)))
        return self.retrieve(request)

    def destroy(self, request: Request, pk: str) -> Response:
        """Only one that was never in use. Retire any other."""
        remove_machine(self.actor, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=LifecycleInput)
    @action(detail=True, methods=["post"])
    def lifecycle(self, request: Request, pk: str) -> Response:
        """Its node is drained in every stage but `discovered` and `in_service`."""
        change_lifecycle(self.actor, self.get_object(), **self.body(LifecycleInput))
        return self.retrieve(request)

    @extend_schema(request=BmcCommandInput, responses={202: BmcOperationSerializer})
    @action(detail=True, methods=["post"])
    def command(self, request: Request, pk: str) -> Response:
        """Have its BMC do something. The caller is on record as having approved it."""
        machine, given = self.get_object(), self.body(BmcCommandInput)
        operation = command_bmc(self.actor, machine, given.pop("operation"), **given)
        return Response(BmcOperationSerializer(operation).data, status.HTTP_202_ACCEPTED)

    @extend_schema(parameters=[OpenApiParameter("kind")], responses=MachineEventSerializer(many=True))
    @action(detail=True, filterset_class=None, ordering=("-at", "-id"))
    def events(self, request: Request, pk: str) -> Response:
        """Its history, newest first."""
        events: Any = self.get_object().events.all()
        if kind := request.query_params.get("kind"):
            if kind not in MachineEvent.Kind.values:
                raise Refused(f"The kinds are {', '.join(MachineEvent.Kind.values)}.", "kind")
            events = events.filter(kind=kind)
        page: Any = self.paginate_queryset(events)
        return self.get_paginated_response(MachineEventSerializer(page, many=True).data)


class MachineImport(Door):
    @extend_schema(request=RackSheetInput, responses=MachinesImportedSerializer)
    def post(self, request: Request) -> Response:
        """Staff only. If a row is bad, the error names it, and nothing changes."""
        self.actor.require_staff()
        given = self.body(RackSheetInput)
        return Response(
            MachinesImportedSerializer(import_machines(self.actor, given.pop("file"), **given)).data
        )
