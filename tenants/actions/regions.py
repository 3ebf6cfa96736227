"""Data residency: the regions to which a tenant's or a project's work is kept."""

from collections.abc import Collection, Mapping

from django.core.exceptions import ValidationError
from django.db import transaction

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce, lock_tenant
from tenants.errors import Conflict, Refused
from tenants.models import Project, Tenant
from tenants.models.names import validate_slug

LONGEST = 40


class NoRegionLeft(Conflict):
    def __init__(self, project: Project, regions: Collection[str]) -> None:
        super().__init__(
            f"{project} could run nowhere: it is kept to {', '.join(project.regions)}, "
            f"and its tenant to {', '.join(regions)}.",
            "regions",
        )
        self.project = project


def clean_regions(regions: Collection[str]) -> list[str]:
    for region in regions:
        try:
            validate_slug(region)
            if len(region) > LONGEST:
                raise ValidationError(f"Use at most {LONGEST} characters.")
        except ValidationError as error:
            raise Refused(f"region {region[:80]!r}: {error.messages[0]}", "regions") from None
    return sorted(set(regions))


@transaction.atomic
def set_regions(
    actor: Actor, tenant: Tenant, wanted: Mapping[Tenant | Project, Collection[str]]
) -> list[Tenant | Project]:
    """For a tenant and its projects at once, so that all can move together. Returns those that changed."""
    actor.require_staff()
    changed = []
    for place, given in wanted.items():
        regions = clean_regions(given)
        if regions == place.regions:
            continue
        lock_tenant(tenant)
        details = audit.assign(place, {"regions": regions})
        place.save(update_fields=["regions"])
        subject = place.slug if isinstance(place, Tenant) else place
        audit.record(actor, f"{place._meta.model_name}.regions", subject, tenant, **details)
        changed.append(place)
    if changed:
        tenant.refresh_from_db(fields=["regions"])
        for project in Project.objects.filter(tenant=tenant).select_related("tenant"):
            if project.allowed_regions == frozenset():
                raise NoRegionLeft(project, tenant.regions)
        announce(actor, tenant, f"The regions of {tenant.slug} changed")
    return changed


def set_regions_of(actor: Actor, place: Tenant | Project, regions: Collection[str]) -> bool:
    """An empty list lifts its own restriction."""
    return bool(set_regions(actor, place if isinstance(place, Tenant) else place.tenant, {place: regions}))
