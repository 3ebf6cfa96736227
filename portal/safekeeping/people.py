"""Where a tenant's rows name people. It is read from the models, so that a new one is covered as it is."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from django.apps import apps
from django.db import models
from django.db.models import QuerySet, Sum
from django_scopes import ScopedManager, scope

from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import NotFound
from tenants.models import AuditEntry, Tenant, UsageRow, User
from tenants.models.users import SERVING_EMAIL

SCOPED = ScopedManager.__module__
ERASED_DOMAIN = "@erased.invalid"
ACCOUNT = (
    *("email", "name", "unix_name", "unix_uid", "time_zone", "theme", "language"),
    *("is_active", "created_at", "last_login"),
)
SECRET_COLUMNS = ("digest", "sealed", "session_key", "stamp", "code")


def address_pattern(emails: Iterable[str]) -> str:
    """For Python and PostgreSQL alike. It finds ann@a.org, but not in joann@a.org or ann@a.org.uk."""
    return rf"(?<![\w.+-])(?:{'|'.join(map(re.escape, emails))})(?![\w-]|\.\w)"


@cache
def owned_models() -> list[type[models.Model]]:
    return [model for model in apps.get_models() if type(model._default_manager).__module__ == SCOPED]


def rows_of(model: type[models.Model], tenant: Tenant) -> QuerySet[Any]:
    with scope(tenant=tenant):
        return model._default_manager.order_by()


def links_to_people() -> Iterator[tuple[type[models.Model], str]]:
    for model in owned_models():
        yield from ((model, column.name) for column in model._meta.fields if column.related_model is User)


def known_people(actor: Actor, tenant: Tenant) -> QuerySet[User]:
    """Members and former members. Staff who only acted on the tenant are the operator's people."""
    actor.require_staff()
    ids = set()
    for model, name in links_to_people():
        ids |= set(rows_of(model, tenant).values_list(name, flat=True).distinct())
    # Of someone who left without running anything, only these are left.
    changes = rows_of(AuditEntry, tenant).filter(action__in=["member.set", "member.remove"])
    named = {word.strip(":,") for text in changes.values_list("subject", flat=True) for word in text.split()}
    named |= set(rows_of(UsageRow, tenant).values_list("user", flat=True).distinct())
    people = User.objects.filter(models.Q(pk__in=ids - {None}) | models.Q(email__in=named))
    operators = models.Q(is_superuser=True) & ~models.Q(email__in=named)
    return people.exclude(operators).exclude(email=SERVING_EMAIL).exclude(email__endswith=ERASED_DOMAIN)


def find_person(actor: Actor, tenant: Tenant, email: str) -> User:
    if person := known_people(actor, tenant).filter(email=email.strip().lower()).first():
        return person
    raise NotFound(f"{tenant.slug} holds nothing about {email}.", "email")


def _plain(rows: QuerySet[Any]) -> list[dict[str, Any]]:
    columns = [
        column.attname
        for column in rows.model._meta.fields
        if not column.name.startswith(SECRET_COLUMNS) and not isinstance(column, models.BinaryField)
    ]
    return list(rows.order_by("pk").values(*columns))


def export_person(actor: Actor, tenant: Tenant, person: User) -> dict[str, Any]:
    """What one tenant holds about them, and nothing of their other tenants."""
    actor.require_staff()
    records = {}
    for model, name in links_to_people():
        label = f"{model._meta.model_name}{'' if name == 'user' else f' as {name}'}"
        # A hub login's id is itself a credential.
        if label != "hublogin" and (rows := _plain(rows_of(model, tenant).filter(**{name: person}))):
            records[label] = rows
    usage = rows_of(UsageRow, tenant).filter(user__in=filter(None, [person.email, person.unix_name]))
    by = ("project", "workload", "model", "meter")
    sums = usage.values(*by).annotate(
        total=Sum("quantity"), first=models.Min("start"), last=models.Max("end")
    )
    about = models.Q(actor=person.email) | models.Q(subject__iregex=address_pattern([person.email]))
    exported = {
        "tenant": tenant.slug,
        "account": {name: getattr(person, name) for name in ACCOUNT},
        "records": records,
        "usage": [row | {"total": str(row["total"])} for row in sums.order_by(*by)],
        "audit": _plain(rows_of(AuditEntry, tenant).filter(about)),
    }
    audit.record(actor, "person.export", person, tenant)
    return exported
