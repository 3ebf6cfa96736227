from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from billing.exports.usage import export_response
from tenants.api.door import Door
from tenants.api.inputs import Input, Moment
from tenants.ledger import usage_between, visible_usage
from tenants.models import Meter


class UsageQuery(Input):
    to = Moment(help_text="The period ends just before this.")
    tenant = serializers.CharField(required=False)
    project = serializers.CharField(required=False)
    format = serializers.ChoiceField(["json", "csv"], default="json")

    def get_fields(self) -> dict[str, Any]:
        return {"from": Moment(), **super().get_fields()}


class UsageSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    project = serializers.CharField()
    workload = serializers.CharField()
    meter = serializers.ChoiceField(Meter.choices)
    quantity = serializers.FloatField()
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    user = serializers.CharField()
    cluster = serializers.CharField()
    slurm_job_id = serializers.IntegerField(allow_null=True)
    tier = serializers.CharField()
    gpu_model = serializers.CharField()
    institution = serializers.CharField()
    reservation = serializers.CharField()
    model = serializers.CharField(help_text="That read or wrote the tokens.")
    estimated = serializers.BooleanField(help_text="The engine never said what it used.")


class UsageExport(Door):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(
        parameters=[UsageQuery],
        responses={
            (200, "application/json"): UsageSerializer(many=True),
            (200, "text/csv"): OpenApiTypes.STR,
        },
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """A row for each meter of a job's run or of a call. A run is cut at the ends of the period."""
        query = self.query(UsageQuery)
        rows = visible_usage(self.actor)
        if "tenant" in query:
            rows = rows.filter(tenant=self.actor.find_tenant(query["tenant"]))
        if "project" in query:
            rows = rows.filter(project=query["project"])
        return export_response(usage_between(rows, query["from"], query["to"]), query["format"])
