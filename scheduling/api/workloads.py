from functools import cache
from typing import Any

from django.db.models import Prefetch, QuerySet
from django_filters import CharFilter, FilterSet, MultipleChoiceFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from scheduling.actions.moving import move_workload
from scheduling.actions.previewing import preview_workload
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import Order, resubmit_workload, submit_workloads
from scheduling.api.moves import MoveInput
from scheduling.api.readings import WorkloadReadingsSerializer
from scheduling.api.serializers import (
    OutputSerializer,
    PreviewSerializer,
    RunSerializer,
    VerdictSerializer,
    WorkloadSerializer,
)
from scheduling.api.submissions import KEY_LENGTH, BulkInput, SubmissionInput
from scheduling.models import Attempt, Run, Workload
from scheduling.output import MOST_BYTES, STREAMS, read_output
from scheduling.readings import readings_of
from scheduling.submission import Submission
from scheduling.visibility import find_workload, moves_to_show, visible_workloads
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.errors import Refused

KEY_HEADER = OpenApiParameter(
    "Idempotency-Key",
    location=OpenApiParameter.HEADER,
    description="A request that is sent again with the same key gets the workloads that it made before.",
)


class WorkloadFilter(FilterSet):
    state = MultipleChoiceFilter(choices=Workload.State.choices, distinct=False)
    tenant = CharFilter("project__tenant__slug")
    project = CharFilter("project__slug")
    cluster = CharFilter("cluster__name")
    user = CharFilter("user__email", "iexact")


class OutputQuery(Input):
    offset = serializers.IntegerField(
        default=0, min_value=-(2**62), max_value=2**62, help_text="In bytes. Below 0, from the end."
    )
    limit = serializers.IntegerField(default=MOST_BYTES, min_value=1)
    stream = serializers.ChoiceField(STREAMS, default="stdout")
    attempt = serializers.IntegerField(
        required=False,
        min_value=1,
        help_text="By default, the last that started, or all of a movable workload's.",
    )
    task = serializers.IntegerField(
        required=False, min_value=0, help_text="Of an array. By default, the first."
    )


class Workloads(Door, mixins.ListModelMixin, GenericViewSet[Workload]):
    queryset = Workload.objects.none()
    serializer_class = WorkloadSerializer
    filterset_class = WorkloadFilter
    lookup_value_regex = "[^/]+"
    ordering = ["-created_at", "id"]

    def get_queryset(self) -> QuerySet[Workload]:
        attempts = Prefetch("attempts", Attempt.objects.select_related("cluster").defer("verdicts", "report"))
        moves = Prefetch("moves", moves_to_show())
        return visible_workloads(self.actor).defer("submission").prefetch_related(attempts, moves)

    def _show(self, workload: Workload, status: int = 200) -> Response:
        return Response(WorkloadSerializer(self.get_queryset().get(pk=workload.pk)).data, status=status)

    def _key(self) -> str:
        key = self.request.headers.get("Idempotency-Key", "")
        if len(key) > KEY_LENGTH:
            raise Refused(f"An idempotency key has at most {KEY_LENGTH} characters.")
        return key

    def _orders(self, requests: list[dict[str, Any]], keys: list[str]) -> list[Order]:
        project = cache(self.actor.project)
        return [
            Order(
                project(fields.pop("project")),
                idempotency_key=fields.pop("idempotency_key", "") or key,
                submission=Submission(**fields),
            )
            for fields, key in zip(requests, keys, strict=True)
        ]

    def retrieve(self, request: Request, pk: str) -> Response:
        return self._show(find_workload(self.actor, pk))

    @extend_schema(request=SubmissionInput, parameters=[KEY_HEADER])
    def create(self, request: Request) -> Response:
        """Submit a script or a command. One that can never run is a 400, with the reason."""
        (workload,) = submit_workloads(self.actor, self._orders([self.body(SubmissionInput)], [self._key()]))
        return self._show(workload, 201)

    @extend_schema(request=BulkInput, responses={201: WorkloadSerializer(many=True)}, parameters=[KEY_HEADER])
    @action(detail=False, methods=["post"], pagination_class=None, filter_backends=[])
    def bulk(self, request: Request) -> Response:
        """Submit up to 2,000 workloads: all of them, or none."""
        requests, key = self.body(BulkInput)["workloads"], self._key()
        keys = [key and f"{key}#{position}" for position in range(len(requests))]
        ids = [workload.pk for workload in submit_workloads(self.actor, self._orders(requests, keys))]
        found = self.get_queryset().in_bulk(ids)
        return Response(WorkloadSerializer([found[pk] for pk in ids], many=True).data, status=201)

    @extend_schema(request=SubmissionInput, responses=PreviewSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run", url_name="dry-run")
    def dry_run(self, request: Request) -> Response:
        """How a submission is read, and where it would go. Nothing is queued."""
        (order,) = self._orders([self.body(SubmissionInput)], [""])
        draft = preview_workload(self.actor, order.project, order.submission)
        return Response(PreviewSerializer(draft.workload, context={"draft": draft}).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """A workload that is on a cluster becomes `cancelled` once Slurm has stopped it."""
        return self._show(cancel_workload(self.actor, find_workload(self.actor, pk)))

    @extend_schema(responses=WorkloadReadingsSerializer)
    @action(detail=True)
    def readings(self, request: Request, pk: str) -> Response:
        """Its GPUs' latest readings, their history while it held them, and their energy. Null is unknown."""
        return Response(WorkloadReadingsSerializer(readings_of(find_workload(self.actor, pk))).data)

    @extend_schema(request=MoveInput)
    @action(detail=True, methods=["post"])
    def move(self, request: Request, pk: str) -> Response:
        """Begin to move a running workload. The last of its `moves` tells how it goes. A refusal is a 409."""
        workload = find_workload(self.actor, pk)
        move_workload(self.actor, workload, **self.body(MoveInput))
        return self._show(workload)

    @extend_schema(request=None, responses={201: WorkloadSerializer}, parameters=[KEY_HEADER])
    @action(detail=True, methods=["post"])
    def resubmit(self, request: Request, pk: str) -> Response:
        return self._show(resubmit_workload(self.actor, find_workload(self.actor, pk), self._key()), 201)

    @extend_schema(parameters=[OutputQuery], responses=OutputSerializer)
    @action(detail=True)
    def logs(self, request: Request, pk: str) -> Response:
        """A piece of the output. To follow it, ask again from `next_offset` until `complete`."""
        output = read_output(find_workload(self.actor, pk), **self.query(OutputQuery))
        return Response(OutputSerializer(output).data)

    @extend_schema(responses=VerdictSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def verdicts(self, request: Request, pk: str) -> Response:
        """Why each cluster won or lost, when it was last placed."""
        last = find_workload(self.actor, pk).attempts.exclude(aside=Attempt.Aside.INCOMING).last()
        return Response(VerdictSerializer(last.verdicts if last else [], many=True).data)

    @extend_schema(responses=RunSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def runs(self, request: Request, pk: str) -> Response:
        """Each stretch of time that was metered: one for each array task and each requeue."""
        runs = Run.objects.filter(attempt__workload=find_workload(self.actor, pk))
        return Response(RunSerializer(runs, many=True).data)
