"""Imported accounting, and the ledger's checks against Slurm. All of it is for staff."""

from io import BytesIO
from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, URLResolver, path
from django_filters import BooleanFilter, CharFilter, FilterSet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ReadOnlyModelViewSet

from billing.actions.history_accounts import assign_account
from billing.actions.history_checks import accept_difference, ask_for_checks
from billing.actions.history_imports import Imported, import_sacct
from billing.history.jobs import Skip
from billing.models.history import LedgerCheck, LedgerDifference, SlurmAccount
from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.api.inputs import Input, ReasonInput


def _for_staff(view: Door, rows: QuerySet[Any]) -> QuerySet[Any]:
    """To a member one row is a 404, as any other tenant's object is."""
    if not view.kwargs:
        view.actor.require_staff()
    return rows if view.actor.is_staff else rows.none()


class SacctQuery(Input):
    cluster = serializers.CharField(max_length=40)
    zone = serializers.CharField(
        required=False, help_text="Of the file's times. By default that of the cluster's last import, or UTC."
    )
    columns = serializers.CharField(
        required=False, help_text="sacct's --format, for a file without a header."
    )
    date_order = serializers.ChoiceField(["dmy", "mdy"], required=False)
    repeated_hour = serializers.ChoiceField(["first", "second"], required=False)


class SacctImportSerializer(serializers.Serializer[Any]):
    imported = serializers.IntegerField()
    skipped = serializers.IntegerField()
    reasons = serializers.DictField(
        child=serializers.IntegerField(), help_text=f"The skipped rows, by: {', '.join(Skip)}."
    )
    gpu_seconds = serializers.IntegerField()
    cpu_seconds = serializers.IntegerField()
    unassigned = serializers.IntegerField(help_text="Imported, and kept until their account has a project.")
    unknown_accounts = serializers.SerializerMethodField()
    zone = serializers.CharField()
    notes = serializers.ListField(child=serializers.CharField())

    def get_unknown_accounts(self, result: Imported) -> list[str]:
        return sorted(result.unknown_accounts)


class SacctImport(Door):
    @extend_schema(
        request={"application/octet-stream": OpenApiTypes.BINARY},
        parameters=[SacctQuery],
        responses=SacctImportSerializer,
    )
    def post(self, request: Request) -> Response:
        """Staff only. The body is a file of sacct's output, of any size, and may be gzipped."""
        self.actor.require_staff()
        result = import_sacct(self.actor, (request.stream or BytesIO()).read, **self.query(SacctQuery))
        return Response(SacctImportSerializer(result).data)


class ImportedAccountSerializer(serializers.ModelSerializer[SlurmAccount]):
    cluster = serializers.CharField(source="cluster.name")
    tenant = serializers.CharField(source="project.tenant.slug", allow_null=True)
    project = serializers.CharField(source="project.slug", allow_null=True)
    gpu_seconds = serializers.IntegerField()
    cpu_seconds = serializers.IntegerField(help_text="Of jobs that had no GPU.")

    class Meta:
        model = SlurmAccount
        fields = [
            *("id", "cluster", "name", "tenant", "project", "jobs"),
            *("gpu_seconds", "cpu_seconds", "first_start", "last_end"),
        ]


class AssignmentInput(Input):
    project = serializers.CharField(help_text="PROJECT, or TENANT/PROJECT.")


class ImportedAccountFilters(FilterSet):
    cluster = CharFilter("cluster__name")
    name = CharFilter()
    unassigned = BooleanFilter("project", lookup_expr="isnull")


class ImportedAccounts(Door, ReadOnlyModelViewSet[SlurmAccount]):
    """Staff only."""

    queryset = SlurmAccount.objects.none()
    filterset_class = ImportedAccountFilters
    serializer_class = ImportedAccountSerializer

    def get_queryset(self) -> QuerySet[SlurmAccount]:
        return _for_staff(self, SlurmAccount.objects.select_related("cluster", "project__tenant"))

    @extend_schema(request=AssignmentInput)
    @action(detail=True, methods=["post"])
    def assign(self, request: Request, pk: str) -> Response:
        """Staff only. Its jobs enter the ledger as the project's, as do those of later imports."""
        account = self.get_object()
        assign_account(self.actor, account, self.actor.project(self.body(AssignmentInput)["project"]))
        return self.retrieve(request)


