from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from federation.admin.clusters import ClusterAdmin
from federation.models import Cluster
from scheduling.actions.policy import request_policy
from tenants.access import Actor
from tenants.admin.cells import link, list_url, table, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.models import ChangeRequest

POLICY = ["agreed", "waiting", "requests"]


@admin.register(Cluster)
class ClusterWithPolicyAdmin(ClusterAdmin):
    list_display = [*ClusterAdmin.list_display, "agreed"]
    fieldsets = [*ClusterAdmin.fieldsets, ("Policy", {"fields": POLICY})]
    readonly_fields = [*ClusterAdmin.readonly_fields, *POLICY]
    actions_detail = ["write_policy"]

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
