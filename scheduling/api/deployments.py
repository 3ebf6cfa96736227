from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from scheduling.actions import deploying
from scheduling.actions.accepting import accept_deployment
from scheduling.models import Deployment, DeploymentStep
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input

MOST_STEPS = 1000


class DeploymentSerializer(serializers.ModelSerializer[Deployment]):
    state = serializers.CharField(help_text=", ".join(Deployment.State.values))
    serving_user = serializers.SerializerMethodField(help_text="The account that acceptance jobs run as.")

    class Meta:
        model = Deployment
        fields = [
            *("id", "cluster", "requester", "state", "reason", "checks", "serving_user"),
            *("created_at", "heard_at", "ended_at"),
        ]

    def get_serving_user(self, deployment: Deployment) -> str:
        return settings.SERVING_USER


class DeploymentStepSerializer(serializers.ModelSerializer[DeploymentStep]):
    stage = serializers.CharField()
    outcome = serializers.CharField(help_text="changed, failed or unreachable")

    class Meta:
        model = DeploymentStep
        fields = ["id", "at", "stage", "host", "task", "outcome", "detail"]


class DeploymentNodesInput(Input):
    nodes = serializers.ListField(
        child=serializers.RegexField(r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=255),
        max_length=deploying.MOST_HOSTS,
    )


class DeploymentInput(DeploymentNodesInput):
    cluster = serializers.CharField()


class DeploymentStepInput(Input):
    host = serializers.CharField(max_length=255)
    task = serializers.CharField(max_length=300, allow_blank=True)
    outcome = serializers.ChoiceField(DeploymentStep.Outcome.values)
    detail = serializers.CharField(max_length=4000, allow_blank=True, default="")


class DeploymentReportInput(Input):
    number = serializers.IntegerField(min_value=1, max_value=2**31 - 1, help_text="One more each time.")
    stage = serializers.CharField(help_text=", ".join(Deployment.STAGES))
    steps = serializers.ListField(child=DeploymentStepInput(), max_length=MOST_STEPS, default=list)


class DeploymentEndInput(Input):
    reason = serializers.CharField(max_length=4000, required=False, help_text="None, if it was only a plan.")


class Deployments(Door, ReadOnlyModelViewSet[Deployment]):
    """Staff only. `moorage cluster deploy` does the work, and makes these calls."""

    queryset = Deployment.objects.none()
    filterset_class = filtered_by(cluster="cluster", state="state")
    serializer_class = DeploymentSerializer
    ordering: tuple[str, ...] = ("-id",)

    def get_queryset(self) -> QuerySet[Deployment]:
        return Deployment.objects.defer("nodes", "hosts")

    def _after(self, change: Any, *arguments: Any, **options: Any) -> Response:
        deployment = self.get_object()
        change(self.actor, deployment, *arguments, **options)
        return Response(DeploymentSerializer(deployment).data)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Before any input is read, so that nobody else learns what is wrong with theirs."""
        super().initial(request, *args, **kwargs)
        self.actor.require_staff()

    @extend_schema(request=DeploymentInput)
    def create(self, request: Request) -> Response:
        """A cluster has one under way at a time."""
        deployment = deploying.begin_deployment(self.actor, **self.body(DeploymentInput))
        return Response(DeploymentSerializer(deployment).data, status=201)

    @extend_schema(request=DeploymentReportInput)
    @action(detail=True, methods=["post"])
    def report(self, request: Request, pk: str) -> Response:
        """One that hears nothing for two minutes has failed."""
        given = self.body(DeploymentReportInput)
        done = [deploying.Done(**step) for step in given["steps"]]
        return self._after(deploying.report_progress, given["number"], given["stage"], done)

    @extend_schema(request=DeploymentNodesInput)
    @action(detail=True, methods=["post"])
    def empty(self, request: Request, pk: str) -> Response:
        """Retire these nodes. Call it again until `reason` is empty: then they run nothing."""
        return self._after(deploying.empty_nodes, self.body(DeploymentNodesInput)["nodes"])

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def accept(self, request: Request, pk: str) -> Response:
        """Run its acceptance jobs. Call it again until it has ended."""
        return self._after(accept_deployment)

    @extend_schema(request=DeploymentEndInput)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """This ends the record. Its command stops at its next report."""
        return self._after(deploying.end_deployment, **self.body(DeploymentEndInput))

    @extend_schema(responses=DeploymentStepSerializer(many=True), filters=False)
    @action(detail=True)
    def steps(self, request: Request, pk: str) -> Response:
        """The tasks that changed a host, would change it, or failed. Newest first."""
        steps: Any = self.get_object().steps.all()
        page: Any = self.paginate_queryset(steps)
        return self.get_paginated_response(DeploymentStepSerializer(page, many=True).data)
