from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from inference.actions.services import create_service, update_service
from inference.api import endpoints
from inference.api.endpoints import count, names, text
from inference.api.filters import ProjectFilter
from inference.models import Endpoint
from inference.reading.catalogue import service_url, visible_endpoints
from scheduling.api.serializers import OrNull
from scheduling.api.submissions import Command
from tenants.errors import NotFound, Refused


def _listed(source: str, help_text: str = "") -> serializers.ListField:
    return serializers.ListField(
        source=source, child=serializers.CharField(), default=list, help_text=help_text
    )


class ServiceSettingsSerializer(endpoints.SettingsSerializer):
    command = serializers.CharField(source="job.command")
    gpus = serializers.IntegerField(source="job.gpus", default=0)
    cpus = serializers.IntegerField(source="job.cpus", allow_null=True)
    memory = serializers.CharField(source="job.memory", allow_null=True)
    volumes = _listed("job.volumes")
    environment = _listed("job.environment", "The variables' names. Their values are never returned.")
    health_path = serializers.CharField(source="job.health_path", allow_null=True)
    only_models = _listed("job.only_models")
    state_folder = OrNull()

    class Meta:
        model = Endpoint
        fields = [
            *("command", "gpus", "cpus", "memory", "volumes", "environment", "health_path", "only_models"),
            *("stateful", "state_folder", *endpoints.SETTINGS),
        ]


class ServiceSerializer(endpoints.EndpointSerializer):
    url = serializers.SerializerMethodField(help_text="It takes the project's keys as bearer tokens.")
    settings = serializers.SerializerMethodField(help_text=endpoints.MANAGERS_ONLY)

    class Meta:
        model = Endpoint
        fields = [*endpoints.SHOWN, "url"]

    def get_url(self, service: Endpoint) -> str:
        return service_url(service)

    @extend_schema_field(ServiceSettingsSerializer(allow_null=True))
    def get_settings(self, service: Any) -> object:
        return ServiceSettingsSerializer(service).data if service.managed else None


class ServiceChangeInput(endpoints.EndpointInput):
    command = Command(required=False)
    gpus = count("For each replica.")
    cpus = count()
    memory = text("Such as 16G.")
    volumes = names()
    environment = serializers.DictField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False),
        required=False,
        help_text="It replaces all of the variables.",
    )
    health_path = text("It is ready once this answers. Without one, once it listens.")
    only_models = names("What its own key may use. By default, all that the tenant may.")
    stateful = serializers.BooleanField(
        required=False,
        help_text="It never has two replicas, and keeps $MOORAGE_STATE_DIR on one of its volumes.",
    )


class ServiceInput(ServiceChangeInput):
    project = serializers.CharField()
    name = serializers.CharField(help_text="A part of its URL.")
    command = Command(help_text="A line for bash, or a list of arguments. It listens on $HOST and $PORT.")


@extend_schema(parameters=[OpenApiParameter("project", description="Tells like-named services apart.")])
class Services(endpoints.EndpointRoutes):
    """Your projects' programs that are kept running behind the gateway."""

    kind = Endpoint.Kind.SERVICE
    serializer_class = ServiceSerializer
    filterset_class = ProjectFilter

    def named(self, name: str) -> Endpoint:
        services = visible_endpoints(self.actor).filter(kind=self.kind, name=name)
        found = list(self.filter_queryset(services)[:2])
        if not found:
            raise NotFound(f"There is no service {name[:100]!r} that you can see.")
        if len(found) > 1:
            raise Refused(f"Several projects have a service {name!r}. Name the project too, or give its id.")
        return found[0]

    @extend_schema(request=ServiceInput)
    def create(self, request: Request) -> Response:
        """For a project's admins. It runs as you."""
        fields = self.body(ServiceInput)
        return self.show(create_service(self.actor, self.actor.project(fields.pop("project")), **fields), 201)

    @extend_schema(request=ServiceChangeInput)
    def partial_update(self, request: Request, name: str) -> Response:
        """Whoever changes what it runs becomes the user that it runs as."""
        service = self.get_object()
        update_service(self.actor, service, **self.body(ServiceChangeInput))
        return self.show(service)
