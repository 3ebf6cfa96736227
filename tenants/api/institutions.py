from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.actions.institutions import (
    affiliate,
    create_institution,
    disaffiliate,
    update_institution,
    visible_institutions,
)
from tenants.api.door import Door
from tenants.api.inputs import Input
from tenants.errors import NotFound, Refused
from tenants.models import Institution


class InstitutionSerializer(serializers.ModelSerializer[Institution]):
    tenant = serializers.CharField(source="tenant.slug")
    members = serializers.SerializerMethodField()

    class Meta:
        model = Institution
        fields = ["slug", "tenant", "name", "members"]

    def get_members(self, institution: Institution) -> list[str]:
        return [affiliation.user.email for affiliation in institution.affiliations.all()]


class InstitutionChangeInput(Input):
    name = serializers.CharField()


class InstitutionInput(InstitutionChangeInput):
    tenant = serializers.CharField(default="", help_text="Needed only with a staff token.")
    slug = serializers.CharField()


class AffiliationInput(Input):
    email = serializers.EmailField()


@extend_schema(
    parameters=[OpenApiParameter("tenant", description="Tells like-named institutions apart, for staff.")]
)
class Institutions(Door, mixins.ListModelMixin, GenericViewSet[Institution]):
    """Owners and billing contacts see all of a tenant's, and others their own. Owners change them."""

    queryset = Institution.objects.none()
    serializer_class = InstitutionSerializer
    lookup_field = "slug"

    def get_queryset(self) -> QuerySet[Institution]:
        institutions = visible_institutions(self.actor).prefetch_related("affiliations__user")
        tenant = self.request.query_params.get("tenant")
        return institutions.filter(tenant__slug=tenant) if tenant else institutions

    def _find(self, slug: str) -> Institution:
        found = list(self.get_queryset().filter(slug=slug)[:2])
        if not found:
            raise NotFound(f"There is no institution {slug!r} that you can see.")
        if len(found) > 1:
            raise Refused(f"Several tenants have an institution {slug!r}. Name one with ?tenant=SLUG.")
        return found[0]

    def retrieve(self, request: Request, slug: str) -> Response:
        return Response(InstitutionSerializer(self._find(slug)).data)

    @extend_schema(request=InstitutionInput)
    def create(self, request: Request) -> Response:
        fields = self.body(InstitutionInput)
        institution = create_institution(self.actor, self.actor.find_tenant(fields.pop("tenant")), **fields)
        return Response(InstitutionSerializer(institution).data, status=201)

    @extend_schema(request=InstitutionChangeInput)
    def partial_update(self, request: Request, slug: str) -> Response:
        update_institution(self.actor, self._find(slug), **self.body(InstitutionChangeInput))
        return self.retrieve(request, slug)

    @extend_schema(request=AffiliationInput)
    @action(detail=True, methods=["post"])
    def members(self, request: Request, slug: str) -> Response:
        """Add someone. They leave any other institution of the tenant's."""
        affiliate(self.actor, self._find(slug), **self.body(AffiliationInput))
        return self.retrieve(request, slug)

    @extend_schema(responses={204: None})
    @action(detail=True, methods=["delete"], url_path="members/(?P<email>[^/]+)", url_name="member")
    def remove_member(self, request: Request, slug: str, email: str) -> Response:
        disaffiliate(self.actor, self._find(slug), email)
        return Response(status=204)
