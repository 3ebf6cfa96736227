from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from tenants.actions.regions import set_regions_of
from tenants.actions.tenants import create_tenant, resume_tenant, set_domain, suspend_tenant, update_tenant
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, ReasonInput, Regions, Upload
from tenants.api.members import MemberRoutes
from tenants.models import Tenant
from tenants.standing import standing


class TenantSerializer(serializers.ModelSerializer[Tenant]):
    color = serializers.CharField(source="brand.color")
    support_email = serializers.CharField(source="brand.support_email")
    support_url = serializers.CharField(source="brand.support_url")
    docs_url = serializers.CharField(source="brand.docs_url")
    portal_url = serializers.URLField()
    regions = Regions()
    state = serializers.SerializerMethodField(help_text="active, suspended, expired or offboarded")

    class Meta:
        model = Tenant
        fields = [
            "slug",
            "name",
            "state",
            "color",
            "portal_url",
            "regions",
            "domain",
            "support_email",
            "support_url",
            "docs_url",
        ]

    def get_state(self, tenant: Tenant) -> str:
        return standing(tenant, timezone.now()).status


class TenantInput(Input):
    slug = serializers.CharField()
    name = serializers.CharField()


class TenantChangeInput(Input):
    name = serializers.CharField(required=False)
    color = serializers.CharField(required=False)
    logo = Upload(required=False, allow_blank=True, help_text="An image, in Base64. Empty removes it.")
    favicon = Upload(required=False, allow_blank=True, help_text="An image, in Base64. Empty removes it.")
    support_email = serializers.CharField(required=False, allow_blank=True)
    support_url = serializers.CharField(required=False, allow_blank=True)
    docs_url = serializers.CharField(required=False, allow_blank=True)
    domain = serializers.CharField(required=False, allow_blank=True, help_text="Staff only.")
    regions = Regions(required=False, help_text="Staff only. Its work runs only in these. Empty allows all.")


class Tenants(MemberRoutes, mixins.ListModelMixin, GenericViewSet[Tenant]):
    queryset = Tenant.objects.none()
    filterset_class = filtered_by(name="name", domain="domain")
    serializer_class = TenantSerializer
    lookup_field = "slug"

    def get_queryset(self) -> QuerySet[Tenant]:
        return self.actor.tenants().select_related("brand").defer("brand__logo", "brand__favicon")

    def place(self) -> Tenant:
        return self.actor.find_tenant(self.kwargs["slug"])

    def retrieve(self, request: Request, slug: str) -> Response:
        return Response(TenantSerializer(self.place()).data)

    @extend_schema(request=TenantInput)
    def create(self, request: Request) -> Response:
        """Staff only."""
        self.actor.require_staff()
        return Response(
            TenantSerializer(create_tenant(self.actor, **self.body(TenantInput))).data, status=201
        )

    @extend_schema(request=TenantChangeInput)
    @transaction.atomic
    def partial_update(self, request: Request, slug: str) -> Response:
        tenant, fields = self.place(), self.body(TenantChangeInput)
        if "regions" in fields:
            set_regions_of(self.actor, tenant, fields.pop("regions"))
        if "domain" in fields:
            set_domain(self.actor, tenant, fields.pop("domain"))
        update_tenant(self.actor, tenant, **fields)
        return self.retrieve(request, slug)

    @extend_schema(request=ReasonInput)
    @action(detail=True, methods=["post"])
    def suspend(self, request: Request, slug: str) -> Response:
        """Staff only. No new work starts; what runs finishes."""
        suspend_tenant(self.actor, self.place(), **self.body(ReasonInput))
        return self.retrieve(request, slug)

    @extend_schema(request=ReasonInput)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, slug: str) -> Response:
        """Staff only."""
        resume_tenant(self.actor, self.place(), **self.body(ReasonInput))
        return self.retrieve(request, slug)
