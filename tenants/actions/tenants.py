from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction
from django.http.request import validate_host
from django.utils import timezone

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.roles import role_group, set_up_tenant_roles
from tenants.errors import Conflict, Refused
from tenants.locks import lock_until_commit
from tenants.logos import as_favicon, as_logo
from tenants.models import Affiliation, Brand, Membership, Tenant, Token
from tenants.models.webhooks import Webhook
from tenants.signals import terms_changed

_gathering: ContextVar[Tenant | None] = ContextVar("gathering", default=None)


def announce(actor: Actor, tenant: Tenant | None, reason: str) -> None:
    if tenant is None or tenant != _gathering.get():
        terms_changed.send(Tenant, actor=actor, tenant=tenant, reason=reason)


@contextmanager
def announcing_once(actor: Actor, tenant: Tenant, reason: str) -> Iterator[None]:
    """For many changes to one tenant."""
    token = _gathering.set(tenant)
    try:
        yield
    finally:
        _gathering.reset(token)
    announce(actor, tenant, reason)


def lock_tenant(tenant: Tenant) -> None:
    """Wait for other changes to the tenant, and refuse if it has been offboarded."""
    lock_until_commit(f"tenant {tenant.slug}")
    tenant.refresh_from_db(fields=["state"])
    if tenant.state == Tenant.State.OFFBOARDED:
        raise Conflict(f"Tenant {tenant.slug} has been offboarded, and can no longer be changed.")


@transaction.atomic
def create_tenant(actor: Actor, slug: str, name: str) -> Tenant:
    actor.require_staff()
    tenant = Tenant()
    audit.assign(tenant, {"slug": slug, "name": name})
    lock_until_commit(f"tenant {slug}")
    if Tenant.objects.filter(slug=slug).exists():
        raise Conflict(f"There is already a tenant {slug!r}.", "slug")
    tenant.save()
    Brand.objects.create(tenant=tenant)
    set_up_tenant_roles(tenant)
    audit.record(actor, "tenant.create", slug, tenant)
    announce(actor, tenant, f"Tenant {slug} was created")
    return tenant


@transaction.atomic
def update_tenant(
    actor: Actor,
    tenant: Tenant,
    *,
    name: str | None = None,
    color: str | None = None,
    logo: bytes | None = None,
    favicon: bytes | None = None,
    support_email: str | None = None,
    support_url: str | None = None,
    docs_url: str | None = None,
) -> list[str]:
    """Change the name or the brand, and return what changed. An empty image removes it."""
    actor.require("manage_tenant", tenant)
    brand = Brand.objects.select_for_update().get(tenant=tenant)
    links = {"support_email": support_email, "support_url": support_url, "docs_url": docs_url}
    changed = audit.assign(tenant, {"name": name})
    changed |= audit.assign(brand, {"color": color and color.lower(), **links})
    for field, upload, redraw in (("logo", logo, as_logo), ("favicon", favicon, as_favicon)):
        old = bytes(getattr(brand, field))
        if upload is not None and (image := upload and redraw(upload)) != old:
            changed[field] = [f"{len(old)} bytes", f"{len(image)} bytes"]
            setattr(brand, field, image)
    if changed:
        lock_tenant(tenant)
        tenant.save(update_fields=["name"])
        brand.save()
        audit.record(actor, "tenant.update", tenant.slug, tenant, **changed)
    return list(changed)


@transaction.atomic
def set_domain(actor: Actor, tenant: Tenant, domain: str) -> bool:
    """Empty removes it. For staff: whoever controls a domain can read the passwords that are typed there."""
    domain = domain.strip().lower().removesuffix(".")
    if domain == tenant.domain:
        return False
    actor.require_staff()
    changed = audit.assign(tenant, {"domain": domain})
    notebooks = [f".{urlsplit(settings.HUB_URL).hostname}"] if settings.HUB_URL else []
    if domain and validate_host(domain, [*settings.OWN_HOSTS, *notebooks]):
        raise Refused(f"{domain} is one of the operator's own hosts.", "domain")
    lock_tenant(tenant)
    lock_until_commit("custom domains")
    if domain and Tenant.objects.filter(domain=domain).exists():
        raise Conflict(f"Another tenant has {domain}.", "domain")
    tenant.save(update_fields=["domain"])
    audit.record(actor, "tenant.update", tenant.slug, tenant, **changed)
    return True


def _move_to(actor: Actor, tenant: Tenant, state: Tenant.State, action: str, reason: str) -> None:
    actor.require_staff()
    if not reason.strip():
        raise Refused("Give a reason: it goes in the audit log.")
    lock_tenant(tenant)
    if tenant.state == state:
        raise Conflict(f"Tenant {tenant.slug} is already {state}.")
    tenant.state = state
    tenant.save(update_fields=["state"])
    audit.record(actor, action, tenant.slug, tenant, reason=reason)
    announce(actor, tenant, f"Tenant {tenant.slug} is now {state}: {reason}")


@transaction.atomic
def suspend_tenant(actor: Actor, tenant: Tenant, reason: str) -> None:
    """No new work starts. What runs finishes, what waits keeps waiting, and people can still sign in."""
    _move_to(actor, tenant, Tenant.State.SUSPENDED, "tenant.suspend", reason)


@transaction.atomic
def resume_tenant(actor: Actor, tenant: Tenant, reason: str) -> None:
    _move_to(actor, tenant, Tenant.State.ACTIVE, "tenant.resume", reason)


@transaction.atomic
def close_tenant(actor: Actor, tenant: Tenant, reason: str) -> None:
    """The part of offboarding that concerns people: nobody keeps a role or a token."""
    _move_to(actor, tenant, Tenant.State.OFFBOARDED, "tenant.offboard", reason)
    for membership in Membership.objects.filter(tenant=tenant).select_related("user", "project__tenant"):
        membership.user.groups.remove(role_group(membership.project or tenant, membership.role))
        audit.record(actor, "member.remove", membership, tenant)
        membership.delete()
    Affiliation.objects.filter(tenant=tenant).delete()
    Webhook.objects.filter(tenant=tenant).update(enabled=False)
    tenant.domain = ""
    tenant.save(update_fields=["domain"])
    Token.objects.filter(tenant=tenant, revoked_at=None).update(revoked_at=timezone.now())
