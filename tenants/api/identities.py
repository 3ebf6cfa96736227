from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.api.door import Door
from tenants.identity.departures import block_identity, unblock_identity, unlink_identity, visible_identities
from tenants.models.identities import Identity


class IdentitySerializer(serializers.ModelSerializer[Identity]):
    tenant = serializers.CharField(source="provider.tenant.slug")
    provider = serializers.CharField(source="provider.slug")
    issuer = serializers.CharField(source="provider.issuer")
    user = serializers.EmailField(source="user.email")
    claims = serializers.DictField(child=serializers.ListField(child=serializers.CharField()))

    class Meta:
        model = Identity
        fields = [
            "id",
            "tenant",
            "provider",
            "issuer",
            "subject",
            "user",
            "state",
            "confirmed",
            "claims",
            "problem",
            "signed_in_at",
            "created_at",
        ]


class IdentityFilter(filters.FilterSet):
    tenant = filters.CharFilter("provider__tenant__slug")
    provider = filters.CharFilter("provider__slug")
    user = filters.CharFilter("user__email", "iexact")
    subject = filters.CharFilter()
    state = filters.ChoiceFilter(choices=Identity.State.choices)


class Identities(Door, mixins.ListModelMixin, mixins.RetrieveModelMixin, GenericViewSet[Identity]):
    """Who signs in through a provider. Owners see all of a tenant's, and others their own."""

    queryset = Identity.objects.none()
    serializer_class = IdentitySerializer
    filterset_class = IdentityFilter

    def get_queryset(self) -> QuerySet[Identity]:
        return visible_identities(self.actor)

    def destroy(self, request: Request, pk: str) -> Response:
        """Unlink it. The roles that its claims gave go, and those given by hand stay."""
        unlink_identity(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def block(self, request: Request, pk: str) -> Response:
        """They lose every role in the tenant, and none of its providers signs them in."""
        block_identity(self.actor, identity := self.get_object())
        return Response(IdentitySerializer(identity).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def unblock(self, request: Request, pk: str) -> Response:
        unblock_identity(self.actor, identity := self.get_object())
        return Response(IdentitySerializer(identity).data)
