"""A tenant's entry in a site file, with its projects."""

import base64
import binascii
from collections.abc import Mapping

from billing.actions.history_accounts import claim_account, find_cluster
from billing.actions.parties import set_buyer
from portal.sitefile.applied import Applied
from portal.sitefile.budgets import apply_budgets
from portal.sitefile.contracts import Unsigned, read_terms
from portal.sitefile.document import Fields, Readers, Value, listed, read_given, text_of
from portal.sitefile.people import apply_institutions, apply_members
from portal.sitefile.providers import apply_providers
from portal.sitefile.quotas import apply_quotas
from tenants.access import Actor
from tenants.actions.projects import create_project, update_project
from tenants.actions.regions import NoRegionLeft, clean_regions, set_regions
from tenants.actions.tenants import create_tenant, update_tenant
from tenants.models import Project, Tenant

TENANT_KEYS = (
    "name",
    "brand",
    "billing",
    "regions",
    "members",
    "institutions",
    "contracts",
    "projects",
    "quotas",
    "providers",
)
BILLING: Readers = {
    **dict.fromkeys(("name", "address", "tax_id", "tax_note"), Value.text),
    "tax_percent": Value.factor,
    "payment_days": Value.count,
}
PROJECT_KEYS = ("name", "description", "regions", "members", "quotas", "token_budgets", "slurm_accounts")


def _logo(value: Value) -> bytes:
    try:
        return base64.b64decode("".join(value.text().rpartition("base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise value.mistake(
            "logo must be the image itself in base64, as `base64 logo.png` prints it."
        ) from None


def apply_tenant(actor: Actor, item: Value, applied: Applied) -> list[Unsigned]:
    """Returns its contracts, which are signed once every tenant has been read."""
    fields = item.fields(("slug",), TENANT_KEYS)
    slug, name = fields["slug"].text(), text_of(fields, "name")
    tenant = Tenant.objects.filter(slug=slug).first()
    if tenant is None:
        tenant = create_tenant(actor, slug, name or slug)
        applied.changes.append(f"Create tenant {slug}")
    applied.updated(f"tenant {slug}", update_tenant(actor, tenant, name=name))
    if "brand" in fields:
        brand = fields["brand"].fields((), ("color", "logo"))
        logo = _logo(brand["logo"]) if "logo" in brand else None
        with fields["brand"].blamed():
            changed = update_tenant(actor, tenant, color=text_of(brand, "color"), logo=logo)
        applied.updated(f"the brand of {slug}", changed)
    if "billing" in fields:
        with fields["billing"].blamed():
            changed = set_buyer(actor, tenant, **read_given(fields["billing"].fields((), BILLING), BILLING))
        applied.updated(f"the billing details of {slug}", changed)
    apply_members(actor, fields, tenant, applied)
    apply_institutions(actor, fields, tenant, applied)
    apply_quotas(actor, fields, tenant, applied)
    contracts = [(entry, tenant, read_terms(entry)) for entry in listed(fields, "contracts", "reference")]
    places: dict[Tenant | Project, Fields] = {tenant: fields}
    for entry in listed(fields, "projects", "slug"):
        with entry.blamed():
            places[_apply_project(actor, entry, tenant, applied)] = entry.entries()
    apply_providers(actor, fields, tenant, applied)
    regions = {place: keys["regions"] for place, keys in places.items() if "regions" in keys}
    _apply_regions(actor, tenant, regions, applied)
    for place, keys in places.items():  # last, so that the ledger knows everyone whose jobs they were
        if isinstance(place, Project) and "slurm_accounts" in keys:
            _apply_accounts(actor, place, keys["slurm_accounts"], applied)
    return contracts


def _apply_accounts(actor: Actor, project: Project, section: Value, applied: Applied) -> None:
    for cluster, names in section.entries().items():
        for name in names.items():
            with name.blamed():
                if claim_account(actor, find_cluster(cluster), name.text(), project):
                    applied.changes.append(f"Give the history of {name.text()} on {cluster} to {project}")


def _apply_project(actor: Actor, item: Value, tenant: Tenant, applied: Applied) -> Project:
    fields = item.fields(("slug",), PROJECT_KEYS)
    slug, name, description = fields["slug"].text(), text_of(fields, "name"), text_of(fields, "description")
    if project := Project.objects.filter(tenant=tenant, slug=slug).first():
        changed = update_project(actor, project, name=name, description=description)
        applied.updated(f"project {project}", changed)
    else:
        project = create_project(actor, tenant, slug, name or slug, description or "")
        applied.changes.append(f"Create project {project}")
    apply_members(actor, fields, project, applied)
    apply_quotas(actor, fields, project, applied)
    apply_budgets(actor, fields, project, applied)
    return project


def _apply_regions(
    actor: Actor, tenant: Tenant, stated: Mapping[Tenant | Project, Value], applied: Applied
) -> None:
    wanted = {}
    for place, value in stated.items():
        with value.blamed():
            wanted[place] = clean_regions(value.texts())
    try:
        changed = set_regions(actor, tenant, wanted)
    except NoRegionLeft as error:
        with (stated.get(error.project) or stated[tenant]).blamed():
            raise
    for place in changed:
        applied.updated(f"tenant {tenant.slug}" if place == tenant else f"project {place}", ["regions"])
