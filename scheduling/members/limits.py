"""A member knows nothing of our tenants, so its site worker keeps their shares, as Slurm would."""

from collections import Counter, defaultdict

from django.db import transaction
from django.utils import timezone

from federation.models import Cluster
from scheduling.actions.sharing import SHARES_LOCK, share_out
from scheduling.models import Attempt, Share
from scheduling.reading.caps import Cap, Caps, SlotKey
from scheduling.reading.fleet import Fleet
from scheduling.site.confirming import shrinking
from scheduling.waits import FOR_QUOTA, FOR_TIER
from tenants.locks import lock_until_commit

Part = tuple[int, int | None, SlotKey]  # a tenant, a quota or else its burst ceiling, and a place


def _part_of(share: Share) -> Part:
    return share.tenant_id, share.quota_id, SlotKey.of(share)


class Shares:
    """Make it in the transaction that acts on it. Work counts from being sent, since it may then start."""

    def __init__(self, member: Cluster) -> None:
        lock_until_commit(SHARES_LOCK)
        self._granted = {_part_of(share): share.granted for share in Share.objects.filter(cluster=member)}
        sent = Attempt.objects.filter(cluster=member, ended_at=None, sent_at__isnull=False)
        self._sent = set(sent.values_list("pk", flat=True))
        self.used: Counter[Part] = Counter()
        self._asks: dict[int, list[tuple[Cap, Part, int]]] = defaultdict(list)
        for cap, counted in Caps(Fleet(timezone.now())).counted.items():
            for slot, job in (pair for pair in counted if pair[0].cluster == member.pk):
                part = cap.tenant.pk, cap.quota.pk if cap.quota else None, slot
                self._asks[job.pk].append((cap, part, cap.asked_by(job)))
                self.used[part] += max(cap.asked_by(job), cap.held_by(job)) * (job.pk in self._sent)

    def take(self, attempt: Attempt) -> str:
        """Count it in, or say what it waits for."""
        if attempt.pk in self._sent:
            return ""
        asks = self._asks[attempt.pk]
        for cap, part, units in asks:
            full = self.used[part] + units > self._granted.get(part, 0) if cap.shared else cap.gpus == 0
            if units and full:
                return FOR_QUOTA if cap.quota else FOR_TIER
        for _, part, units in asks:
            self.used[part] += units
        return ""


def confirm_shares(member: Cluster) -> None:
    """A share that has shrunk is vacated as the work that was sent under it ends."""
    due, freed = shrinking().filter(cluster=member), False
    if not due.exists():
        return
    with transaction.atomic():
        used = Shares(member).used
        for share in due:
            if (held := max(share.granted, used[_part_of(share)])) < share.held:
                Share.objects.filter(pk=share.pk).update(held=held)
                freed = True
        Share.objects.filter(cluster=member, held=0).delete()
    if freed:
        share_out()
