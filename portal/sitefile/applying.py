"""Creating or updating what a site file names, through the same actions as everything else."""

from django.db import transaction

from portal.sitefile.applied import Applied
from portal.sitefile.clusters import apply_cluster, apply_links
from portal.sitefile.contracts import Unsigned, sign_contracts
from portal.sitefile.document import Value, listed, read_document
from portal.sitefile.levels import apply_levels
from portal.sitefile.machines import apply_hardware
from portal.sitefile.models import apply_model
from portal.sitefile.people import apply_person
from portal.sitefile.tenants import apply_tenant
from portal.sitefile.volumes import apply_volume
from scheduling.actions.contracts import CAPACITY_LOCK
from scheduling.actions.policy import request_policy, set_tier_times
from scheduling.actions.tuning import set_weights
from scheduling.reading.terms import WEIGHTS
from tenants.access import Actor
from tenants.locks import lock_until_commit
from tenants.tiers import Tier

TIER_KEYS = ("default_minutes", "max_minutes", "grace_seconds", "min_run_seconds")


def _apply(actor: Actor, document: Value, applied: Applied) -> None:
    """Each section comes after those that it can name."""
    fields = document.fields(
        (),
        (
            "clusters",
            "links",
            "sites",
            "machines",
            "volumes",
            "tiers",
            "placement",
            "people",
            "tenants",
            "models",
        ),
    )
    for name, value in (fields["tiers"].fields((), tuple(Tier)) if "tiers" in fields else {}).items():
        with value.blamed():
            times = {key: number.count() for key, number in value.fields((), TIER_KEYS).items()}
            applied.updated(f"tier {name}", set_tier_times(actor, Tier(name), **times))
    if "placement" in fields:
        weights = fields["placement"].fields((), WEIGHTS)
        with fields["placement"].blamed():
            numbers = {
                key: v.count() if key.endswith("seconds") else v.number() for key, v in weights.items()
            }
            applied.updated("the placement weights", set_weights(actor, **numbers))
    for item in listed(fields, "clusters", "name"):
        with item.blamed():
            apply_cluster(actor, item, applied)
    if "links" in fields:
        apply_links(actor, fields["links"], applied)
    apply_hardware(actor, fields, applied)
    for item in listed(fields, "people", "email"):
        with item.blamed():
            apply_person(actor, item, applied)
    contracts: list[Unsigned] = []
    for item in listed(fields, "tenants", "slug"):
        with item.blamed():
            contracts += apply_tenant(actor, item, applied)
    sign_contracts(actor, contracts, applied)
    for item in listed(fields, "volumes", "name"):
        with item.blamed():
            apply_volume(actor, item, applied)
    for item in listed(fields, "models", "name"):
        with item.blamed():
            apply_model(actor, item, applied)
    for entry, tenant, terms in contracts:
        apply_levels(actor, entry, tenant, terms.reference, applied)


@transaction.atomic
def apply_site(actor: Actor, data: bytes, *, dry_run: bool = False, reconcile: bool = False) -> Applied:
    """All of the file or none of it. Nothing that it leaves out is deleted."""
    actor.require_staff()
    document = read_document(data)
    lock_until_commit(CAPACITY_LOCK)
    applied = Applied()
    _apply(actor, document, applied)
    if dry_run:
        transaction.set_rollback(True)
    elif reconcile:
        applied.requests = [request.pk for request in request_policy(actor, "A site file was applied")]
    return applied
