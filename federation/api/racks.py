from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.racks import find_site, remove_rack, remove_site, save_rack, save_site
from federation.models import Rack, Site
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input


class SiteSerializer(serializers.ModelSerializer[Site]):
    class Meta:
        model = Site
        fields = ["id", "name", "budget_watts"]


class RackSerializer(serializers.ModelSerializer[Rack]):
    site = serializers.CharField(source="site.name")

    class Meta:
        model = Rack
        fields = ["id", "site", "name", "units", "budget_watts"]


class SiteChangeInput(Input):
    name = serializers.CharField(required=False)
    budget_watts = serializers.IntegerField(required=False, allow_null=True)


class NewSiteInput(SiteChangeInput):
    name = serializers.CharField()


class RackChangeInput(SiteChangeInput):
    units = serializers.IntegerField(required=False)


class NewRackInput(RackChangeInput):
    name = serializers.CharField()
    site = serializers.CharField()


class Sites(Door, ReadOnlyModelViewSet[Site]):
    """Staff only. Rooms or buildings, each with one supply of power."""

    queryset = Site.objects.none()
    filterset_class = filtered_by(name="name")
    serializer_class = SiteSerializer

    def get_queryset(self) -> QuerySet[Site]:
        self.actor.require_staff()
        return Site.objects.all()

    @extend_schema(request=NewSiteInput, responses={201: SiteSerializer})
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        save_site(self.actor, site := Site(), **self.body(NewSiteInput))
        return Response(SiteSerializer(site).data, status.HTTP_201_CREATED)

    @extend_schema(request=SiteChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        save_site(self.actor, self.get_object(), **self.body(SiteChangeInput))
        return self.retrieve(request)

    def destroy(self, request: Request, pk: str) -> Response:
        """It must have no racks."""
        remove_site(self.actor, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class Racks(Door, ReadOnlyModelViewSet[Rack]):
    """Staff only."""

    queryset = Rack.objects.none()
    filterset_class = filtered_by(site="site__name", name="name")
    serializer_class = RackSerializer

    def get_queryset(self) -> QuerySet[Rack]:
        self.actor.require_staff()
        return Rack.objects.select_related("site")

    @extend_schema(request=NewRackInput, responses={201: RackSerializer})
    def create(self, request: Request) -> Response:
        self.actor.require_staff()
        given = self.body(NewRackInput)
        rack = Rack(site=find_site(given.pop("site")))
        save_rack(self.actor, rack, **given)
        return Response(RackSerializer(rack).data, status.HTTP_201_CREATED)

    @extend_schema(request=RackChangeInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        save_rack(self.actor, self.get_object(), **self.body(RackChangeInput))
        return self.retrieve(request)

    def destroy(self, request: Request, pk: str) -> Response:
        """It must hold no machines."""
        remove_rack(self.actor, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
