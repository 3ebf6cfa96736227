"""Telling staff when the GPUs that work no longer cover what is promised."""

from collections import Counter

from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from federation.actions.holds import working
from federation.models import Cluster, Node
from scheduling.models import Commitment, Shortfall
from scheduling.reading.terms import commitments_in_force
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import write_to_staff

COVERING = Actor(rule="commitments need working GPUs")


def _alert(row: Shortfall) -> None:
    commitments = Commitment.objects.filter(
        cluster=row.cluster, gpu_model=row.gpu_model, starts__lte=row.since, ends__gt=row.since
    )
    tenants = sorted(set(commitments.values_list("contract__tenant__slug", flat=True)))
    figures = {"gpu_model": row.gpu_model, "promised": row.promised, "working": row.working}
    audit.record(COVERING, "commitment.uncovered", row.cluster, None, tenants=tenants, **figures)
    write_to_staff(
        f"Commitments on {row.cluster} are no longer covered",
        f"{row} They are reserved by {', '.join(tenants)}.\n\n"
        "Bring nodes back, or amend a contract to name another cluster.",
    )


@transaction.atomic
def check_cover() -> None:
    """A cluster that doesn't answer says nothing of its nodes, and failover sees to it."""
    promised: Counter[tuple[str, str]] = Counter()
    for (_, cluster, model), gpus in commitments_in_force(timezone.now()).items():
        promised[cluster, model] += gpus
    clusters = {cluster.name: cluster for cluster in Cluster.objects.filter(state=Cluster.State.ONLINE)}
    nodes = Node.objects.filter(working(), shared=False).order_by().values_list("cluster__name", "gpu_model")
    have = {(cluster, model): gpus for cluster, model, gpus in nodes.annotate(Sum("gpus"))}
    rows = Shortfall.objects.filter(cluster__in=clusters.values()).select_related("cluster")
    known = {(row.cluster.name, row.gpu_model): row for row in rows}
    for (name, model), gpus in promised.items():
        if name in clusters and (left := have.get((name, model), 0)) < gpus:
            row = known.pop((name, model), None) or Shortfall(cluster=clusters[name], gpu_model=model)
            worse = row.pk is None or gpus - left > row.promised - row.working
            if row.pk is None or (row.promised, row.working) != (gpus, left):
                row.promised, row.working = gpus, left
                row.save()
            if worse:
                _alert(row)
    for row in known.values():
        audit.record(COVERING, "commitment.covered", row.cluster, None, gpu_model=row.gpu_model)
        row.delete()
