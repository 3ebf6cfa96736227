from django.dispatch import receiver

from federation.models import Cluster
from federation.signals import cluster_reshaped
from scheduling import queues
from scheduling.actions.policy import request_policy
from tenants.access import Actor
from tenants.models import Tenant
from tenants.signals import request_approved, terms_changed


@receiver(terms_changed)
def write_terms_to_clusters(actor: Actor, tenant: Tenant | None, reason: str, **_: object) -> None:
    request_policy(actor, reason, tenant=tenant)


@receiver(cluster_reshaped)
def write_policy_to_cluster(actor: Actor, cluster: Cluster, reason: str, **_: object) -> None:
    request_policy(actor, reason, [cluster])


@receiver(request_approved)
def wake_site_worker(cluster: str, kind: str, **_: object) -> None:
    queues.wake(queues.APPLY_REQUESTS, queues.site(cluster), cluster, kind)
