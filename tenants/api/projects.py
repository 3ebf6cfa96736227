from django.db import transaction
from django.db.models import Prefetch, QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.actions.projects import create_project, set_expiry, update_project
from tenants.actions.regions import set_regions_of
from tenants.api.inputs import Input, Moment, Regions
from tenants.api.members import MemberRoutes, MemberSerializer
from tenants.models import Membership, Project


class ProjectSerializer(serializers.ModelSerializer[Project]):
    tenant = serializers.CharField(source="tenant.slug")
    slurm_account = serializers.CharField()
    regions = Regions()
    expired = serializers.BooleanField(help_text="Its access is closed until it is renewed.")
    members = MemberSerializer(source="memberships", many=True)

    class Meta:
        model = Project
        fields = ["slug", "tenant", "name", "description", "slurm_account", "regions", "members"]
        fields += ["expires_at", "expired"]


class ProjectChangeInput(Input):
    name = serializers.CharField(required=False)
    description = serializers.CharField(required=False, allow_blank=True)
    regions = Regions(required=False, help_text="Staff only. They narrow its tenant's.")
    expires_at = Moment(required=False, allow_null=True, help_text="Owners and staff only. Null is never.")


class ProjectInput(ProjectChangeInput):
    tenant = serializers.CharField(default="", help_text="Needed only with a staff token.")
    slug = serializers.CharField()
    name = serializers.CharField()


@extend_schema(
    parameters=[OpenApiParameter("tenant", description="Tells like-named projects apart, for staff.")]
)
class Projects(MemberRoutes, mixins.ListModelMixin, GenericViewSet[Project]):
    queryset = Project.objects.none()
    serializer_class = ProjectSerializer
    lookup_field = "slug"

    def get_queryset(self) -> QuerySet[Project]:
        members = Membership.objects.select_related("user").only("project", "role", "user__email")
        projects = self.actor.projects().prefetch_related(Prefetch("memberships", members))
        tenant = self.request.query_params.get("tenant")
        return projects.filter(tenant__slug=tenant) if tenant else projects

    def place(self) -> Project:
        return self.actor.project(self.kwargs["slug"], self.request.query_params.get("tenant", ""))

    def retrieve(self, request: Request, slug: str) -> Response:
        return Response(ProjectSerializer(self.get_queryset().get(pk=self.place().pk)).data)

    @extend_schema(request=ProjectInput)
    @transaction.atomic
    def create(self, request: Request) -> Response:
        fields = self.body(ProjectInput)
        regions, expires_at = fields.pop("regions", None), fields.pop("expires_at", None)
        project = create_project(self.actor, self.actor.find_tenant(fields.pop("tenant")), **fields)
        if regions:
            set_regions_of(self.actor, project, regions)
        if expires_at:
            set_expiry(self.actor, project, expires_at)
        return Response(ProjectSerializer(project).data, status=201)

    @extend_schema(request=ProjectChangeInput)
    @transaction.atomic
    def partial_update(self, request: Request, slug: str) -> Response:
        project, fields = self.place(), self.body(ProjectChangeInput)
        if "regions" in fields:
            set_regions_of(self.actor, project, fields.pop("regions"))
        if "expires_at" in fields:
            set_expiry(self.actor, project, fields.pop("expires_at"))
        update_project(self.actor, project, **fields)
        return self.retrieve(request, slug)
