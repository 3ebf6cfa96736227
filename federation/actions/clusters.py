from django.db import transaction

from federation.models import Cluster
from federation.signals import cluster_reshaped
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound
from tenants.locks import lock_until_commit


def find_cluster(name: str) -> Cluster:
    cluster = Cluster.objects.filter(name=name).first()
    if cluster is None:
        known = ", ".join(Cluster.objects.values_list("name", flat=True)) or "none yet"
        raise NotFound(f"There is no cluster {name!r}. The clusters are: {known}.")
    return cluster


@transaction.atomic
def join_cluster(actor: Actor, name: str, **settings: object) -> Cluster:
    """Register a cluster. Its site worker finds its nodes."""
    actor.require_staff()
    cluster = Cluster(secret=name)
    changed = audit.assign(cluster, {"name": name, **settings})
    lock_until_commit("clusters")
    if Cluster.objects.filter(name=name).exists():
        raise Conflict(f"There is already a cluster {name!r}.")
    cluster.save()
    audit.record(actor, "cluster.join", cluster, None, **changed)
    return cluster


@transaction.atomic
def update_cluster(actor: Actor, cluster: Cluster, **settings: object) -> list[str]:
    """Returns the fields that changed."""
    actor.require_staff()
    changed = audit.assign(cluster, settings)
    if changed:
        cluster.save(update_fields=list(changed))
        audit.record(actor, "cluster.update", cluster, None, **changed)
        cluster_reshaped.send(Cluster, actor=actor, cluster=cluster, reason=f"Cluster {cluster} was edited")
    return list(changed)
