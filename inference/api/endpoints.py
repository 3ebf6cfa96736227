"""What the routes for models and for services share."""

import re
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, Prefetch, Q, QuerySet, Value
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from inference.actions.endpoints import retire_endpoint
from inference.actions.moving import move_endpoint
from inference.models import Endpoint, Replica
from inference.reading.catalogue import visible_endpoints
from scheduling.api.serializers import OrNull
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.tiers import TIER_CHOICES

SHOWN = (
    *("id", "name", "description", "tenant", "project", "serving", "state", "reason", "ready_replicas"),
    *("created_at", "settings", "replicas"),
)
SETTINGS = (
    *("user", "runtime", "tier", "cluster", "gpu_model", "image", "min_replicas", "max_replicas"),
    *("idle_seconds", "start_seconds", "first_token_ms", "concurrency", "queue"),
)
MANAGERS_ONLY = "Null unless you manage it."


def text(help_text: str = "") -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, help_text=help_text)


def count(help_text: str = "") -> serializers.IntegerField:
    return serializers.IntegerField(required=False, help_text=help_text)


def names(help_text: str = "") -> serializers.ListField:
    return serializers.ListField(
        child=serializers.CharField(), required=False, max_length=1000, help_text=help_text
    )


class EndpointInput(Input):
    description = text()
    serving = serializers.ChoiceField(Endpoint.Serving.choices, required=False)
    tier = serializers.ChoiceField(
        TIER_CHOICES, required=False, allow_blank=True, help_text="Of its minimum."
    )
    cluster = text("By default, Moorage chooses.")
    gpu_model = text()
    runtime = serializers.ChoiceField(
        Endpoint.Runtime.choices,
        required=False,
        help_text="With kubernetes, it needs an image, and runs on the nodes that are lent to its project.",
    )
    image = text("To run in: an Enroot image on Slurm, or a container image's name on Kubernetes.")
    min_replicas = count()
    max_replicas = count()
    idle_seconds = count("Unused for this long, a replica stops.")
    start_seconds = count("A replica that isn't ready by then stops.")
    first_token_ms = count("Slower than this, a replica is added.")
    concurrency = count("Requests at once, on each replica. With a URL, in all.")
    queue = count("Requests that may wait, in each gateway.")


class EndpointMoveInput(Input):
    to = serializers.CharField(help_text="A cluster's name.")


class ReplicaSerializer(serializers.ModelSerializer[Replica]):
    workload = serializers.CharField(source="workload_id")
    cluster = serializers.CharField(source="workload.cluster.name", allow_null=True)
    tier = serializers.CharField(source="workload.tier")
    pod = OrNull(help_text="Its name, on Kubernetes.")
    replaces = serializers.CharField(
        source="replaces_id", allow_null=True, help_text="The replica that it takes over from, during a move."
    )

    class Meta:
        model = Replica
        fields = [
            *("workload", "state", "reason", "cluster", "tier", "replaces", "created_at", "ready_at"),
            *("runtime", "pod"),
        ]


class SettingsSerializer(serializers.ModelSerializer[Endpoint]):
    user = serializers.EmailField(source="user.email", allow_null=True, help_text="Its replicas run as them.")
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    tier = OrNull()
    gpu_model = OrNull()
    image = OrNull()


class EndpointSerializer(serializers.ModelSerializer[Endpoint]):
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    project = serializers.CharField(source="project.slug", allow_null=True)
    replicas = serializers.SerializerMethodField(help_text=f"Those that have not ended. {MANAGERS_ONLY}")

    @extend_schema_field(ReplicaSerializer(many=True, allow_null=True))
    def get_replicas(self, endpoint: Any) -> object:
        return ReplicaSerializer(endpoint.live_replicas, many=True).data if endpoint.managed else None


class EndpointRoutes(Door, mixins.ListModelMixin, GenericViewSet[Endpoint]):
    queryset = Endpoint.unscoped.none()
    lookup_url_kwarg = "name"
    kind: Endpoint.Kind

    def get_queryset(self) -> QuerySet[Endpoint]:
        # This is `may_manage`, for a whole list in one query.
        own = Q(private=True, project__in=self.actor.projects("manage_project"))
        managed = Value(True) if self.actor.is_staff else ExpressionWrapper(own, BooleanField())
        replicas = Replica.objects.filter(ended_at=None).select_related("workload__cluster")
        live = Prefetch("replicas", replicas.defer("workload__submission"), "live_replicas")
        endpoints = visible_endpoints(self.actor).filter(kind=self.kind).select_related("user")
        return endpoints.annotate(managed=managed).prefetch_related(live, "tenants")

    def named(self, name: str) -> Endpoint:
        raise NotImplementedError

    def get_object(self) -> Endpoint:
        """By its id or, failing that, by its name."""
        name, endpoints = self.kwargs["name"], visible_endpoints(self.actor).filter(kind=self.kind)
        numbered = endpoints.filter(pk=name).first() if re.fullmatch(r"[0-9]{1,18}", name) else None
        return numbered or self.named(name)

    def show(self, endpoint: Endpoint, status: int = 200) -> Response:
        return Response(self.get_serializer(self.get_queryset().get(pk=endpoint.pk)).data, status=status)

    def retrieve(self, request: Request, name: str) -> Response:
        """By its name, or by its id."""
        return self.show(self.get_object())

    @extend_schema(request=EndpointMoveInput)
    @action(methods=["POST"], detail=True)
    def move(self, request: Request, name: str) -> Response:
        """Begin to move all of its ready replicas, or none. Each one's workload shows how its move goes."""
        return self.begin_move()

    def begin_move(self) -> Response:
        endpoint = self.get_object()
        move_endpoint(self.actor, endpoint, self.body(EndpointMoveInput)["to"])
        return self.show(endpoint)

    def destroy(self, request: Request, name: str) -> Response:
        """Retire it: it leaves the gateway for good, and its replicas stop. Its usage stays."""
        retire_endpoint(self.actor, self.get_object())
        return Response(status=204)
