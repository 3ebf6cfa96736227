import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from inference.counters import tell_gateways
from inference.gateway.names import Part
from inference.models import Key
from inference.reading.catalogue import usable_models
from inference.runner.proof import gateway_key
from scheduling.models import Workload
from scheduling.secrets import workload_secret
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.actions.tokens import DEFAULT_DAYS, MOST_DAYS
from tenants.errors import NotFound, Refused, validate_fields
from tenants.models import Membership, Project, Role, Tenant
from tenants.models.projects import SUBMITTING_ROLES

DEPARTURE = Actor(rule="a key ends with its maker's role, or with its workload")
MOST_IN_A_PROJECT = 1000
PLAYGROUND_DAYS = 2


def _digest(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def _save(key: Key, secret: str, days: int) -> Key:
    key.digest, key.hint, key.expires_at = _digest(secret), secret[:8], timezone.now() + timedelta(days=days)
    validate_fields(key, ["name", "requests_per_minute", "tokens_per_minute"])
    key.save()
    tell_gateways(Part.KEYS)
    return key


def unexpired_keys() -> QuerySet[Key]:
    return Key.objects.filter(revoked_at=None, expires_at__gt=timezone.now())


def entitled() -> Q:
    """Of keys: its maker could still make it, and its workload, if it has one, has not ended."""
    in_project = Q(project=OuterRef("project"), role__in=SUBMITTING_ROLES)
    owns = Q(tenant=OuterRef("project__tenant"), role=Role.OWNER)
    has_role = Q(Exists(Membership.objects.filter(in_project | owns, user=OuterRef("user"))))
    lasts = Q(user__is_active=True, workload__ended_at=None)
    return (
        (has_role | Q(user__is_superuser=True)) & lasts & ~Q(project__tenant__state=Tenant.State.OFFBOARDED)
    )


def may_create_key(actor: Actor, project: Project) -> bool:
    return actor.can("submit_work", project) or actor.can("manage_project", project)


def visible_keys(actor: Actor) -> QuerySet[Key]:
    """A member's own, and all of those in the projects that they manage."""
    keys = Key.objects.select_related("project__tenant", "user").exclude(purpose=Key.Purpose.PLAYGROUND)
    if actor.is_staff:
        return keys
    own = Q(user=actor.user, project__in=actor.projects())
    return keys.filter(own | Q(project__in=actor.projects("manage_project")))


def _require_maker(actor: Actor, project: Project) -> None:
    if not may_create_key(actor, project):
        actor.require("submit_work", project)


@transaction.atomic
def create_key(
    actor: Actor,
    project: Project,
    *,
    name: str = "",
    days: int = DEFAULT_DAYS,
    only_models: Sequence[str] = (),
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
) -> tuple[Key, str]:
    """Returns the row, and the secret, which can't be had again."""
    _require_maker(actor, project)
    assert actor.user is not None
    if not 1 <= days <= MOST_DAYS:
        raise Refused(f"A key lasts from 1 to {MOST_DAYS} days.", "days")
    known = {model.name for model in usable_models(project.tenant)} if only_models else set()
    if unknown := set(only_models) - known:
        raise Refused(f"There is no model {min(unknown)[:100]!r} that you can use.", "only_models")
    lock_tenant(project.tenant)
    if unexpired_keys().filter(project=project, purpose=Key.Purpose.GENERAL).count() >= MOST_IN_A_PROJECT:
        raise Refused(f"A project has at most {MOST_IN_A_PROJECT:,} keys. Revoke one that isn't used.")
    key = Key(
        project=project,
        user=actor.user,
        name=name,
        only_models=sorted(set(only_models)),
        requests_per_minute=requests_per_minute,
        tokens_per_minute=tokens_per_minute,
    )
    secret = f"mk_{secrets.token_urlsafe(32)}"
    audit.record(actor, "key.create", _save(key, secret, days), project.tenant, days=days)
    return key, secret


@transaction.atomic
def playground_key(actor: Actor, project: Project) -> str:
    """A member's key for today. The portal works it out again for each request, and shows it to nobody."""
    _require_maker(actor, project)
    assert actor.user is not None
    earlier = Key.objects.filter(project=project, user=actor.user, purpose=Key.Purpose.PLAYGROUND)
    seed = f"{project.pk} {actor.user.pk} {timezone.now().date()} {earlier.exclude(revoked_at=None).count()}"
    secret = f"mk_{salted_hmac('inference.playground_key', seed, algorithm='sha256').hexdigest()}"
    if not earlier.filter(digest=_digest(secret)).exists():
        lock_tenant(project.tenant)
        if not earlier.filter(digest=_digest(secret)).exists():
            key = Key(project=project, user=actor.user, name="Playground", purpose=Key.Purpose.PLAYGROUND)
            _save(key, secret, PLAYGROUND_DAYS)
    return secret


def key_for_workload(workload: Workload, purpose: str, only_models: Sequence[str] = ()) -> Key:
    """The job works the key out from its own secret, so the key is never stored or sent."""
    assert workload.user is not None
    key = Key(
        project=workload.project,
        user=workload.user,
        name=workload.name[:100],
        purpose=purpose,
        workload=workload,
        only_models=sorted(set(only_models)),
    )
    return _save(key, gateway_key(workload_secret(workload.pk)), MOST_DAYS)


def _revoke(actor: Actor, key: Key) -> None:
    key.revoked_at = timezone.now()
    key.save(update_fields=["revoked_at"])
    if key.purpose == Key.Purpose.GENERAL or actor.user:
        audit.record(actor, "key.revoke", key, key.project.tenant)
    tell_gateways(Part.KEYS)


@transaction.atomic
def revoke_key(actor: Actor, key: Key) -> None:
    if not visible_keys(actor).filter(pk=key.pk).exists():
        raise NotFound("There is no such key.")
    if key.revoked_at is None:
        _revoke(actor, key)


@transaction.atomic
def revoke_orphaned_keys(tenant: Tenant | None = None) -> None:
    """The gateways already refuse them. This keeps them from coming back with a new role."""
    keys = unexpired_keys().filter(project__tenant=tenant) if tenant else unexpired_keys()
    for key in keys.exclude(pk__in=keys.filter(entitled())).select_related("project__tenant"):
        _revoke(DEPARTURE, key)
