from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from billing.exports import focus
from billing.exports.export import export
from billing.exports.formats import Dialect, Format
from billing.exports.response import ExportResponse
from billing.exports.selection import GROUPS, Selection, read_groups
from billing.rating.periods import Period
from tenants.api.door import Door
from tenants.api.inputs import Input, Moment
from tenants.models import Meter


class UsageQuery(Input):
    to = Moment(help_text="The period ends just before this.")
    tenant = serializers.CharField(required=False)
    project = serializers.CharField(required=False)
    institution = serializers.CharField(required=False)
    format = serializers.ChoiceField(Format.values, default=Format.JSON.value)
    dialect = serializers.ChoiceField(Dialect.values, default=Dialect.PLAIN.value, help_text="Of CSV.")
    group_by = serializers.CharField(required=False, help_text=f"With commas between: {', '.join(GROUPS)}.")
    energy = serializers.BooleanField(default=False, help_text="GPU energy, in place of the other meters.")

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


class UsageGroupSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    meter = serializers.CharField(help_text="The ledger's, or reserved_gpu_seconds or fee_months.")
    quantity = serializers.FloatField()
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    description = serializers.CharField()
    cost = serializers.FloatField(required=False, allow_null=True, help_text="For those who see billing.")
    currency = serializers.CharField(required=False, allow_null=True)

    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.CharField(required=False) for name in GROUPS} | super().get_fields()


class FocusRowSerializer(serializers.Serializer[Any]):
    """FOCUS 1.2."""

    def get_fields(self) -> dict[str, Any]:
        return (
            {name: serializers.CharField(allow_null=True) for name in focus.COLUMNS}
            | {name: serializers.FloatField(allow_null=name not in focus.COSTS) for name in focus.NUMBERS}
            | {name: serializers.DateTimeField() for name in focus.TIMES}
            | {
                name: serializers.CharField(required=False, allow_null=True)
                for name in ("x_User", "x_Institution", "x_Cluster")
            }
        )


ROWS = PolymorphicProxySerializer(
    component_name="UsageExportRow",
    serializers=[UsageSerializer, UsageGroupSerializer, FocusRowSerializer],
    resource_type_field_name=None,
    many=True,
)


class UsageExport(Door):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(
        parameters=[UsageQuery],
        responses={
            (200, "application/json"): ROWS,
            (200, "application/jsonl"): OpenApiTypes.STR,
            (200, "text/csv"): OpenApiTypes.STR,
        },
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """A row for each meter of a job's run or of a call. A run is cut at the ends of the period.

        With `group_by`, a row for each group and meter. FOCUS has a row for each charge.
        """
        query = self.query(UsageQuery)
        selection = Selection(
            Period(query["from"], query["to"]),
            self.actor.find_tenant(query["tenant"]) if "tenant" in query else None,
            query.get("project", ""),
            query.get("institution", ""),
            read_groups(request.query_params.getlist("group_by")),
            query["energy"],
        )
        return ExportResponse(
            export(self.actor, selection, Format(query["format"]), Dialect(query["dialect"]))
        )
