"""Asking for a cluster's policy to be written, and changing the tiers that go into it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from django.db import transaction
from django_scopes import scopes_disabled

from federation.models import Cluster
from scheduling.models import TierPolicy
from scheduling.reading.terms import tier_times
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.requests import draft_request, file_requests
from tenants.errors import Refused
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest, Tenant
from tenants.tiers import Tier

AUTOMATIC = "The cluster takes policy changes automatically"


@scopes_disabled()
def request_policy(
    actor: Actor,
    reason: str,
    clusters: Iterable[Cluster] | None = None,
    *,
    tenant: Tenant | None = None,
    changes: Sequence[str] = (),
) -> list[ChangeRequest]:
    """One request for each cluster. Where staff approve policy, it first gets the changes they will see.

    One that is only observed gets none. Its preview is kept up to date instead.
    """
    everywhere = Cluster.objects.all() if clusters is None else clusters
    return file_requests(
        draft_request(
            actor,
            ChangeRequest.Kind.POLICY,
            cluster.name,
            reason=reason,
            rule=AUTOMATIC if cluster.policy_approval == Cluster.Approval.AUTOMATIC else "",
            tenant=tenant,
            changes=changes,
        )
        for cluster in everywhere
        if not cluster.observed
    )


@scopes_disabled()
def refresh_policy(rule: Actor, reason: str, clusters: Iterable[Cluster]) -> None:
    """For changes that come often. A cluster that is away, or waits for staff, will get them anyway."""
    if clusters := [cluster for cluster in clusters if cluster.online]:
        pending = ChangeRequest.objects.filter(
            kind=ChangeRequest.Kind.POLICY, state=ChangeRequest.State.PENDING
        )
        asked = set(pending.values_list("cluster", flat=True))
        request_policy(rule, reason, [cluster for cluster in clusters if cluster.name not in asked])


@transaction.atomic
def set_tier_times(actor: Actor, tier: Tier, **times: int | None) -> list[str]:
    """Returns the fields that changed."""
    actor.require_staff()
    lock_until_commit("tiers")
    row = TierPolicy.objects.filter(tier=tier).first() or TierPolicy(tier=tier, **asdict(tier_times()[tier]))
    changed = audit.assign(row, times)
    if row.default_minutes > row.max_minutes:
        raise Refused(f"The {tier} tier's default_minutes can't be more than its max_minutes.")
    if changed:
        row.save()
        audit.record(actor, "tier.update", tier, None, **changed)
        request_policy(actor, f"The {tier} tier's times were changed")
    return list(changed)
