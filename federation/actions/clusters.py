from django.db import transaction

from federation.actions.links import forget_round_trips, link_between, links_of
from federation.models import Cluster, Volume
from federation.models.clusters import MOST_CLUSTERS
from federation.signals import cluster_reshaped, fleet_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused
from tenants.locks import lock_until_commit


def find_cluster(name: str) -> Cluster:
    cluster = Cluster.objects.filter(name=name).first()
    if cluster is None:
        known = ", ".join(Cluster.objects.values_list("name", flat=True)) or "none yet"
        raise NotFound(f"There is no cluster {name!r}. The clusters are: {known}.")
    return cluster


def require_slurm(cluster: Cluster, what: str, field: str = "") -> None:
    if cluster.is_moorage:
        raise Refused(f"{cluster} is another Moorage, which has no {what} here.", field)


def _check_kind(cluster: Cluster) -> None:
    if cluster.open_to and not cluster.is_moorage:
        raise Refused("Only another Moorage is opened to tenants by name.", "open_to")
    if cluster.observed or cluster.policy_approval == Cluster.Approval.MANUAL:
        require_slurm(cluster, "policy to observe or to approve", "policy_approval")
    if cluster.address:
        require_slurm(cluster, "links to measure", "address")


@transaction.atomic
def join_cluster(actor: Actor, name: str, *, observe_only: bool = False, **settings: object) -> Cluster:
    """Register a cluster. Its site worker finds its nodes."""
    actor.require_staff()
    cluster = Cluster(secret=name)
    changed = audit.assign(cluster, {"name": name, **settings})
    if observe_only:
        cluster.membership = Cluster.Membership.OBSERVED
        changed["membership"] = ["", cluster.membership]
    _check_kind(cluster)
    lock_until_commit("clusters")
    if Cluster.objects.filter(name=name).exists():
        raise Conflict(f"There is already a cluster {name!r}.", "name")
    if Cluster.objects.count() >= MOST_CLUSTERS:
        raise Conflict(f"A federation has at most {MOST_CLUSTERS} clusters. Remove one first.")
    # One that was removed comes back as new, and keeps its history.
    cluster.pk = Cluster.including_removed.filter(name=name).values_list("pk", flat=True).first()
    cluster.save()
    peers = Cluster.objects.filter(kind=Cluster.Kind.SLURM).exclude(pk=cluster.pk)
    for peer in () if cluster.is_moorage else peers:
        link_between(cluster, peer)
    audit.record(actor, "cluster.join", cluster, None, **changed)
    return cluster


@transaction.atomic
def update_cluster(actor: Actor, cluster: Cluster, **settings: object) -> list[str]:
    """Returns the fields that changed."""
    actor.require_staff()
    changed = audit.assign(cluster, settings)
    if "kind" in changed:
        raise Conflict(f"The kind of {cluster} can't change. Remove it, and let it join again.", "kind")
    _check_kind(cluster)
    if changed:
        cluster.save(update_fields=list(changed))
        audit.record(actor, "cluster.update", cluster, None, **changed)
        if "address" in changed:
            forget_round_trips(cluster)
        fleet_changed.send(Cluster, cluster=cluster)
        cluster_reshaped.send(Cluster, actor=actor, cluster=cluster, reason=f"Cluster {cluster} was edited")
    return list(changed)


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refused("Give a reason: it goes in the audit log.", "reason")


@transaction.atomic
def set_membership(
    actor: Actor, cluster: Cluster, membership: Cluster.Membership, reason: str, *, managing: bool = False
) -> None:
    """Every other membership writes policy, so only `managing` ends observation."""
    actor.require_staff()
    require_reason(reason)
    kept = [membership] if managing else [membership, Cluster.Membership.OBSERVED]
    changed = Cluster.objects.filter(pk=cluster.pk).exclude(membership__in=kept).update(membership=membership)
    cluster.refresh_from_db(fields=["membership"])
    if cluster.observed:
        raise Conflict(f"{cluster} is only observed, and takes no work. Manage it first, or remove it.")
    if not changed:
        raise Conflict(f"{cluster} is already {cluster.membership}.")
    audit.record(actor, f"cluster.{membership}", cluster, None, reason=reason)
    fleet_changed.send(Cluster, cluster=cluster)
    cluster_reshaped.send(
        Cluster, actor=actor, cluster=cluster, reason=f"{cluster} is {membership}: {reason}"
    )


def cordon_cluster(actor: Actor, cluster: Cluster, reason: str) -> None:
    """Moorage sends it nothing new. What it has goes on, and so does plain sbatch."""
    set_membership(actor, cluster, Cluster.Membership.CORDONED, reason)


def drain_cluster(actor: Actor, cluster: Cluster, reason: str) -> None:
    """Plain sbatch is refused too, and waiting work goes elsewhere where it can. Running work finishes."""
    set_membership(actor, cluster, Cluster.Membership.DRAINING, reason)


def reopen_cluster(actor: Actor, cluster: Cluster, reason: str) -> None:
    set_membership(actor, cluster, Cluster.Membership.OPEN, reason)


def forget_cluster(actor: Actor, cluster: Cluster) -> None:
    """The last step of `scheduling.actions.membership.remove_cluster`, in whose transaction it runs."""
    cluster.membership, cluster.state = Cluster.Membership.REMOVED, Cluster.State.LOST
    cluster.save(update_fields=["membership", "state"])
    cluster.nodes.all().delete()
    cluster.gpu_models.all().delete()
    links_of(cluster).delete()
    cluster.volumes.clear()
    Volume.objects.filter(home=cluster).update(home=None)
    audit.record(actor, "cluster.removed", cluster, None)
    fleet_changed.send(Cluster, cluster=cluster)
