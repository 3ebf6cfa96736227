from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.preferences import set_preferences
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.models import User


class MeSerializer(serializers.ModelSerializer[User]):
    tenant = serializers.SerializerMethodField(help_text="The token's. A staff token has none.")
    theme = serializers.CharField()

    class Meta:
        model = User
        fields = ["email", "name", "tenant", "unix_name", "time_zone", "theme", "language"]

    def get_tenant(self, _user: User) -> str | None:
        tenant = self.context["tenant"]
        return tenant.slug if tenant else None


def _choice(help_text: str) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, help_text=help_text)


class PreferencesInput(Input):
    name = serializers.CharField(required=False, allow_blank=True, max_length=150)
    time_zone = _choice("Such as Europe/Oslo. Empty follows the browser.")
    theme = _choice("`light` or `dark`. Empty follows the device.")
    language = _choice("The code of one that is installed. Empty follows the browser.")


class Me(Door):
    def _show(self, user: User | None) -> Response:
        return Response(MeSerializer(user, context={"tenant": self.actor.tenant}).data)

    @extend_schema(responses=MeSerializer)
    def get(self, request: Request) -> Response:
        """Whose token this is, and their preferences."""
        return self._show(self.actor.user)

    @extend_schema(request=PreferencesInput, responses=MeSerializer)
    def patch(self, request: Request) -> Response:
        """Change your preferences. They shape the portal's pages: the API stays in UTC and English."""
        return self._show(set_preferences(self.actor, **self.body(PreferencesInput)))
