from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from inference.actions.endpoints import create_model, update_model
from inference.api import endpoints
from inference.api.endpoints import count, names, text
from inference.models import Endpoint
from inference.reading.catalogue import find_model, usable_models
from inference.reading.fitting import fit_of
from scheduling.api.serializers import OrNull
from scheduling.reading.fleet import Fleet
from tenants.models import Tenant


class FitOptionSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    gpu_model = serializers.CharField()
    gpus = serializers.IntegerField()
    memory_gb = serializers.IntegerField(help_text="Of each.")
    needed_gb = serializers.FloatField(help_text="On each.")


class FitSerializer(serializers.Serializer[Any]):
    arithmetic = serializers.ListField(child=serializers.CharField())
    options = FitOptionSerializer(many=True, help_text="The fewest GPUs first.")


class ModelSettingsSerializer(endpoints.SettingsSerializer):
    tenants = serializers.SerializerMethodField(help_text="Who may use it, while it isn't public.")
    arguments = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Endpoint
        fields = [
            *("source", "revision", "file", "arguments", "url", "url_model", "url_secret"),
            *("public", "tenants", *endpoints.SETTINGS),
        ]

    def get_tenants(self, model: Endpoint) -> list[str]:
        return sorted(tenant.slug for tenant in model.tenants.all())


class ServedModelSerializer(endpoints.EndpointSerializer):
    engine = OrNull()
    input_cost = serializers.FloatField(help_text="Budget units for each input token.")
    output_cost = serializers.FloatField()
    fit = serializers.SerializerMethodField(help_text="Null with a URL, or until its config has been read.")
    settings = serializers.SerializerMethodField(help_text=endpoints.MANAGERS_ONLY)

    class Meta:
        model = Endpoint
        fields = [
            *endpoints.SHOWN,
            "private",
            "task",
            "engine",
            "context",
            "input_cost",
            "output_cost",
            "fit",
        ]

    @cached_property
    def _fleet(self) -> Fleet:
        return Fleet(timezone.now())

    @extend_schema_field(FitSerializer(allow_null=True))
    def get_fit(self, model: Endpoint) -> object:
        fit = fit_of(model, self._fleet) if model.anatomy else None
        return fit and FitSerializer(fit).data

    @extend_schema_field(ModelSettingsSerializer(allow_null=True))
    def get_settings(self, model: Any) -> object:
        return ModelSettingsSerializer(model).data if model.managed else None


def _cost(help_text: str) -> serializers.DecimalField:
    return serializers.DecimalField(7, 3, required=False, help_text=help_text)


class ModelSettingsInput(endpoints.EndpointInput):
    source = text("A Hugging Face repository, or a folder.")  # type: ignore[assignment]
    revision = text()
    file = text("Which of the source's GGUF files to load.")
    config = serializers.DictField(required=False, help_text="Its config.json, if that can't be read.")
    engine = serializers.ChoiceField(Endpoint.Engine.choices, required=False)
    task = serializers.ChoiceField(Endpoint.Task.choices, required=False)
    arguments = names("More arguments for the engine.")
    context = count("Tokens in one request. With 0, Moorage chooses.")  # type: ignore[assignment]
    url = text("Staff only. Of an OpenAI-compatible engine that already runs.")
    url_model = text("The model's name at that URL.")
    url_secret = text("NAME, if the gateway has that engine's key in MOORAGE_ENGINE_KEY_NAME.")
    input_cost = _cost("Staff only. Budget units for each input token.")
    output_cost = _cost("Staff only.")
    project = serializers.CharField(
        required=False,
        allow_blank=True,
        allow_null=True,
        help_text="Its admin makes a private model. Staff pin the model to it, or with null share it again.",
    )
    tenants = names("Staff only. All who may use it. Without this or a project, a new model is public.")


class ModelInput(ModelSettingsInput):
    name = serializers.CharField()


class ModelChangeInput(ModelSettingsInput):
    public = serializers.BooleanField(required=False, help_text="Staff only. Every tenant may use it.")


@extend_schema(parameters=[OpenApiParameter("tenant", description="For staff: as this tenant knows them.")])
class Models(endpoints.EndpointRoutes):
    """Those that your tenant may use. Staff see all."""

    kind = Endpoint.Kind.MODEL
    serializer_class = ServedModelSerializer
    lookup_value_regex = "[^@]+"  # a name may have slashes
    ordering = ["name", "id"]

    def _tenant(self) -> Tenant | None:
        slug = self.request.query_params.get("tenant")
        return self.actor.find_tenant(slug) if slug else None

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        tenant = self._tenant()
        return queryset.filter(pk__in=[model.pk for model in usable_models(tenant)]) if tenant else queryset

    def named(self, name: str) -> Endpoint:
        return find_model(self.actor, name, self._tenant())

    def _settings(self, serializer: type[ModelSettingsInput]) -> dict[str, Any]:
        fields = self.body(serializer)
        if "project" in fields:
            fields["project"] = self.actor.project(fields["project"]) if fields["project"] else None
        if "tenants" in fields:
            fields["tenants"] = [self.actor.find_tenant(slug) for slug in fields["tenants"]]
        return fields

    # No name has an @, while one may well end in /move.
    @extend_schema(request=endpoints.EndpointMoveInput)
    @action(methods=["POST"], detail=True, url_path="@move")
    def move(self, request: Request, name: str) -> Response:
        """Begin to move all of its ready replicas, or none. Each one's workload shows how its move goes."""
        return self.begin_move()

    @extend_schema(request=ModelInput)
    def create(self, request: Request) -> Response:
        """For staff, and for a project's admins. One that fits no GPUs is a 400, with the arithmetic."""
        return self.show(create_model(self.actor, **self._settings(ModelInput)), 201)

    @extend_schema(request=ModelChangeInput)
    def partial_update(self, request: Request, name: str) -> Response:
        """Replicas that were started with other settings serve until their successors are ready."""
        model = self.get_object()
        update_model(self.actor, model, **self._settings(ModelChangeInput))
        return self.show(model)
