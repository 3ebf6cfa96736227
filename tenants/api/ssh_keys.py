from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from tenants.actions.ssh_keys import add_ssh_key, remove_ssh_key, visible_ssh_keys
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.models.ssh_keys import SshKey


class SshKeySerializer(serializers.ModelSerializer[SshKey]):
    user = serializers.EmailField(source="user.email")
    tenant = serializers.CharField(source="tenant.slug")
    type = serializers.CharField()

    class Meta:
        model = SshKey
        fields = ["id", "name", "type", "fingerprint", "key", "user", "tenant", "created_at"]


class SshKeyInput(Input):
    key = serializers.CharField(help_text="The text of a .pub file, or a public key as PuTTYgen saves it.")
    name = serializers.CharField(default="", allow_blank=True, help_text="By default, the key's comment.")


class SshKeyFilters(filters.FilterSet):
    user = filters.CharFilter("user__email", "iexact")
    tenant = filters.CharFilter("tenant__slug")
    fingerprint = filters.CharFilter()


class SshKeys(Door, ReadOnlyModelViewSet[SshKey]):
    """Yours, in your token's tenant. Staff see everyone's."""

    queryset = SshKey.objects.none()
    serializer_class = SshKeySerializer
    filterset_class = SshKeyFilters

    def get_queryset(self) -> QuerySet[SshKey]:
        return visible_ssh_keys(self.actor)

    @extend_schema(request=SshKeyInput, responses={201: SshKeySerializer})
    def create(self, request: Request) -> Response:
        """Add a key of your own. You are told of it by mail."""
        return Response(SshKeySerializer(add_ssh_key(self.actor, **self.body(SshKeyInput))).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Sessions that are open stay open."""
        remove_ssh_key(self.actor, self.get_object())
        return Response(status=204)
