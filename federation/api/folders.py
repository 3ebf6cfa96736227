from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.folders import MOST_GIGABYTES, set_storage_quota, visible_folders
from federation.models import Volume
from federation.models.folders import ProjectFolder
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input
from tenants.errors import NotFound


class ProjectFolderSerializer(serializers.ModelSerializer[ProjectFolder]):
    project = serializers.CharField(source="project.slug")
    tenant = serializers.CharField(source="project.tenant.slug")
    volume = serializers.CharField(source="volume.name")
    path = serializers.CharField()
    over_quota = serializers.BooleanField()

    class Meta:
        model = ProjectFolder
        fields = ["id", "tenant", "project", "volume", "path", "ready", "problem"]
        fields += ["quota_gb", "used_bytes", "over_quota", "measured_at"]


class StorageQuotaInput(Input):
    project = serializers.CharField(help_text="SLUG or TENANT/SLUG.")
    volume = serializers.CharField()
    quota_gb = serializers.IntegerField(
        allow_null=True, min_value=0, max_value=MOST_GIGABYTES, help_text="Null lifts it."
    )


class ProjectFolders(Door, ReadOnlyModelViewSet[ProjectFolder]):
    """Each project's folder on each volume that it may use, and its use of its storage quota."""

    queryset = ProjectFolder.objects.none()
    serializer_class = ProjectFolderSerializer
    filterset_class = filtered_by(
        project="project__slug", tenant="project__tenant__slug", volume="volume__name"
    )

    def get_queryset(self) -> QuerySet[ProjectFolder]:
        return visible_folders(self.actor)

    @extend_schema(request=StorageQuotaInput, responses={200: ProjectFolderSerializer})
    def create(self, request: Request) -> Response:
        """Staff only. Set a project's quota on a volume, and grant it the volume if need be."""
        self.actor.require_staff()
        given = self.body(StorageQuotaInput)
        project, volume = (
            self.actor.project(given["project"]),
            Volume.objects.filter(name=given["volume"]).first(),
        )
        if volume is None:
            raise NotFound(f"There is no volume {given['volume']!r}.")
        folder = set_storage_quota(self.actor, project, volume, given["quota_gb"])
        return Response(ProjectFolderSerializer(folder).data)
