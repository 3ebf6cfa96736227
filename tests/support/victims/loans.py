"""What the walk over all routes needs to know of loans."""

from django.utils import timezone

from federation.models import KubeconfigOrder, Overlay
from scheduling.models import Loan

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {"count": 1, "hours": 1}


def furnish(scene):
    """Its overlay is failing, so that no request waits for a site worker."""
    cluster, victim = scene.link.one, scene.victim
    Overlay.objects.create(
        cluster=cluster, seen_at=timezone.now(), problem="A confidential fault", remarks=["mg-victim-coveted"]
    )
    KubeconfigOrder.objects.create(cluster=cluster, tenant=victim.tenant, user=victim.owner.user, hours=1)
    loan = Loan.objects.create(workload=scene.workload, cluster=cluster, node="hq-h100-1", open=True)
    return {"loans": loan.pk}
