import re

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from federation.actions.clusters import find_cluster
from federation.actions.logins import (
    authorized_keys,
    cluster_for_credential,
    create_login_credential,
    revoke_login_credential,
    visible_login_credentials,
)
from federation.models.logins import LoginCredential
from tenants.api.door import Door
from tenants.api.error_shape import json_error
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input


class LoginCredentialSerializer(serializers.ModelSerializer[LoginCredential]):
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = LoginCredential
        fields = ["id", "cluster", "host", "hint", "created_at", "last_used_at"]


class NewLoginCredentialSerializer(LoginCredentialSerializer):
    credential = serializers.SerializerMethodField(help_text="Shown only this once.")
    url = serializers.SerializerMethodField(help_text="Where login nodes reach Moorage.")

    class Meta(LoginCredentialSerializer.Meta):
        fields = ["credential", "url", *LoginCredentialSerializer.Meta.fields]

    def get_credential(self, _row: LoginCredential) -> str:
        return self.context["secret"]

    def get_url(self, _row: LoginCredential) -> str:
        return settings.URL_BASE


class LoginCredentialInput(Input):
    cluster = serializers.CharField()
    host = serializers.CharField(default="", allow_blank=True, help_text="Where members log in.")


class LoginCredentials(Door, mixins.ListModelMixin, GenericViewSet[LoginCredential]):
    """Staff only. With one, a cluster's login nodes fetch people's public keys."""

    queryset = LoginCredential.objects.none()
    serializer_class = LoginCredentialSerializer
    filterset_class = filtered_by(cluster="cluster__name")

    def get_queryset(self) -> QuerySet[LoginCredential]:
        return visible_login_credentials(self.actor)

    @extend_schema(request=LoginCredentialInput, responses={201: NewLoginCredentialSerializer})
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        given = self.body(LoginCredentialInput)
        row, secret = create_login_credential(self.actor, find_cluster(given["cluster"]), given["host"])
        return Response(NewLoginCredentialSerializer(row, context={"secret": secret}).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        revoke_login_credential(self.actor, self.get_object())
        return Response(status=204)


@never_cache
def keys_for_login_node(request: HttpRequest) -> JsonResponse:
    """Outside the API, because a login node is no actor, and its credential must open nothing else."""
    cluster = cluster_for_credential(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if cluster is None:
        return json_error(401, "not_authenticated", "The login credential is unknown or revoked.")
    user, uid = request.GET.get("user", ""), request.GET.get("uid", "")
    if request.method != "GET" or not (user.isprintable() and re.fullmatch(r"[0-9]{1,10}", uid)):
        return json_error(400, "invalid", "Send a GET with the account's name as user, and its uid.")
    return JsonResponse({"keys": authorized_keys(cluster, user, int(uid))})
