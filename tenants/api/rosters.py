from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.actions.importing import import_members, plan_import
from tenants.api.door import Door
from tenants.api.inputs import Input, Upload
from tenants.rosters.reading import read_roster


class RosterInput(Input):
    file = Upload(allow_blank=True, help_text="A CSV or .xlsx file, in Base64.")
    dry_run = serializers.BooleanField(default=False)


class ImportedSerializer(serializers.Serializer[Any]):
    row = serializers.IntegerField(source="entry.row")
    email = serializers.EmailField(source="entry.email")
    name = serializers.CharField(source="entry.name")
    role = serializers.CharField()
    institution = serializers.CharField(source="entry.institution")
    change = serializers.CharField(help_text="add, change or keep")


class MemberImport(Door):
    @extend_schema(
        request=RosterInput,
        responses=ImportedSerializer(many=True),
        parameters=[OpenApiParameter("tenant", description="Tells like-named projects apart, for staff.")],
    )
    def post(self, request: Request, slug: str) -> Response:
        """Give a role to everyone in a file. If a row is bad, the error names it, and nothing changes."""
        project = self.actor.project(slug, request.query_params.get("tenant", ""))
        self.actor.require("manage_project", project)
        given = self.body(RosterInput)
        act = plan_import if given["dry_run"] else import_members
        plan = act(self.actor, project, read_roster(given["file"]))
        plan.refuse_problems()
        return Response(ImportedSerializer(plan.steps, many=True).data)
