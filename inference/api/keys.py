from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone
from django_filters import CharFilter, ChoiceFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from inference.actions.keys import create_key, revoke_key, visible_keys
from inference.api.filters import ProjectFilter
from inference.models import Key
from tenants.actions.tokens import DEFAULT_DAYS
from tenants.api.door import Door
from tenants.api.inputs import Input

STATES = ("active", "expired", "revoked")


class KeySerializer(serializers.ModelSerializer[Key]):
    tenant = serializers.CharField(source="project.tenant.slug")
    project = serializers.CharField(source="project.slug")
    user = serializers.EmailField(source="user.email")
    state = serializers.ChoiceField(STATES)
    only_models = serializers.ListField(child=serializers.CharField(), help_text="Empty allows them all.")

    class Meta:
        model = Key
        fields = [
            *("id", "name", "hint", "tenant", "project", "user", "purpose", "workload", "state"),
            *("only_models", "requests_per_minute", "tokens_per_minute"),
            *("created_at", "expires_at", "last_used_at", "revoked_at"),
        ]


class NewKeySerializer(KeySerializer):
    key = serializers.SerializerMethodField(help_text="Shown only this once.")
    gateway_url = serializers.SerializerMethodField(help_text="The base URL for an OpenAI client.")

    class Meta(KeySerializer.Meta):
        fields = ["key", "gateway_url", *KeySerializer.Meta.fields]

    def get_key(self, _row: Key) -> str:
        return self.context["secret"]

    def get_gateway_url(self, _row: Key) -> str:
        return settings.GATEWAY_URL


class KeyInput(Input):
    project = serializers.CharField()
    name = serializers.CharField(default="", allow_blank=True)
    days = serializers.IntegerField(default=DEFAULT_DAYS)
    only_models = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="By default, all that the tenant may use."
    )
    requests_per_minute = serializers.IntegerField(required=False, allow_null=True)
    tokens_per_minute = serializers.IntegerField(required=False, allow_null=True)


class KeyFilter(ProjectFilter):
    user = CharFilter("user__email", "iexact")
    state = ChoiceFilter(choices=[(state, state) for state in STATES], method="in_state")

    def in_state(self, keys: QuerySet[Key], _name: str, state: str) -> QuerySet[Key]:
        unrevoked, unexpired = Q(revoked_at=None), Q(expires_at__gt=timezone.now())
        tests = {"active": unrevoked & unexpired, "expired": unrevoked & ~unexpired, "revoked": ~unrevoked}
        return keys.filter(tests[state])


class Keys(Door, ReadOnlyModelViewSet[Key]):
    """Your own, and all of those in projects that you manage."""

    queryset = Key.objects.none()
    serializer_class = KeySerializer
    filterset_class = KeyFilter
    ordering = ["-id"]

    def get_queryset(self) -> QuerySet[Key]:
        return visible_keys(self.actor)

    @extend_schema(request=KeyInput, responses={201: NewKeySerializer})
    def create(self, request: Request) -> Response:
        """Make a key for the gateway, on a project's budget."""
        fields = self.body(KeyInput)
        key, secret = create_key(self.actor, self.actor.project(fields.pop("project")), **fields)
        return Response(NewKeySerializer(key, context={"secret": secret}).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Revoke a key."""
        revoke_key(self.actor, self.get_object())
        return Response(status=204)
