"""The `members` routes, which tenants and projects share."""

from django.db.models import Q
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.invitations import invite
from tenants.actions.members import remove_member, set_role
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.models import Membership, Project, Role, Tenant


class MemberSerializer(serializers.ModelSerializer[Membership]):
    email = serializers.EmailField(source="user.email")

    class Meta:
        model = Membership
        fields = ["email", "role"]


class MemberInput(Input):
    email = serializers.EmailField()
    role = serializers.ChoiceField(Role.choices)
    invite = serializers.BooleanField(default=True, help_text="Tell them by mail, or invite them again.")


class MemberRoutes(Door):
    def place(self) -> Tenant | Project:
        raise NotImplementedError

    def _members(self, place: Tenant | Project) -> Response:
        rows = (
            place.memberships.all() if isinstance(place, Project) else place.memberships.filter(project=None)
        )
        if isinstance(place, Tenant) and not self.actor.can("manage_tenant", place):
            rows = rows.filter(~Q(role=Role.GUEST) | Q(user=self.actor.user))
        return Response(MemberSerializer(rows.select_related("user"), many=True).data)

    @extend_schema(responses=MemberSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def members(self, request: Request, slug: str) -> Response:
        return self._members(self.place())

    @extend_schema(request=MemberInput, responses=MemberSerializer(many=True))
    @members.mapping.post
    def set_member(self, request: Request, slug: str) -> Response:
        """Give someone a role, or change theirs."""
        place, fields = self.place(), self.body(MemberInput)
        (invite if fields.pop("invite") else set_role)(self.actor, place, **fields)
        return self._members(place)

    @extend_schema(responses={204: None})
    @action(detail=True, methods=["delete"], url_path="members/(?P<email>[^/]+)", url_name="member")
    def remove_member(self, request: Request, slug: str, email: str) -> Response:
        remove_member(self.actor, self.place(), email)
        return Response(status=204)
