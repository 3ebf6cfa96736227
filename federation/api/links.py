from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ReadOnlyModelViewSet

from federation.actions.links import update_link
from federation.models import Link
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input


class LinkSerializer(serializers.ModelSerializer[Link]):
    one = serializers.CharField(source="one.name")
    other = serializers.CharField(source="other.name")

    class Meta:
        model = Link
        fields = [
            "id",
            "one",
            "other",
            "gbps",
            "fabric",
            "trusted",
            "latency_ms",
            "measured_at",
            "last_error",
        ]


class LinkInput(Input):
    gbps = serializers.FloatField(required=False, allow_null=True)
    fabric = serializers.CharField(
        required=False, allow_blank=True, help_text="The networks that moves use, such as 10.8.0.0/16."
    )
    trusted = serializers.BooleanField(required=False, help_text="Moves over it are not encrypted.")


class Links(Door, ReadOnlyModelViewSet[Link]):
    """Staff only."""

    queryset = Link.objects.none()
    filterset_class = filtered_by(one="one__name", other="other__name")
    serializer_class = LinkSerializer

    def get_queryset(self) -> QuerySet[Link]:
        self.actor.require_staff()
        return Link.objects.select_related("one", "other")

    @extend_schema(request=LinkInput)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Staff only. State its bandwidth, its fabric, or whether it is trusted."""
        update_link(self.actor, self.get_object(), **self.body(LinkInput))
        return self.retrieve(request)
