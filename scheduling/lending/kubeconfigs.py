"""A member's way in for kubectl. Only the site worker can make one, so the web process asks and waits."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from django.db import connection
from django.utils import timezone

from federation.credentials import connect_kubernetes
from federation.kubernetes import names
from federation.kubernetes.errors import KubernetesError
from federation.kubernetes.kubeconfig import write_kubeconfig
from federation.kubernetes.projects import issue_token
from federation.models import Cluster, KubeconfigOrder, Overlay
from scheduling import queues
from scheduling.lending.loans import overlays_for
from scheduling.lending.people import people_of, projects_on
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Forbidden, Refused, Unavailable
from tenants.sealing import seal, unseal

USUAL_HOURS, MOST_HOURS = 12, 168
PATIENCE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Issued:
    cluster: str
    kubeconfig: str = field(repr=False)
    expires_at: datetime


def _overlay(actor: Actor, cluster: str) -> Overlay:
    usable = {each.cluster.name: each for each in overlays_for(*actor.projects())}
    if not usable:
        raise Refused("You are in no project that has a namespace in Kubernetes.")
    if not cluster and len(usable) == 1:
        (cluster,) = usable
    if cluster not in usable:
        raise Refused(f"Name a cluster that has Kubernetes: {', '.join(usable)}.", "cluster")
    if not usable[cluster].working:
        raise Conflict(f"{usable[cluster]} is not working, so no kubeconfig can be made just now.")
    return usable[cluster]


def _wait_for(order: KubeconfigOrder) -> None:
    name, deadline = order.cluster.name, time.monotonic() + PATIENCE_SECONDS
    sent = queues.send(queues.ISSUE_KUBECONFIG, queues.site(name), (name, order.pk), PATIENCE_SECONDS)
    while sent and time.monotonic() < deadline and not (order.sealed or order.problem):
        if not connection.in_atomic_block:
            connection.close()  # back to the pool, which a few slow clusters could otherwise empty
        time.sleep(0.1)
        order.refresh_from_db(fields=["sealed", "expires_at", "problem"])


def request_kubeconfig(actor: Actor, cluster: str = "", hours: int = USUAL_HOURS) -> Issued:
    """Call it outside any transaction, so that the site worker sees the order. Moorage keeps no copy."""
    tenant = actor.member_of
    if actor.onlooker or actor.user is None:
        raise Forbidden("Only a member can have a kubeconfig.")
    if not 1 <= hours <= MOST_HOURS:
        raise Refused(f"A kubeconfig lasts for 1 to {MOST_HOURS} hours.", "hours")
    place = _overlay(actor, cluster).cluster
    order = KubeconfigOrder.objects.create(cluster=place, tenant=tenant, user=actor.user, hours=hours)
    try:
        _wait_for(order)
    finally:
        KubeconfigOrder.objects.filter(pk=order.pk).delete()
    if not (order.sealed and order.expires_at):
        raise Unavailable(
            order.problem or f"{place} is not answering, so no kubeconfig can be made just now."
        )
    expires = order.expires_at.isoformat()
    audit.record(actor, "kubeconfig.issue", actor.user, tenant, cluster=place.name, expires=expires)
    return Issued(place.name, unseal(order.sealed), order.expires_at)


def _fill(order: KubeconfigOrder, overlay: Overlay) -> dict[str, object]:
    person, tenant = names.person(order.tenant_id, order.user_id), order.tenant
    people = people_of([project for project in projects_on(order.cluster) if project.tenant == tenant])
    # The first is the current context, so those that they can work in come first.
    projects = [project for project in people if person in people[project].members]
    projects += [project for project in people if person in people[project].viewers]
    if not projects:
        return {"problem": f"You are in no project that has a namespace on {order.cluster}."}
    try:
        with connect_kubernetes(order.cluster) as kube:
            token, expires_at = issue_token(kube, person, order.user.email, min(order.hours, MOST_HOURS))
            config = replace(kube.config, server=overlay.server, token=token, certificate="")
    except KubernetesError:
        return {"problem": f"{overlay} is not answering, so no kubeconfig can be made just now."}
    spaces = [names.namespace(tenant.slug, project.slug) for project in projects]
    text = write_kubeconfig(f"{tenant.slug}@{order.cluster}", config, spaces)
    return {"sealed": seal(text), "expires_at": expires_at}


def issue_kubeconfig(cluster: Cluster, order_id: int) -> None:
    """The site worker's side."""
    waiting = KubeconfigOrder.objects.filter(pk=order_id, cluster=cluster, sealed="", problem="")
    order, overlay = waiting.first(), Overlay.objects.filter(cluster=cluster).first()
    if order and overlay:
        waiting.update(**_fill(order, overlay))


def forget_old_orders() -> None:
    """Those whose web process died while it waited."""
    KubeconfigOrder.objects.filter(created_at__lt=timezone.now() - timedelta(minutes=5)).delete()
