from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from inference.models import CachedWeights, Replica
from inference.sizing.fit import gigabytes
from tenants.admin.base import LongListAdmin, ReadOnlyAdmin
from tenants.admin.cells import NOTHING, state_column, time_column


@admin.register(Replica)
class ReplicaAdmin(LongListAdmin):
    list_display = ["job", "endpoint", "status", "cluster", "tier", "why", "created"]
    list_filter = ["state", "runtime", "workload__cluster"]
    link_filters = ["endpoint"]
    search_fields = ["workload__id__exact", "endpoint__name"]
    search_help_text = "Workload or endpoint"
    fieldsets = [
        (None, {"fields": ["workload", "endpoint", "status", "reason", "cluster", "tier", "concurrency"]}),
        ("Where it runs", {"fields": ["runtime", "pod", "node"]}),
        ("History", {"fields": ["created", "ready", "drained", "ended"]}),
    ]

    status = state_column()
    created = time_column("created_at", "made")
    ready = time_column("ready_at", "ready")
    drained = time_column("drained_at", "left the routes")
    ended = time_column("ended_at", "ended")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Replica]:
        replicas = super().get_queryset(request).select_related("endpoint", "workload__cluster")
        return replicas.defer("workload__submission", "last_output")

    @admin.display(description="workload")
    def job(self, replica: Replica) -> str:
        return replica.workload_id

    def cluster(self, replica: Replica) -> str:
        return str(replica.workload.cluster or NOTHING)

    def tier(self, replica: Replica) -> str:
        return replica.workload.tier or NOTHING

    @admin.display(description="reason")
    def why(self, replica: Replica) -> str:
        return Truncator(replica.reason or NOTHING).chars(60)


@admin.register(CachedWeights)
class CachedWeightsAdmin(ReadOnlyAdmin):
    list_display = fields = ["name", "cluster", "user", "takes"]
    list_select_related = ["cluster", "user"]
    list_filter = ["cluster"]
    search_fields = ["name", "user__email"]

    @admin.display(description="size", ordering="size")
    def takes(self, weights: CachedWeights) -> str:
        return gigabytes(weights.size)
