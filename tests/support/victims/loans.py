"""What the walk over all routes needs to know of loans."""

from django.utils import timezone

from federation.models import KubeconfigOrder, Overlay
from scheduling.models import Loan

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {"count": 1, "hours": 1}


def add_loan(workload, cluster, text):
    """Its overlay is failing, so that no request waits for a site worker."""
    Overlay.objects.create(
        cluster=cluster, seen_at=timezone.now(), problem=text, remarks=[text], nodes=[text]
    )
    return Loan.objects.create(workload=workload, cluster=cluster, node=text, open=True, trouble=text)


def furnish(scene):
    cluster, victim = scene.link.one, scene.victim
    KubeconfigOrder.objects.create(cluster=cluster, tenant=victim.tenant, user=victim.owner.user, hours=1)
    loan = add_loan(scene.workload, cluster, "confidential")
    Overlay.objects.update(nodes=[])  # the names of nodes are no secret
    Overlay.objects.create(cluster=scene.link.other, seen_at=timezone.now(), nodes=["campus-h100-1"])
    return {"loans": loan.pk}