class LedgerCheckSerializer(serializers.ModelSerializer[LedgerCheck]):
    cluster = serializers.CharField(source="cluster.name")
    state = serializers.CharField(help_text=", ".join(LedgerCheck.State.values))

    class Meta:
        model = LedgerCheck
        fields = [
            *("id", "cluster", "state", "month", "night", "start", "end"),
            *("jobs", "differences", "error", "created_at", "finished_at"),
        ]


class LedgerCheckInput(Input):
    cluster = serializers.CharField(max_length=40, required=False, help_text="By default, every cluster.")
    month = serializers.CharField(
        required=False, help_text="Such as 2026-03. By default, since the last check."
    )


class AskedChecksSerializer(serializers.Serializer[Any]):
    checks = LedgerCheckSerializer(many=True)


class LedgerChecks(Door, ReadOnlyModelViewSet[LedgerCheck]):
    """Staff only."""

    queryset = LedgerCheck.objects.none()
    filterset_class = filtered_by(cluster="cluster__name", state="state")
    serializer_class = LedgerCheckSerializer
    ordering = ("-id",)

    def get_queryset(self) -> QuerySet[LedgerCheck]:
        return _for_staff(self, LedgerCheck.objects.select_related("cluster"))

    @extend_schema(request=LedgerCheckInput, responses={202: AskedChecksSerializer})
    def create(self, request: Request) -> Response:
        """Staff only. Ask the site workers to compare the ledger with Slurm's accounting now."""
        self.actor.require_staff()
        checks = ask_for_checks(self.actor, **self.body(LedgerCheckInput))
        return Response(AskedChecksSerializer({"checks": checks}).data, status=202)


class LedgerDifferenceSerializer(serializers.ModelSerializer[LedgerDifference]):
    cluster = serializers.CharField(source="cluster.name")
    tenant = serializers.CharField(source="tenant.slug")
    meter = serializers.CharField()
    state = serializers.CharField(help_text=", ".join(LedgerDifference.State.values))
    in_ledger = serializers.FloatField()
    in_slurm = serializers.FloatField()

    class Meta:
        model = LedgerDifference
        fields = [
            *("id", "cluster", "slurm_job_id", "tenant", "project", "meter", "in_ledger", "in_slurm"),
            *("start", "end", "state", "reason", "source", "found_at"),
        ]


class LedgerDifferences(Door, ReadOnlyModelViewSet[LedgerDifference]):
    """Staff only."""

    queryset = LedgerDifference.objects.none()
    filterset_class = filtered_by(cluster="cluster__name", tenant="tenant__slug", state="state")
    serializer_class = LedgerDifferenceSerializer
    ordering = ("-id",)

    def get_queryset(self) -> QuerySet[LedgerDifference]:
        return _for_staff(self, LedgerDifference.objects.select_related("cluster", "tenant"))

    @extend_schema(request=ReasonInput)
    @action(detail=True, methods=["post"])
    def accept(self, request: Request, pk: str) -> Response:
        """Staff only. Stop reporting it, unless its figures change."""
        accept_difference(self.actor, self.get_object(), **self.body(ReasonInput))
        return self.retrieve(request)


router = SimpleRouter()
router.register("imported-accounts", ImportedAccounts, "imported-account")
router.register("ledger-checks", LedgerChecks, "ledger-check")
router.register("ledger-differences", LedgerDifferences, "ledger-difference")

urlpatterns: list[URLPattern | URLResolver] = [
    path("usage/import-sacct/", SacctImport.as_view(), name="import-sacct"),
    *router.urls,
]
