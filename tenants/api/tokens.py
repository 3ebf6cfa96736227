from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.actions.tokens import DEFAULT_DAYS, create_token, revoke_token, visible_tokens
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound
from tenants.models import Token, User


class TokenSerializer(serializers.ModelSerializer[Token]):
    user = serializers.EmailField(source="user.email")
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)

    class Meta:
        model = Token
        fields = [
            "id",
            "name",
            "hint",
            "user",
            "tenant",
            "created_at",
            "expires_at",
            "last_used_at",
            "revoked_at",
        ]


class NewTokenSerializer(TokenSerializer):
    token = serializers.SerializerMethodField(help_text="Shown only this once.")

    class Meta(TokenSerializer.Meta):
        fields = ["token", *TokenSerializer.Meta.fields]

    def get_token(self, _row: Token) -> str:
        return self.context["secret"]


class TokenInput(Input):
    user = serializers.EmailField(default="", help_text="Staff only. By default, you.")
    tenant = serializers.CharField(
        default="", help_text="Staff only. Without it, the token is a staff token."
    )
    name = serializers.CharField(default="", allow_blank=True)
    days = serializers.IntegerField(default=DEFAULT_DAYS)


class Tokens(Door, mixins.ListModelMixin, GenericViewSet[Token]):
    queryset = Token.objects.none()
    filterset_class = filtered_by(tenant="tenant__slug", user="user__email")
    serializer_class = TokenSerializer

    def get_queryset(self) -> QuerySet[Token]:
        return visible_tokens(self.actor)

    @extend_schema(request=TokenInput, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        fields = self.body(TokenInput)
        tenant = self.actor.find_tenant(fields["tenant"]) if fields["tenant"] else self.actor.tenant
        email = fields["user"].lower() or str(self.actor)
        if email != str(self.actor):
            self.actor.require_staff()
        user = User.objects.filter(email=email).first()
        if user is None:
            raise NotFound(f"There is no user {email}.")
        token, secret = create_token(self.actor, user, tenant, name=fields["name"], days=fields["days"])
        return Response(NewTokenSerializer(token, context={"secret": secret}).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Revoke a token."""
        revoke_token(self.actor, self.get_object())
        return Response(status=204)
