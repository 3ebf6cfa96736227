from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from inference.models import Call
from inference.windows import MILLI
from scheduling.admin.quotas import figure
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import badge, time_column
from tenants.models import Project, Tenant


class TenantFilter(admin.SimpleListFilter):
    title = parameter_name = "tenant"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(Tenant.objects.values_list("slug", "name"))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Call]) -> QuerySet[Call]:
        if not self.value():
            return queryset
        # With a join, PostgreSQL would read every call in search of a quiet tenant's.
        projects = Project.objects.filter(tenant__slug=self.value()).values_list("pk", flat=True)
        return queryset.filter(project__in=list(projects))


@admin.register(Call)
class CallAdmin(LongListAdmin):
    """Its filters and its search follow the indexes, because the table has a row for every request."""

    list_display = ["started", "project", "endpoint", "result", "tokens", "units", "took"]
    list_filter = ["outcome", "started_at", TenantFilter]
    link_filters = ["project", "key"]
    search_fields = ["id__exact"]
    id_fields = ["id"]
    search_help_text = "A response's x-request-id"
    fields = [
        "id",
        "started",
        "project",
        "key",
        "endpoint",
        "result",
        "tokens",
        "units",
        "took",
        "first_byte_ms",
    ]

    started = time_column("started_at", "started")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return super().get_queryset(request).select_related("project__tenant", "endpoint")

    @admin.display(description="outcome")
    def result(self, call: Call) -> str:
        return badge(call.outcome)

    def tokens(self, call: Call) -> str:
        return f"{call.input_tokens:,} in, {call.output_tokens:,} out" + ", estimated" * call.estimated

    def units(self, call: Call) -> str:
        return figure(call.milliunits / MILLI)

    def took(self, call: Call) -> str:
        return f"{call.ms:,} ms"
