from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.sitefile.applying import apply_site
from tenants.api.door import Door
from tenants.api.inputs import Input


class SiteQuery(Input):
    dry_run = serializers.BooleanField(default=False, help_text="Check everything, and keep nothing.")
    reconcile = serializers.BooleanField(
        default=False, help_text="Also ask each cluster to agree with its policy, and list the requests."
    )


class AppliedSerializer(serializers.Serializer[Any]):
    changes = serializers.ListField(child=serializers.CharField(), help_text="Empty when nothing differs.")
    notes = serializers.ListField(child=serializers.CharField())
    requests = serializers.ListField(
        child=serializers.IntegerField(), help_text="Change requests to wait for."
    )


class SiteFile(Door):
    @extend_schema(
        request={"application/yaml": OpenApiTypes.STR}, parameters=[SiteQuery], responses=AppliedSerializer
    )
    def post(self, request: Request) -> Response:
        """Staff only. Create or update what a site file names: all of it, or nothing."""
        self.actor.require_staff()
        return Response(AppliedSerializer(apply_site(self.actor, request.body, **self.query(SiteQuery))).data)
