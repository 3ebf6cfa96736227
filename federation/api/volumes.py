from typing import Any

from django.db import transaction
from django.db.models import Prefetch, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.folders import MOST_GIGABYTES
from federation.actions.volumes import (
    create_volume,
    delete_volume,
    set_volume_grants,
    update_volume,
    visible_volumes,
)
from federation.models import Volume, VolumeGrant
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input


class VolumeSerializer(serializers.ModelSerializer[Volume]):
    clusters = serializers.SerializerMethodField(help_text="Those that mount it.")
    home = serializers.CharField(source="home.name", allow_null=True)
    projects = serializers.SerializerMethodField(
        help_text="Those with a grant, of the ones that you can see."
    )

    class Meta:
        model = Volume
        fields = ["name", "kind", "path", "state_path", "clusters", "home", "public", "projects"]

    def get_clusters(self, volume: Volume) -> list[str]:
        return [cluster.name for cluster in volume.clusters.all()]

    def get_projects(self, volume: Any) -> list[str]:
        return sorted(str(grant.project) for grant in volume.visible_grants)


class StaffVolumeSerializer(VolumeSerializer):
    class Meta(VolumeSerializer.Meta):
        fields = [*VolumeSerializer.Meta.fields, "source", "folder_quota_gb"]


class VolumeChangeInput(Input):
    kind = serializers.ChoiceField(Volume.Kind.choices, required=False)
    source = serializers.CharField(required=False, allow_blank=True)  # type: ignore[assignment]
    path = serializers.CharField(required=False)
    state_path = serializers.CharField(required=False, allow_blank=True)
    clusters = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="All that mount it."
    )
    home = serializers.CharField(required=False, allow_blank=True)
    public = serializers.BooleanField(required=False)
    folder_quota_gb = serializers.IntegerField(
        required=False, min_value=0, max_value=MOST_GIGABYTES, help_text="For new folders. 0 gives none."
    )
    projects = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="All with a grant, each as TENANT/SLUG."
    )


class VolumeInput(VolumeChangeInput):
    name = serializers.CharField()
    kind = serializers.ChoiceField(Volume.Kind.choices)
    path = serializers.CharField()


class Volumes(Door, ReadOnlyModelViewSet[Volume]):
    """Those that one of your projects may use. Staff see all, each with its `source`."""

    queryset = Volume.objects.none()
    filterset_class = filtered_by(kind="kind", cluster="clusters__name")
    lookup_field = "name"

    def get_queryset(self) -> QuerySet[Volume]:
        grants = VolumeGrant.objects.filter(project__in=self.actor.projects())
        seen = Prefetch("grants", grants.select_related("project__tenant"), "visible_grants")
        return visible_volumes(self.actor).select_related("home").prefetch_related("clusters", seen)

    def get_serializer_class(self) -> type[BaseSerializer[Any]]:
        # There is no actor while the schema is being written.
        actor = getattr(self, "actor", None)
        return StaffVolumeSerializer if actor and actor.is_staff else VolumeSerializer

    def _grant(self, volume: Volume, projects: list[str] | None) -> Any:
        if projects is not None:
            set_volume_grants(self.actor, volume, [self.actor.project(name) for name in projects])
        return StaffVolumeSerializer(self.get_queryset().get(pk=volume.pk)).data

    @extend_schema(request=VolumeInput, responses={201: StaffVolumeSerializer})
    @transaction.atomic
    def create(self, request: Request) -> Response:
        """Staff only."""
        self.actor.require_staff()
        fields = self.body(VolumeInput)
        projects = fields.pop("projects", None)
        return Response(self._grant(create_volume(self.actor, **fields), projects), status=201)

    @extend_schema(request=VolumeChangeInput, responses=StaffVolumeSerializer)
    @transaction.atomic
    def partial_update(self, request: Request, name: str) -> Response:
        """Staff only."""
        volume, fields = self.get_object(), self.body(VolumeChangeInput)
        projects = fields.pop("projects", None)
        update_volume(self.actor, volume, **fields)
        return Response(self._grant(volume, projects))

    def destroy(self, request: Request, name: str) -> Response:
        """Staff only. No file is touched."""
        delete_volume(self.actor, self.get_object())
        return Response(status=204)
