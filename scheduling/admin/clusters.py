from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldBooleanWidget

from federation.actions.clusters import cordon_cluster, drain_cluster, reopen_cluster
from federation.admin.clusters import ClusterAdmin
from federation.models import Cluster
from scheduling.actions.membership import remove_cluster
from scheduling.actions.policy import request_policy
from tenants.access import Actor
from tenants.admin.cells import link, list_url, table, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.models import ChangeRequest

POLICY = ["agreed", "waiting", "requests"]
Membership = Cluster.Membership


class RemovalForm(ReasonForm):
    force = forms.BooleanField(
        required=False,
        widget=UnfoldBooleanWidget,
        help_text="Only for a lost cluster that won't return. Its unfinished workloads fail.",
    )


@admin.register(Cluster)
class ClusterWithPolicyAdmin(ClusterAdmin):
    list_display = [*ClusterAdmin.list_display, "agreed"]
    fieldsets = [*ClusterAdmin.fieldsets, ("Policy", {"fields": POLICY})]
    readonly_fields = [*ClusterAdmin.readonly_fields, *POLICY]
    actions_detail = ["write_policy", "cordon", "drain", "reopen", "remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        return super().get_queryset(request).prefetch_related("policy")

    @admin.display(description="policy last agreed")
    def agreed(self, cluster: Cluster) -> str:
        moment = cluster.policy.agreed_at if hasattr(cluster, "policy") else None
        return when(moment) if moment else "Never"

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
    )
    def write_policy(self, actor: Actor, cluster: Cluster, reason: str) -> str:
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
        offered=lambda cluster: cluster.membership != Membership.OPEN,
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
        offered=lambda cluster: cluster.membership == Membership.DRAINING or not cluster.online,
    )
    def remove(self, actor: Actor, cluster: Cluster, reason: str, force: bool) -> str:
        remove_cluster(actor, cluster, reason, force=force)
        return f"{cluster} is {cluster.membership}."
