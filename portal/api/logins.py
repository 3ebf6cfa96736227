"""The two routes that `moorage login` calls before it has a token."""

from typing import Any, cast

from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.hosts import HostRequest
from tenants.actions.command_logins import VALID_SECONDS, begin_login, fetch_token
from tenants.api.door import validated
from tenants.api.inputs import Input
from tenants.api.tokens import NewTokenSerializer
from tenants.models import Tenant

INTERVAL_SECONDS = 2


class Public(APIView):
    authentication_classes = []
    permission_classes = []

    @property
    def tenant(self) -> Tenant | None:
        return cast(HostRequest, self.request).tenant

    def body(self, serializer: type[Input]) -> Any:
        return validated(serializer(data=self.request.data))


class LoginInput(Input):
    machine = serializers.CharField(max_length=80, help_text="Shown to the person, and names the token.")


class LoginSerializer(serializers.Serializer[Any]):
    code = serializers.CharField()
    url = serializers.URLField(help_text="Where the person confirms the code.")
    secret = serializers.CharField()
    interval = serializers.IntegerField(help_text="Seconds between tries to fetch the token.")
    expires_in = serializers.IntegerField()


class FetchInput(Input):
    secret = serializers.CharField(max_length=200)


class Logins(Public):
    @extend_schema(request=LoginInput, responses={201: LoginSerializer})
    def post(self, request: Request) -> Response:
        """Begin to sign in. The host decides the tenant, and the operator's host gives a staff token."""
        address = request.META.get("REMOTE_ADDR", "")
        code, secret = begin_login(self.tenant, self.body(LoginInput)["machine"], address)
        url = request.build_absolute_uri(f"{reverse('command-login')}?code={code}")
        begun = {"code": code, "url": url, "secret": secret}
        return Response(begun | {"interval": INTERVAL_SECONDS, "expires_in": VALID_SECONDS}, status=201)


class LoginTokens(Public):
    @extend_schema(request=FetchInput, responses={201: NewTokenSerializer, 204: None})
    def post(self, request: Request) -> Response:
        """204 until the person has answered."""
        fetched = fetch_token(self.tenant, self.body(FetchInput)["secret"])
        if fetched is None:
            return Response(status=204)
        token, secret = fetched
        return Response(NewTokenSerializer(token, context={"secret": secret}).data, status=201)
