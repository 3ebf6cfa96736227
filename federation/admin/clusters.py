"""Registered by `scheduling.admin`, which adds the cluster's policy."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Count, QuerySet, Sum
from django.http import HttpRequest

from federation.actions.clusters import join_cluster, update_cluster
from federation.models import Cluster, Node
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import bullets, link, list_url, state_column, table, time_column

SETTINGS = [
    *("name", "description", "secret", "policy_approval", "requests_per_second"),
    *("region", "standby", "address", "queue_threshold", "most_nodes_out"),
]
HEALTH = ["status", "membership", "seen", "last_error", "lacks", "size", "slurm_version", "pyxis"]
MEMBER_SETTINGS = [
    "name",
    "kind",
    "open_to",
    "description",
    "secret",
    "requests_per_second",
    "region",
    "standby",
]
MEMBER_HEALTH = ["status", "membership", "seen", "last_error", "loop", "contract", "offered"]
NOT_SURVEYED = "Not known yet"


class ClusterForm(ActionForm):
    class Meta:
        labels = {"secret": "Access file"}
        help_texts = {"name": "For a Slurm cluster, its ClusterName in slurm.conf."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "kind" in self.fields:
            self.fields["kind"].required = False

    def clean_kind(self) -> str:
        return self.cleaned_data["kind"] or Cluster.Kind.SLURM


class ClusterAdmin(ActionAdmin):
    form = ClusterForm
    list_display = ["name", "status", "membership", "size", "configured", "seen"]
    list_filter = ["state"]
    search_fields = ["name", "description"]
    ordering = ["id"]
    add_fieldsets = [(None, {"fields": [SETTINGS[0], "kind", *SETTINGS[1:], "open_to"]})]
    fieldsets = [(None, {"fields": SETTINGS}), ("Health", {"fields": HEALTH})]
    fixed_fields = ["name", "kind"]
    readonly_fields = [*HEALTH, "loop", "contract", "offered"]

    status = state_column()
    seen = time_column("last_seen_at", "last answered")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        return super().get_queryset(request).annotate(node_count=Count("nodes"), gpus=Sum("nodes__gpus"))

    @admin.display(description="its contract there")
    def contract(self, cluster: Cluster) -> str:
        if not (offer := cluster.offer):
            return NOT_SURVEYED
        return f"{offer['tenant']}/{offer['project']}, with {offer['gpus']:,} GPUs at once. {offer['closed']}"

    @admin.display(description="on offer")
    def offered(self, cluster: Cluster) -> str:
        pools = cluster.offer["pools"] if cluster.offer else ()
        rows = [(p["gpu_model"], p["gpus"], p["free"], max(p["reserved"], p["burst"])) for p in pools]
        return table(["GPU model", "GPUs", "Free", "Most for one job"], rows)

    @admin.display(description="nodes")
    def size(self, cluster: Any) -> str:
        if cluster.is_moorage:
            return f"Another Moorage, with {cluster.offered_gpus:,} GPUs on offer"
        url = list_url(Node, cluster__id__exact=cluster.pk)
        return link(url, f"{cluster.node_count:,}, with {cluster.gpus or 0:,} GPUs")

    @admin.display(description="slurm.conf")
    def configured(self, cluster: Cluster) -> str:
        if cluster.is_moorage:
            return "Has none"
        if cluster.missing_settings:
            return f"Lacks {len(cluster.missing_settings)} of its settings"
        return "Complete" if cluster.surveyed_at else NOT_SURVEYED

    @admin.display(description="its slurm.conf lacks")
    def lacks(self, cluster: Cluster) -> str:
        if cluster.missing_settings:
            return bullets(cluster.missing_settings)
        return "Nothing" if cluster.surveyed_at else NOT_SURVEYED

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Cluster:
        return join_cluster(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        update_cluster(actor, form.instance, **form.edits)
