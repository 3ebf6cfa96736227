"""What Moorage would change on a cluster that it only observes, and letting it begin."""

from dataclasses import dataclass
from datetime import datetime

from django.db import transaction

from federation.actions.clusters import set_membership
from federation.adoption.gaps import Gap
from federation.models import Cluster
from scheduling import queues
from scheduling.models import ClusterPolicy
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict


@dataclass(frozen=True, slots=True)
class Preview:
    at: datetime | None = None  # when the site worker began to look
    changes: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    error: str = ""

    @property
    def obstacle(self) -> str:
        if self.at is None:
            return "its site worker hasn't looked at it yet"
        if needed := dict.fromkeys(gap.feature for gap in self.gaps if gap.needed):
            return f"it isn't set up for: {'; '.join(needed)}"
        return self.error and f"it can't be read: {self.error.rstrip('.')}"


def _require_observed(cluster: Cluster) -> None:
    if not cluster.observed:
        raise Conflict(f"{cluster} is managed already. Its change requests say what changes.")


def preview_of(cluster: Cluster) -> Preview:
    kept = ClusterPolicy.objects.filter(cluster=cluster).values_list("preview", flat=True).first()
    if not kept:
        return Preview()
    gaps = tuple(Gap(**gap | {"lines": tuple(gap["lines"])}) for gap in kept["gaps"])
    return Preview(datetime.fromisoformat(kept["at"]), tuple(kept["changes"]), gaps, kept["error"])


def show_preview(actor: Actor, cluster: Cluster, *, look_again: bool = False) -> Preview:
    actor.require_staff()
    _require_observed(cluster)
    if look_again:
        queues.wake(queues.INSPECT_POLICY, queues.site(cluster.name), cluster.name)
    return preview_of(cluster)


@transaction.atomic
def manage_cluster(actor: Actor, cluster: Cluster, reason: str, *, force: bool = False) -> None:
    """End observation. Moorage writes its policy there, and sends it work."""
    actor.require_staff()
    cluster.refresh_from_db(from_queryset=Cluster.including_removed.select_for_update(no_key=True))
    _require_observed(cluster)
    if obstacle := preview_of(cluster).obstacle:
        if not force:
            raise Conflict(f"{cluster} can't be managed yet, because {obstacle}. See its plan, or use force.")
        audit.record(actor, "cluster.forced", cluster, None, despite=obstacle)
    set_membership(actor, cluster, Cluster.Membership.OPEN, reason, managing=True)
    ClusterPolicy.objects.filter(cluster=cluster).update(preview=None)
