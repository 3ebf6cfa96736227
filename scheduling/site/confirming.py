"""Seeing that a share which has shrunk is enforced and vacated, so that another can grow."""

from django.db import transaction
from django.db.models import F, QuerySet

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.records import Counter, Counters
from scheduling.actions.sharing import SHARES_LOCK, share_out
from scheduling.models import Share
from scheduling.policy.shares import Slot, confirmed
from scheduling.policy.weights import UNITS_PER_GPU
from tenants import slurm_names
from tenants.locks import lock_until_commit
from tenants.tiers import Tier

GONE = Counter(0, 0)  # nothing can run under an association or a QOS that isn't there


def shrinking() -> QuerySet[Share]:
    return Share.objects.filter(held__gt=F("granted"))


def _held(share: Share, counters: Counters, slurm: Slurm) -> int:
    if share.quota is None:
        qos = slurm_names.qos_name(slurm.name, share.tenant.slug, Tier.FLEXIBLE)
        counter, scale = counters.billing.get(qos, GONE), 1
    elif share.quota.institution_id and slurm.access.shared_user:
        return share.granted  # Slurm can't tell people apart there, so it was never given the limit
    else:
        counter, scale = (
            counters.gpus.get((share.account, share.unix_user, share.partition), GONE),
            UNITS_PER_GPU,
        )
    slot = Slot(granted=share.granted, held=share.held, used=counter.used * scale)
    return confirmed(slot, None if counter.limit is None else counter.limit * scale)


def confirm_shares(cluster: Cluster, slurm: Slurm) -> None:
    """The caller holds the cluster's policy lock, so no earlier and larger limit is still being written."""
    due = shrinking().filter(cluster=cluster).select_related("tenant", "quota")
    if not due.exists():
        return
    counters, freed = slurm.counters(), False
    with transaction.atomic():
        lock_until_commit(SHARES_LOCK)
        for share in due:
            if (held := _held(share, counters, slurm)) < share.held:
                Share.objects.filter(pk=share.pk).update(held=held)
                freed = True
        Share.objects.filter(cluster=cluster, held=0).delete()
    if freed:
        share_out()
