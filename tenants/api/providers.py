from typing import Any

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.identity.providers import (
    HIGHEST_UID,
    check_provider,
    create_provider,
    delete_provider,
    update_provider,
    visible_providers,
)
from tenants.identity.reconciling import request_reconcile
from tenants.identity.rules import Rule, add_rule, remove_rule
from tenants.identity.secrets import SECRETS, secrets_held
from tenants.models import Role
from tenants.models.identities import ClaimRule, Provider

STRINGS = serializers.ListField(child=serializers.CharField())


class ClaimRuleSerializer(serializers.ModelSerializer[ClaimRule]):
    project = serializers.CharField(source="project.slug", allow_null=True)
    institution = serializers.CharField(source="institution.slug", allow_null=True)
    role = serializers.CharField(allow_blank=True)

    class Meta:
        model = ClaimRule
        fields = ["id", "claim", "value", "project", "role", "institution"]


class ProviderSerializer(serializers.ModelSerializer[Provider]):
    tenant = serializers.CharField(source="tenant.slug")
    other_hosts = serializers.ListField(child=serializers.CharField())
    domains = serializers.ListField(child=serializers.CharField())
    redirect_uris = serializers.ListField(child=serializers.CharField())
    webhook_url = serializers.CharField()
    secrets = serializers.SerializerMethodField(help_text="The names of those that are set.")
    rules = ClaimRuleSerializer(many=True)

    class Meta:
        model = Provider
        exclude = [*(f"sealed_{name}" for name in SECRETS), "due_at", "missing_believed"]
        validators: list[Any] = []

    @extend_schema_field(STRINGS)
    def get_secrets(self, provider: Provider) -> list[str]:
        return secrets_held(provider)


def _text(**options: Any) -> serializers.CharField:
    return serializers.CharField(required=False, **options)


def _hosts() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), required=False, max_length=100)


def _uid() -> serializers.IntegerField:
    return serializers.IntegerField(required=False, allow_null=True, min_value=0, max_value=HIGHEST_UID)


class ProviderFields(Input):
    name = _text()
    kind = serializers.ChoiceField(Provider.Kind.choices, required=False)
    enabled = serializers.BooleanField(required=False)
    other_hosts = _hosts()
    scopes = _text()
    email_claim = _text()
    groups_claim = _text()
    admits = serializers.ChoiceField(Provider.Admits.choices, required=False)
    domains = _hosts()
    unix_name_claim = _text(allow_blank=True)
    unix_uid_claim = _text(allow_blank=True)
    first_uid = _uid()
    last_uid = _uid()
    api_url = _text(allow_blank=True)
    subject_field = serializers.ChoiceField(Provider.SubjectField.choices, required=False)
    client_secret = _text(allow_blank=True)
    webhook_secret = _text(allow_blank=True)
    api_token = _text(allow_blank=True)


class ProviderInput(ProviderFields):
    tenant = serializers.CharField()
    slug = serializers.CharField()
    issuer = serializers.CharField()
    client_id = serializers.CharField()


class ProviderChangeInput(ProviderFields):
    issuer = _text()
    client_id = _text()
    moved_from = _text(help_text="The old issuer, if the same directory has a new one.")


class ClaimRuleInput(Input):
    value = serializers.CharField()
    claim = _text(allow_blank=True)
    project = _text(allow_blank=True)
    role = serializers.ChoiceField(Role.choices, required=False, help_text="In a project, member by default.")
    institution = _text(allow_blank=True)


class ReconcileInput(Input):
    remove_missing = serializers.BooleanField(
        default=False, help_text="Staff only. Carry out the removals that are being held back."
    )


class ProviderCheckSerializer(serializers.Serializer[Any]):
    message = serializers.CharField()


class ProviderFilter(filters.FilterSet):
    tenant = filters.CharFilter("tenant__slug")
    slug = filters.CharFilter()
    kind = filters.ChoiceFilter(choices=Provider.Kind.choices)


class Providers(Door, mixins.ListModelMixin, mixins.RetrieveModelMixin, GenericViewSet[Provider]):
    """Staff set providers up. Owners see their tenant's, and change `admits` and the rules."""

    queryset = Provider.objects.none()
    serializer_class = ProviderSerializer
    filterset_class = ProviderFilter

    def get_queryset(self) -> QuerySet[Provider]:
        return visible_providers(self.actor).prefetch_related("rules__project", "rules__institution")

    @extend_schema(request=ProviderInput, responses={201: ProviderSerializer})
    def create(self, request: Request) -> Response:
        fields = self.body(ProviderInput)
        provider = create_provider(self.actor, self.actor.find_tenant(fields.pop("tenant")), **fields)
        return Response(ProviderSerializer(provider).data, status=201)

    @extend_schema(request=ProviderChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        provider = self.get_object()
        update_provider(self.actor, provider, **self.body(ProviderChangeInput))
        return Response(ProviderSerializer(provider).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """Its identities go, with the roles that their claims gave."""
        delete_provider(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses=ProviderCheckSerializer)
    @action(detail=True, methods=["post"])
    def check(self, request: Request, pk: str) -> Response:
        """Ask it for its endpoints and keys. What is wrong comes back as a conflict."""
        return Response({"message": check_provider(self.actor, self.get_object())})

    @extend_schema(request=ReconcileInput, responses={202: None})
    @action(detail=True, methods=["post"])
    def reconcile(self, request: Request, pk: str) -> Response:
        """Read its people now. `reconciled_at` and `problem` say how it went."""
        request_reconcile(self.actor, self.get_object(), **self.body(ReconcileInput))
        return Response(status=202)

    @extend_schema(request=ClaimRuleInput, responses={201: ClaimRuleSerializer})
    @action(detail=True, methods=["post"])
    def rules(self, request: Request, pk: str) -> Response:
        rule = add_rule(self.actor, self.get_object(), Rule(**self.body(ClaimRuleInput)))
        return Response(ClaimRuleSerializer(rule).data, status=201)

    @extend_schema(parameters=[OpenApiParameter("rule_id", int, "path")], responses={204: None})
    @action(detail=True, methods=["delete"], url_path="rules/(?P<rule_id>[0-9]{1,18})", url_name="rule")
    def drop_rule(self, request: Request, pk: str, rule_id: str) -> Response:
        remove_rule(self.actor, self.get_object(), int(rule_id))
        return Response(status=204)
