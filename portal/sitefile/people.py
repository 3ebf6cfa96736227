"""People, their roles and their institutions in a site file."""

from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Value, listed, text_of
from portal.sitefile.quotas import apply_quotas
from tenants.access import Actor
from tenants.actions.institutions import affiliate, create_institution, update_institution
from tenants.actions.members import set_role
from tenants.actions.users import create_user, update_user
from tenants.models import Institution, Project, Tenant, User


def apply_person(actor: Actor, item: Value, applied: Applied) -> None:
    fields = item.fields(("email",), ("name", "unix_name", "active"))
    user = User.objects.filter(email=fields["email"].text().lower()).first()
    if user is None:
        user = create_user(actor, fields["email"].text())
        applied.changes.append(f"Create user {user}")
    active = fields["active"].flag() if "active" in fields else None
    name, unix_name = text_of(fields, "name"), text_of(fields, "unix_name")
    applied.updated(f"user {user}", update_user(actor, user, name=name, unix_name=unix_name, active=active))


def apply_members(actor: Actor, fields: Fields, place: Tenant | Project, applied: Applied) -> None:
    where = place.slug if isinstance(place, Tenant) else place
    lines: dict[str, int] = {}
    for email, role in (fields["members"].entries() if "members" in fields else {}).items():
        role.only_once(email, lines)
        with role.blamed():
            if set_role(actor, place, email, role.text().lower()):
                applied.changes.append(f"Make {email.lower()} {role.text().lower()} of {where}")


def apply_institutions(actor: Actor, fields: Fields, tenant: Tenant, applied: Applied) -> None:
    lines: dict[str, int] = {}
    for item in listed(fields, "institutions", "slug"):
        entry = item.fields(("slug",), ("name", "members", "quotas"))
        slug, name = entry["slug"].text(), text_of(entry, "name")
        with item.blamed():
            if institution := Institution.objects.filter(tenant=tenant, slug=slug).first():
                applied.updated(
                    f"institution {institution}", update_institution(actor, institution, name=name)
                )
            else:
                institution = create_institution(actor, tenant, slug, name or slug)
                applied.changes.append(f"Create institution {institution}")
        apply_quotas(actor, entry, institution, applied)
        for email in entry["members"].items() if "members" in entry else ():
            email.only_once(email.text(), lines)
            with email.blamed():
                if affiliate(actor, institution, email.text()):
                    applied.changes.append(f"Add {email.text().lower()} to institution {institution}")
