from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.filters import SearchFilter
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.actions.people import people_of, remove_person
from tenants.api.door import Door
from tenants.models import Tenant, User


class HeldRoleSerializer(serializers.Serializer[Any]):
    project = serializers.CharField(source="project.slug", allow_null=True)
    role = serializers.CharField()


class PersonSerializer(serializers.ModelSerializer[User]):
    institution = serializers.CharField(allow_null=True)
    roles = HeldRoleSerializer(source="held", many=True)

    class Meta:
        model = User
        fields = ["email", "name", "institution", "roles"]


@extend_schema(parameters=[OpenApiParameter("tenant", description="Needed only with a staff token.")])
class People(Door, mixins.ListModelMixin, GenericViewSet[User]):
    """For owners: everyone who has a role in the tenant."""

    queryset = User.objects.none()
    serializer_class = PersonSerializer
    filter_backends = [SearchFilter]
    search_fields = ["email", "name"]
    lookup_field = "email"
    lookup_value_regex = "[^/]+"

    def _tenant(self) -> Tenant:
        return self.actor.find_tenant(self.request.query_params.get("tenant", ""))

    def get_queryset(self) -> QuerySet[User]:
        return people_of(self.actor, self._tenant())

    def destroy(self, request: Request, email: str) -> Response:
        """Take away every role that they have in the tenant."""
        remove_person(self.actor, self._tenant(), email)
        return Response(status=204)
