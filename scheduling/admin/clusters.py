from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from unfold.widgets import UnfoldBooleanWidget

from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster
from federation.admin.clusters import MEMBER_HEALTH, MEMBER_SETTINGS, ClusterAdmin
from federation.models import Cluster
from scheduling.actions.managing import manage_cluster, preview_of
from scheduling.actions.membership import remove_cluster
from scheduling.actions.policy import request_policy
from tenants.access import Actor
from tenants.admin.cells import bullets, link, list_url, table, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Conflict
from tenants.models import ChangeRequest

POLICY = ["agreed", "waiting", "requests"]
PLAN = ["looked", "gaps", "would_change"]
Membership = Cluster.Membership


class RemovalForm(ReasonForm):
    force = forms.BooleanField(
        required=False,
        widget=UnfoldBooleanWidget,
        help_text="Only for a lost cluster that won't return. Its unfinished workloads fail.",
    )


class ManagingForm(ReasonForm):
    force = forms.BooleanField(
        required=False,
        widget=UnfoldBooleanWidget,
        help_text="Even though something that it needs is missing.",
    )


@admin.register(Cluster)
class ClusterWithPolicyAdmin(ClusterAdmin):
    list_display = [*ClusterAdmin.list_display, "agreed"]
    fieldsets = [*ClusterAdmin.fieldsets, ("Policy", {"fields": POLICY})]
    readonly_fields = [*ClusterAdmin.readonly_fields, *POLICY, *PLAN]
    actions_detail = ["manage", "write_policy", "cordon", "drain", "reopen", "remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        return super().get_queryset(request).prefetch_related("policy")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        if obj is not None and obj.is_moorage:
            return [(None, {"fields": MEMBER_SETTINGS}), ("Health", {"fields": MEMBER_HEALTH})]
        if obj is None or not obj.observed:
            return fieldsets
        return [("Only observed: Moorage changes nothing here", {"fields": PLAN}), *fieldsets[:-1]]

    @admin.display(description="last compared")
    def looked(self, cluster: Cluster) -> str:
        return when(preview_of(cluster).at)

    @admin.display(description="its configuration lacks")
    def gaps(self, cluster: Cluster) -> str:
        items = []
        for gap in preview_of(cluster).gaps:
            title = f"{gap.feature} ({'needed' if gap.needed else 'optional'})."
            lines = format_html_join(
                "", '<br><code style="overflow-wrap: anywhere">{}</code>', zip(gap.lines)
            )
            items.append(
                format_html("<b>{}</b> {} {}{}", title, gap.why, gap.where and f"In {gap.where}:", lines)
            )
        return bullets(items)

    @admin.display(description="once managed, Moorage would")
    def would_change(self, cluster: Cluster) -> str:
        preview = preview_of(cluster)
        return f"Not known: {preview.error}" if preview.error else bullets(preview.changes)

    @Operation(
        label="Manage",
        icon="play_arrow",
        question="Begin to manage {}?",
        effect="Moorage makes these changes, keeps its policy there from then on, and sends it work. "
        "The site's own accounts, QOS, partitions and jobs stay as they are.",
        form=ManagingForm,
        offered=lambda cluster: cluster.observed,
        lines=lambda cluster: preview_of(cluster).changes,
    )
    def manage(self, actor: Actor, cluster: Cluster, reason: str, force: bool) -> str:
        manage_cluster(actor, cluster, reason, force=force)
        return f"{cluster} is open."

    @admin.display(description="policy last agreed")
    def agreed(self, cluster: Cluster) -> str:
        moment = cluster.policy.agreed_at if hasattr(cluster, "policy") else None
        return when(moment) if moment else "Has none" if cluster.is_moorage else "Never"

    @admin.display(description="members who can't run work here yet")
    def waiting(self, cluster: Cluster) -> str:
        waiting = cluster.policy.waiting if hasattr(cluster, "policy") else {}
        return table(["Member", "Why"], sorted(waiting.items()))

    @admin.display(description="see its")
    def requests(self, cluster: Cluster) -> str:
        url = list_url(ChangeRequest, kind__exact=ChangeRequest.Kind.POLICY.value, cluster=cluster.name)
        return link(url, "Policy requests")

    @Operation(
        label="Write policy now",
        icon="sync",
        question="Write the policy of {} now?",
        effect="This files a change request. The site worker compares the cluster's accounts, QOS and "
        "partitions with the contracts, and puts right what differs. It touches only what Moorage owns.",
        form=ReasonForm,
        offered=lambda cluster: not (cluster.observed or cluster.is_moorage),
    )
    def write_policy(self, actor: Actor, cluster: Cluster, reason: str) -> str:
        if cluster.observed:
            raise Conflict(f"{cluster} is only observed. Manage it first.")
        (request,) = request_policy(actor, reason, [cluster])
        return f"Request {request.pk} is filed, and is {request.get_state_display().lower()}."

    @Operation(
        label="Cordon",
        icon="block",
        question="Cordon {}?",
        effect="Moorage sends it nothing new. The work that it has goes on, and so does plain sbatch.",
        form=ReasonForm,
        offered=lambda cluster: cluster.membership == Membership.OPEN,
    )
    def cordon(self, actor: Actor, cluster: Cluster, reason: str) -> str:
        cordon_cluster(actor, cluster, reason)
        return f"{cluster} is cordoned."

    @Operation(
        label="Drain",
        icon="logout",
        question="Drain {}?",
        effect="It takes no new work, from Moorage or from plain sbatch. Waiting work goes to another "
        "cluster where it can, and running work finishes.",
        form=ReasonForm,
        offered=lambda cluster: cluster.membership in (Membership.OPEN, Membership.CORDONED),
    )
    def drain(self, actor: Actor, cluster: Cluster, reason: str) -> str:
        drain_cluster(actor, cluster, reason)
        return f"{cluster} is draining."

    @Operation(
        label="Reopen",
        icon="play_arrow",
        question="Reopen {}?",
        effect="It takes new work again.",
        form=ReasonForm,
        offered=lambda cluster: cluster.membership not in (Membership.OPEN, Membership.OBSERVED),
    )
    def reopen(self, actor: Actor, cluster: Cluster, reason: str) -> str:
        reopen_cluster(actor, cluster, reason)
        return f"{cluster} is open."

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        effect="Moorage's accounts, QOS and partitions are taken off it, and it leaves the fleet. "
        "Its workloads and their usage stay on record, but their output can no longer be read.",
        form=RemovalForm,
        danger=True,
        offered=lambda cluster: (
            cluster.membership in (Membership.DRAINING, Membership.OBSERVED) or not cluster.online
        ),
    )
    def remove(self, actor: Actor, cluster: Cluster, reason: str, force: bool) -> str:
        remove_cluster(actor, cluster, reason, force=force)
        return f"{cluster} is {cluster.membership}."
