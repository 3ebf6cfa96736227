from django.contrib import admin

from tenants.admin.base import LongListAdmin
from tenants.admin.cells import NOTHING, time_column
from tenants.models import UsageRow


@admin.register(UsageRow)
class UsageRowAdmin(LongListAdmin):
    list_display = ["since", "until", "tenant", "project", "workload", "tier", "used", "amount"]
    list_select_related = ["tenant"]
    list_filter = ["meter", "end", "estimated", "retraction", "tenant"]
    search_fields = [
        f"{name}__exact" for name in ("workload", "project", "user", "cluster", "gpu_model", "tier", "model")
    ]
    search_help_text = "Exact workload, project, user, cluster or model"
    fields = [
        *("amount", "since", "until", "retraction", "tenant", "project", "user", "institution", "workload"),
        *("cluster", "slurm_job_id", "tier", "gpu_model", "reservation", "model", "estimated"),
        *("key", "source", "recorded"),
    ]

    since = time_column("start", "start")
    until = time_column("end", "end")
    recorded = time_column("recorded_at", "recorded")

    @admin.display(description="GPU or model")
    def used(self, row: UsageRow) -> str:
        return row.model or row.gpu_model or NOTHING

    @admin.display(description="quantity")
    def amount(self, row: UsageRow) -> str:
        return f"{row.quantity.normalize():,f} {row.get_meter_display()}" + ", estimated" * row.estimated
